"""Reads a bandit's checkpoint of formats 1 to 3, which is TensorFlow's, as a state of format 4."""

import re
import zlib
from pathlib import Path
from typing import Any

import numpy as np
import tensorflow as tf

from mixture_agents.bandits.arms import slot_features
from mixture_agents.bandits.learning.mixture import MIXTURE, Mixture
from mixture_agents.bandits.storage import state
from mixture_agents.bandits.storage.migrations import notes
from mixture_agents.bandits.tf import adapters, mixers
from mixture_agents.bandits.tf.stock import StockModel
from multi_component import plain_state
from multi_component.harness import checkpoints

_VALUE = "/.ATTRIBUTES/VARIABLE_VALUE"


def state_of(saved: Path) -> state.State:
    """Reads the checkpoint, under the settings that its run was saved with."""
    settings = adapters.settings_of((saved.parents[1] / "config.gin").read_text("utf-8"))
    stored, old = checkpoints.notes_of(saved), _Checkpoint(saved)
    facts = stored["facts"]
    (arms, numbered), features = notes.arms(facts), notes.features(facts)
    mixture = Mixture(settings, arms.catalogue is not None, has_slots=arms.catalogue is None)
    mixture.reward_range = notes.reward_range(facts)
    mixture.arm_features = slot_features.encode(arms.slots, arms.items)
    width = facts.get("width") or notes.encoding(facts["encoding"]).width
    _read_mixture(mixture, old, stored["learner"][-1], width)
    window = facts.get("window")
    fields = {
        "arms": arms,
        "steps": int(old.under("state/stepper/_steps/")["environment_steps"]),
        "rewards": notes.rewards(facts),
        "positions": notes.positions(facts),
        "window": notes.window(facts, arms),
        "is_provisional": not features["is_fitted"] or bool(window and window["is_provisional"]),
        "progress": notes.progress(facts, int(old.under("state/").get("cursor", 0))),
    }
    return {name: state.packed(value) for name, value in fields.items()} | {
        "features": features,
        "mixture": mixture.get_state() | {"parts": stored["learner"]},
        "ledger": notes.ledger(facts, numbered),
        "record": _record(old) | {"history": notes.history(facts)},
        "settings": state.packed(settings) if settings.is_ours else None,
        "bandit": {"is_seeded": facts.get("draws") is not None},
    }


def _record(old: "_Checkpoint") -> dict[str, Any]:
    sums = old.under("state/recent/_totals/") | old.under("state/overall/_totals/")
    if (loss := old.under("state/stepper/_losses/_totals/").get(MIXTURE)) is not None:
        sums[f"loss/{MIXTURE}"] = loss
    updates = old.under("state/stepper/_scheduler/_updates/")
    return {
        "sums": {name: own.tolist() for name, own in sums.items()},
        "updates": {name: int(count) for name, count in updates.items()},
    }


def _read_mixture(mixture: Mixture, old: "_Checkpoint", mixer_name: str, width: int) -> None:
    for name, model in zip(mixture.names, mixture.models, strict=True):
        if isinstance(model, StockModel):
            model.arm_features, model.width = mixture.arm_features, width
            with model.graphs.holding({}):
                old.read_into(name, model.graphs.agent)
                model.values = model.graphs.changed()
        else:
            model.set_state(plain_state.loads(zlib.decompress(old.python_state(name))))
    if isinstance(mixer := mixture.settings.mixer, mixers.OwnMixer):
        with mixer.holding({}) as holder:
            old.read_into(mixer_name, holder.agent)
            mixture.mixer_state = mixers.state_of(holder, mixture.roles)
    else:
        values = old.under(f"learner/{_escaped(mixer_name)}/", is_deep=True)
        values = {path.rpartition("/")[2].lstrip("_"): value for path, value in values.items()}
        mixture.mixer_state = {k: values.get(k, first) for k, first in mixture.mixer_state.items()}


class _Checkpoint:
    def __init__(self, saved: Path) -> None:
        self._path = str(saved / "state")
        self._reader = tf.train.load_checkpoint(self._path)

    def under(self, prefix: str, is_deep: bool = False) -> dict[str, np.ndarray]:
        """The variables directly under a path, or at any depth, by the rest of their paths."""
        keys = (k for k in self._reader.get_variable_to_shape_map() if k.startswith(prefix))
        rests = {key: key[len(prefix) : -len(_VALUE)] for key in keys if key.endswith(_VALUE)}
        return {
            _unescaped(rest): np.asarray(self._reader.get_tensor(key))
            for key, rest in rests.items()
            if is_deep or "/" not in rest
        }

    def python_state(self, part: str) -> bytes:
        return self._reader.get_tensor(f"learner/{_escaped(part)}/_estimator/.ATTRIBUTES/py_state")

    def read_into(self, part: str, agent: Any) -> None:
        tf.train.Checkpoint(learner={part: agent}).read(self._path).expect_partial()


def _escaped(name: str) -> str:
    return name.replace(".", "..").replace("/", ".S")


def _unescaped(key: str) -> str:
    return re.sub(r"\.(.)", lambda match: "/" if match[1] == "S" else match[1], key)
