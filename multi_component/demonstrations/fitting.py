"""Checks demonstrations against an environment's specs, and gives them the specs' types."""

from collections.abc import Callable, Iterator, Mapping
from typing import Any, NamedTuple

import numpy as np
import tensorflow as tf
from tf_agents.specs import tensor_spec

from multi_component.demonstrations.steps import Steps
from multi_component.errors import UserError
from multi_component.policies.choices import is_choice
from multi_component.policies.observations import MASK_KEYS, split_mask

_ROUNDING = 1e-3  # Of an action's range: a file may hold a bound to three digits.
Place = Callable[[int], str]


class Spaces(NamedTuple):
    """The specs of one observation and one action, in NumPy's types."""

    observation: Any
    action: Any

    @classmethod
    def from_specs(cls, observation_spec: Any, action_spec: Any) -> "Spaces":
        return cls(*tensor_spec.to_nest_array_spec(_plain((observation_spec, action_spec))))

    @property
    def is_wrapped(self) -> bool:
        """Whether the environment's own observation has been put in a dict, beside its mask."""
        spec = self.observation
        return isinstance(spec, Mapping) and spec.keys() == {"observation", MASK_KEYS[0]}

    def branches(self) -> Iterator[tuple[int, int, int, slice]]:
        """Each discrete branch's leaf, place in it, first choice, and flags in a flat mask."""
        start = 0
        for leaf, spec in enumerate(tf.nest.flatten(self.action)):
            if spec.dtype.kind != "f":
                for place, (low, high) in enumerate(zip(*map(np.ravel, bounds(spec)), strict=True)):
                    yield leaf, place, int(low), slice(start, start := start + int(high - low) + 1)


def leaves(nest: Any, path: tuple[Any, ...] = ()) -> Iterator[tuple[tuple[Any, ...], Any]]:
    """In `tf.nest` order, each with the keys that lead to it."""
    if not isinstance(nest, Mapping | tuple):
        yield path, nest
        return
    for key in sorted(nest) if isinstance(nest, Mapping) else range(len(nest)):
        yield from leaves(nest[key], (*path, key))


def bounds(spec: Any) -> list[np.ndarray]:
    ends = getattr(spec, "minimum", -np.inf), getattr(spec, "maximum", np.inf)
    return [np.broadcast_to(np.float64(end), spec.shape) for end in ends]


def flat_mask(observation: Any) -> np.ndarray | None:
    mask = split_mask(observation)[1]
    return None if mask is None else np.concatenate(tf.nest.flatten(mask), -1) != 0


def fitted(steps: Steps, spaces: Spaces, place: Place, log: Callable[[str], None]) -> Steps:
    """`place` names a row. A measurement may leave its bounds, as an environment's own may."""
    last = np.flatnonzero(steps.ends)
    observation = _typed(steps.observation, spaces.observation, "observation", place)
    for name, spec, values in _parts(steps.observation, spaces.observation, "observation"):
        if fault := _outside(name, spec, values, place, 0 if is_choice(spec) else _ROUNDING):
            if is_choice(spec):
                raise UserError(f"{fault}.")
            log(f"Warning: {fault}. It is used as it is.")
    if (mask := flat_mask(observation)) is not None and mask.all():
        log("Warning: no mask in the demonstrations forbids an action, so all count as legal.")
    action = fitted_action(steps.action, observation, spaces, place)
    if steps.reward is not None:
        steps = steps._replace(
            reward=_typed(steps.reward, np.zeros((), np.float32), "reward", place)
        )
    final = _typed(
        steps.final_observation, spaces.observation, "next_observation", lambda n: place(last[n])
    )
    return steps._replace(
        observation=observation, action=action, label=action, final_observation=final
    )


def fitted_action(action: Any, observation: Any, spaces: Spaces, place: Place) -> Any:
    """Refuses `[N, ...]` actions if one is outside its space, or the observation's mask."""
    _typed(action, spaces.action, "action", place)
    parts = []
    for name, spec, values in _parts(action, spaces.action, "action"):
        if fault := _outside(name, spec, values, place, _ROUNDING * (spec.dtype.kind == "f")):
            raise UserError(f"{fault}.")
        parts.append(np.clip(values, *bounds(spec)).astype(spec.dtype))
    if (mask := flat_mask(observation)) is not None:
        for leaf, index, low, flags in spaces.branches():
            chosen = parts[leaf].reshape(len(mask), -1)[:, index]
            for row in np.flatnonzero(~mask[:, flags][np.arange(len(mask)), chosen - low])[:1]:
                raise UserError(f"{place(row)}: the mask forbids the action {chosen[row]}.")
    return tf.nest.pack_sequence_as(spaces.action, parts)


def _plain(nest: Any) -> Any:
    """Without the wrappers that `tf.Module` puts around dicts and tuples."""
    if isinstance(nest, Mapping):
        return {key: _plain(part) for key, part in nest.items()}
    return tuple(map(_plain, nest)) if isinstance(nest, tuple) else nest


def _parts(nest: Any, specs: Any, role: str) -> Iterator[tuple[str, Any, np.ndarray]]:
    for (path, spec), values in zip(leaves(specs), tf.nest.flatten(nest), strict=True):
        yield role + "".join(f"[{key!r}]" for key in path), spec, np.asarray(values)


def _typed(nest: Any, specs: Any, role: str, place: Place) -> Any:
    parts = []
    for name, spec, values in _parts(nest, specs, role):
        with np.errstate(invalid="ignore", over="ignore"):
            parts.append(typed := values.astype(spec.dtype))
        is_real = spec.dtype.kind == "f"
        for index in np.argwhere(~np.isfinite(typed) if is_real else typed != values)[:1]:
            wanted = "a finite number" if is_real else f"a whole number that fits {spec.dtype}"
            raise UserError(f"{place(index[0])}: {name} must be {wanted}; got {values[*index]:g}.")
    return tf.nest.pack_sequence_as(specs, parts)


def _outside(name: str, spec: Any, values: np.ndarray, place: Place, slack: float) -> str:
    low, high = bounds(spec)
    margin = slack * np.where(np.isfinite(high - low), high - low, 0)
    for row, *index in np.argwhere((values < low - margin) | (values > high + margin))[:1]:
        ends = f"from {low[*index]:g} to {high[*index]:g}"
        return f"{place(row)}: {name} is {values[row, *index]:g}, and its space is {ends}"
    return ""
