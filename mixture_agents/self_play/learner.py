"""One behaviour's agent, and the way from finished pieces of games to its updates."""

import math
from collections.abc import Callable
from typing import Any

import numpy as np
import tensorflow as tf
from tf_agents.agents import TFAgent
from tf_agents.specs import tensor_spec
from tf_agents.trajectories import Trajectory, time_step_spec

from mixture_agents.self_play.games.teams import Behaviour
from mixture_agents.self_play.lanes import Lanes
from mixture_agents.self_play.settings import SelfPlaySettings
from mixture_agents.self_play.streams import Streams
from multi_component.agent import is_compilable
from multi_component.annealing import RunClock
from multi_component.environments.spaces import spec_of
from multi_component.episodes import assembly
from multi_component.harness.stepper import Stepper
from multi_component.trainer import MultiComponentAgentTrainer

_MOST_LANES = 32
_FEWEST_COLUMNS, _MOST_COLUMNS = 128, 1024


def specs_of(behaviour: Behaviour) -> tuple[Any, Any]:
    """The time step's spec and the action's."""
    seen, acted = (spec_of(s) for s in (behaviour.observation_space, behaviour.action_space))
    return tensor_spec.from_spec((time_step_spec(seen), acted))


class Learner:
    """The agent sees a batch of ordinary episodes, and its intervals count its own moves.

    Args:
      factory: Makes the agent.
      behaviour: Whom it plays.
      players: The players in one game.
      settings: The run's.
      clock: What annealed values follow.

    Attributes:
      agent: The learner itself. It never acts: its weights do, in an `Actor`.
      streams: Where its players' moves are noted.
      state: Trackables by name.
    """

    def __init__(
        self,
        factory: Callable[..., TFAgent],
        behaviour: Behaviour,
        players: int,
        settings: SelfPlaySettings,
        clock: RunClock,
    ) -> None:
        self.agent = agent = assembly.build_agent(factory, *specs_of(behaviour), clock)
        spec, width = agent.collect_data_spec, min(_MOST_LANES, settings.num_games)
        self._variables = list(agent.collect_policy.variables())
        trainer, compiled = MultiComponentAgentTrainer(), is_compilable(agent)
        components = trainer.components(agent).values()
        # Each call to store a block copies the buffer, so a block holds all of a turn if it can.
        rows = 3 * min(component.interval or 1 for component in components) // 2
        self._columns = min(max(rows // width, _FEWEST_COLUMNS), _MOST_COLUMNS)
        self._lanes = Lanes(spec, width, self._columns)
        # A lane's next piece is of another game, and only a first step wipes a memory.
        remembers = bool(tf.nest.flatten(agent.collect_policy.policy_state_spec))
        horizon = math.inf if remembers else settings.time_horizon
        self.streams = Streams(spec, settings.num_games * players, horizon, self._lanes.put)

        self._buffer = assembly.build_buffer(spec, components, width, settings.replay_steps)
        self._scheduler = trainer.create_training_scheduler(
            agent, self._buffer, fixed_shapes=compiled
        )
        self._block = [tf.Variable(leaf, trainable=False) for leaf in self._lanes.front()]
        self._column = tf.Variable(0, trainable=False)
        self.stepper = Stepper(self._store_column, self._scheduler, compiled, rare_turns=True)
        self.state = {"stepper": self.stepper, "buffer": self._buffer, "lanes": self._lanes}

    def start(self) -> None:
        """Call it once the agent is restored. It compiles, so that bad settings show early."""
        self.stepper.advance(self.stepper.steps)
        self._catch_up()

    def weights(self) -> list[tf.Tensor]:
        """Of the policy that collects, after the last update. Later ones leave them as they are."""
        return self._weights

    def train(self) -> None:
        """If the rows that wait bring a turn due, stores them all and runs every such turn."""
        moves = self._lanes.moves()
        if moves.sum() < self._moves_to_turn:
            return
        while len(used := np.trim_zeros(moves[: self._columns], "b")):
            for variable, rows in zip(self._block, self._lanes.front(), strict=True):
                variable.assign(rows, read_value=False)
            self._column.assign(0, read_value=False)
            self.stepper.advance(self.stepper.steps + int(used.sum()))
            self._lanes.discard(len(used))
            moves = moves[len(used) :]
        self._catch_up()

    def _catch_up(self) -> None:
        self._weights = [variable.read_value() for variable in self._variables]
        self._moves_to_turn = max(1, int(self._scheduler.next_due()) - self.stepper.steps)

    def _store_column(self, seed: tf.Tensor) -> Trajectory:
        index = self._column.assign_add(1) - 1
        leaves = [tf.gather(variable.read_value(), index) for variable in self._block]
        column = tf.nest.pack_sequence_as(self.agent.collect_data_spec, leaves)
        self._buffer.add_batch(column)
        return column
