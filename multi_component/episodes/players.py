"""What may play in the place of a run's policy: the user's rule, random choice or another run."""

import inspect
from collections.abc import Callable
from typing import Any

import numpy as np
import tensorflow as tf
from tf_agents.environments import TFEnvironment
from tf_agents.specs import tensor_spec
from tf_agents.trajectories import PolicyStep, StepType, TimeStep

from multi_component import user_code
from multi_component.demonstrations import fitting, steps
from multi_component.demonstrations.fitting import Spaces
from multi_component.environments import loading
from multi_component.episodes import assembly, opening
from multi_component.errors import UserError
from multi_component.harness import sources, storage
from multi_component.harness.run_directory import RunDirectory
from multi_component.policies import masks


class Rule:
    """A function of one observation and its flat mask, as a policy for a batch of environments."""

    def __init__(self, name: str, act: Callable[[Any, Any], Any], spaces: Spaces) -> None:
        self._name, self._act, self._spaces = name, act, spaces

    def get_initial_state(self, batch_size: int) -> tuple[()]:
        return ()

    def action(self, time_step: TimeStep, state: Any = ()) -> PolicyStep:
        """It is not asked about an episode's last observation, where any action will do."""
        observations, specs = tf.nest.map_structure(np.array, time_step.observation), self._spaces
        actions = []
        for row, kind in enumerate(np.asarray(time_step.step_type)):
            seen = steps.rows(observations, row)
            if kind == StepType.LAST:
                actions.append(random_action(specs, None, np.random.default_rng(0)))
            else:
                actions.append(self._checked(seen))
        return PolicyStep(steps.stacked(actions), state)

    def _checked(self, seen: Any) -> Any:
        with user_code.failures_explained(self._name):
            given = self._act(tf.nest.map_structure(_own_copy, seen), fitting.flat_mask(seen))
        spec = self._spaces.action
        try:
            parts = [_part(given, path, own) for path, own in fitting.leaves(spec)]
        except (ValueError, TypeError, LookupError) as error:
            wanted = assembly.describe_actions(tensor_spec.from_spec(spec))
            raise UserError(
                f"{self._name} gave {given!r:.80}, and the environment has the actions {wanted}."
            ) from error
        action = fitting.fitted_action(
            tf.nest.pack_sequence_as(spec, parts),
            steps.rows(seen, None),
            self._spaces,
            lambda _: f"{self._name}, given {seen!r:.200}",
        )
        return steps.rows(action, 0)


def find(name: str, environment: TFEnvironment, seed: int) -> Any:
    """A policy for `Evaluator`, from `MODULE:FUNCTION`, `random` or a run directory."""
    spaces = Spaces.from_specs(environment.observation_spec(), environment.action_spec())
    if (run := RunDirectory(name)).is_run:
        stored, offered = run.metadata().get("specs"), opening.describe(environment)
        if not isinstance(stored, str) or not assembly.are_alike(stored, offered):
            own = f"has {stored}" if isinstance(stored, str) else "is of another kind"
            raise UserError(f"The run {run.root} {own}, and the environment has {offered}.")
        return load(run.exported())
    if name == sources.RANDOM:
        generator = np.random.default_rng(seed)
        return Rule(name, lambda _, mask: random_action(spaces, mask, generator), spaces)
    function = user_code.import_function(name)
    takes_mask = "legal_actions" in inspect.signature(function).parameters
    in_order = masks.in_key_order(spaces.action, loading.action_key_order(environment))

    def act(seen: Any, mask: Any) -> Any:
        seen = seen["observation"] if spaces.is_wrapped else seen
        if not takes_mask:
            return function(seen)
        flags = masks.flags(spaces.action, None) if mask is None else mask.astype(np.int32)
        return function(seen, legal_actions=flags[np.argsort(masks.nest_order(in_order))])

    return Rule(name, act, spaces)


def load(export: Any) -> Any:
    return storage.read_whole(export, lambda folder: tf.saved_model.load(str(folder)))


def random_action(spaces: Spaces, mask: np.ndarray | None, generator: np.random.Generator) -> Any:
    """Uniform among the legal ones. An unbounded number is within 1 of the bound, or of 0."""
    specs, parts = tf.nest.flatten(spaces.action), []
    for spec in specs:
        low, high = fitting.bounds(spec)
        nearest = np.clip(0, low, high)
        ends = [np.where(abs(own) < 1e30, own, nearest + np.sign(own)) for own in (low, high)]
        parts.append(np.ravel(generator.uniform(*ends)).astype(spec.dtype))
    for leaf, place, first, flags in spaces.branches():
        legal = range(flags.stop - flags.start) if mask is None else np.flatnonzero(mask[flags])
        parts[leaf][place] = first + (generator.choice(legal) if len(legal) else 0)
    shaped = [part.reshape(spec.shape) for part, spec in zip(parts, specs, strict=True)]
    return tf.nest.pack_sequence_as(spaces.action, shaped)


def _own_copy(value: Any) -> Any:
    return value.copy()


def _part(action: Any, path: tuple[Any, ...], spec: Any) -> np.ndarray:
    for key in path:
        action = action[key]
    if np.asarray(action).dtype.kind not in "biuf":
        raise TypeError
    return np.asarray(action, float).reshape(1, *spec.shape)
