"""Feature attribution: by ablation for one decision, and by permutation over many rows."""

from collections.abc import Callable, Iterator

import numpy as np

from mixture_agents.bandits.acting.snapshot import Snapshot
from mixture_agents.bandits.models.scores import Inputs
from mixture_agents.data.features.tokens import BUCKETS
from mixture_agents.data.table_format import CANDIDATES

# The rows to score for all columns together; then the least and the most for one column.
_ROWS_ASKED, _LEAST_ROWS, _MOST_ROWS = 4096, 8, 256


def effects(snapshot: Snapshot, inputs: Inputs, place: int) -> dict[str, float]:
    """What each column adds to the lead of the arm at `place` over the other arms of one request.

    That is the lead as it is, less the lead with the column's value unknown. The largest is first.
    """
    others = inputs.legal[0] & (np.arange(inputs.legal.shape[1]) != place)

    def lead(predicted: np.ndarray) -> float:
        return float(predicted[0, place] - predicted[0, others].mean()) if others.any() else 0.0

    whole = lead(snapshot.policy.predict(inputs))
    found = {name: whole - lead(own) for name, own in _changing(snapshot, inputs, np.zeros_like)}
    return dict(sorted(found.items(), key=lambda entry: -abs(entry[1])))


def importances(snapshot: Snapshot, inputs: Inputs) -> dict[str, float]:
    """The share of the predicted gain over uniform choice that is lost if a column is shuffled."""
    columns = len(snapshot.encoder.features) + len(snapshot.arm_encoder.features)
    rows = min(len(inputs.legal), max(_LEAST_ROWS, min(_ROWS_ASKED // (columns or 1), _MOST_ROWS)))
    inputs = Inputs(*(None if values is None else values[:rows] for values in inputs))
    truth, order = snapshot.policy.predict(inputs), np.random.default_rng(0).permutation(rows)

    def earned(predicted: np.ndarray) -> float:
        best = np.where(inputs.legal, predicted, -np.inf).argmax(axis=1)
        return truth[np.arange(rows), best].sum()

    def shuffled(values: np.ndarray) -> np.ndarray:
        return values[order] if values.ndim == 2 else np.roll(values, 1, axis=1)

    gain = earned(truth) - truth.mean(axis=1, where=inputs.legal).sum()
    changed = _changing(snapshot, inputs, shuffled) if gain > 0 else ()
    found = {name: float((earned(truth) - earned(own)) / gain) for name, own in changed}
    return dict(sorted(found.items(), key=lambda entry: -entry[1]))


def _changing(
    snapshot: Snapshot, inputs: Inputs, change: Callable[[np.ndarray], np.ndarray]
) -> Iterator[tuple[str, np.ndarray]]:
    """Each column's name, and the expected rewards with its features changed."""
    encoder, sides = snapshot.encoder, {"context": "", "arm": f"{CANDIDATES}."}
    changes: dict[str, dict[str, np.ndarray]] = {}
    for name in encoder.hashed if inputs.tokens is not None else ():
        groups = list(encoder.encoding.columns[name].hashed.values())
        own = inputs.amounts * np.isin(inputs.tokens // BUCKETS, groups)
        changes[name] = {
            "tokens": np.hstack([inputs.tokens, change(inputs.tokens)]),
            "amounts": np.hstack([inputs.amounts - own, change(own)]),
        }
    for (field, prefix), own in zip(sides.items(), (encoder, snapshot.arm_encoder), strict=True):
        for name, features in own.features.items() if getattr(inputs, field) is not None else ():
            values, places = getattr(inputs, field).copy(), [place for place, _ in features]
            values[..., places] = change(values[..., places])
            changed = changes.pop(prefix + name, {}) | {field: values}
            yield prefix + name, snapshot.policy.predict(inputs._replace(**changed))
    for name, changed in changes.items():
        yield name, snapshot.policy.predict(inputs._replace(**changed))
