"""Labels, `action:cost:probability`, and the outcome that an example's labels give."""

import math
from collections.abc import Sequence
from typing import Any, NamedTuple

from mixture_agents.data.formats.records import FlatRecord
from mixture_agents.data.formats.vowpal.reading import Reading
from mixture_agents.data.table_format import ACTION, PROPENSITY, REWARD

_OTHER_PROBLEMS = {
    "ccb": "a conditional contextual bandit (CCB)",
    "slates": "slates",
    "ca": "continuous actions (CATS)",
}


class Label(NamedTuple):
    """An action, with its cost and its probability as far as they are given."""

    action: str
    cost: float | None = None
    probability: float | None = None


def parse(words: Sequence[str]) -> list[Label]:
    if words and words[0] in _OTHER_PROBLEMS:
        raise unsupported(words[0])
    return list(map(_parse_one, words))


def unsupported(*problems: str) -> ValueError:
    names = " or ".join(_OTHER_PROBLEMS[problem] for problem in problems)
    return ValueError(
        f"it is Vowpal Wabbit's format for {names}, which is not supported; give one decision "
        "among listed actions in each example, as for --cb or --cb_adf"
    )


def outcome(labels: Sequence[tuple[str, Label]], reading: Reading) -> FlatRecord:
    """From the labels by their arms' keys. The played action is the one with a probability."""
    costed = [(key, label) for key, label in labels if label.cost is not None]
    if not costed:
        return decided(None, None, None)
    played = [pair for pair in costed if pair[1].probability] or costed
    key, label = played[0]
    if label.probability is None:
        raise ValueError("a cost has no probability: the label is not action:cost:probability")
    if played[1:]:
        raise ValueError("the example has a cost and a probability for more than one action")
    if costed[1:]:
        reading.warn("the costs of actions that have no probability are not used")
    return decided(key, label.probability, label.cost)


def decided(key: str | None, probability: float | None, cost: float | None) -> FlatRecord:
    return {ACTION: key, PROPENSITY: probability, REWARD: None if cost is None else 0 - cost}


def finite(value: Any, what: str) -> float:
    try:
        if math.isfinite(number := float(value)) and "_" not in str(value):
            return number
    except (TypeError, ValueError, OverflowError):
        pass
    raise ValueError(f"{what}, {value!r:.40}, is not a finite number")


def _parse_one(word: str) -> Label:
    action, *rest = word.split(":")
    if rest[2:]:
        raise ValueError(f"the label {word[:40]!r} is not action:cost:probability")
    return Label(action, *map(finite, rest, ("the cost", "the probability")))
