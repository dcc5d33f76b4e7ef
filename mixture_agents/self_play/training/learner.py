"""One behaviour's agent, with the buffer and the stepper that train it."""

import math

import numpy as np
import tensorflow as tf
from tf_agents.agents import TFAgent
from tf_agents.trajectories import Trajectory

from mixture_agents.self_play.settings import SelfPlaySettings
from mixture_agents.self_play.training.packer import SequencePacker
from mixture_agents.self_play.training.trajectories import PlayerTrajectories
from multi_component.agent import is_compilable
from multi_component.episodes import assembly
from multi_component.harness.stepper import Stepper
from multi_component.trainer import MultiComponentAgentTrainer, Observer

_MAX_SLOTS = 32
_MIN_BLOCK, _MAX_BLOCK = 128, 1024


class BehaviourLearner:
    """Trains an agent on its players' sequences, as if they came from a batch of environments.

    The agent's intervals count the moves of its own players.

    Args:
      agent: The agent.
      players: The number of players in one game.
      settings: The run's settings.
      observer: Is told of each training step.

    Attributes:
      agent: The agent. It never acts itself: an `Actor` acts with its weights.
      trajectories: Where its players' moves are recorded.
      state: What a checkpoint saves, by stored key.
    """

    def __init__(
        self,
        agent: TFAgent,
        players: int,
        settings: SelfPlaySettings,
        observer: Observer | None = None,
    ) -> None:
        self.agent = agent
        spec, width = agent.collect_data_spec, min(_MAX_SLOTS, settings.num_games)
        self._variables = list(agent.collect_policy.variables())
        self._weights: list[tf.Tensor] | None = None
        trainer, compiled = MultiComponentAgentTrainer(), is_compilable(agent)
        components = trainer.components(agent).values()
        # Each call to store a block copies the buffer, so a block holds a whole update if it can.
        rows = 3 * min(component.interval or 1 for component in components) // 2
        self._block_length = min(max(rows // width, _MIN_BLOCK), _MAX_BLOCK)
        self._packer = SequencePacker(spec, width, self._block_length)
        # A slot's next sequence is of another game, and only a first step resets a state.
        is_recurrent = bool(tf.nest.flatten(agent.collect_policy.policy_state_spec))
        horizon = math.inf if is_recurrent else settings.time_horizon
        self.trajectories = PlayerTrajectories(
            spec, settings.num_games * players, horizon, self._packer.put
        )

        self._buffer = assembly.build_buffer(spec, components, width, settings.replay_steps)
        self._scheduler = trainer.create_training_scheduler(
            agent, self._buffer, fixed_shapes=compiled, observer=observer
        )
        self._block = [tf.Variable(leaf, trainable=False) for leaf in self._packer.front()]
        self._position = tf.Variable(0, trainable=False)
        self.stepper = Stepper(self._store_time_step, self._scheduler, compiled, rare_turns=True)
        self.state = {"stepper": self.stepper, "buffer": self._buffer, "lanes": self._packer}

    def start(self) -> None:
        """Compiles, so that bad settings show early. Call it once the agent is restored."""
        self.stepper.advance(self.stepper.steps)
        self._find_next_update()

    def weights(self) -> list[tf.Tensor]:
        """Returns the collect policy's present weights, which later updates do not change."""
        if self._weights is None:
            self._weights = [variable.read_value() for variable in self._variables]
        return self._weights

    def train(self) -> None:
        """If the waiting rows make an update due, stores them all and runs what falls due."""
        moves = self._packer.step_counts()
        if moves.sum() < self._steps_to_update:
            return
        while len(used := np.trim_zeros(moves[: self._block_length], "b")):
            for variable, rows in zip(self._block, self._packer.front(), strict=True):
                variable.assign(rows, read_value=False)
            self._position.assign(0, read_value=False)
            self.stepper.advance(self.stepper.steps + int(used.sum()))
            self._packer.discard(len(used))
            moves = moves[len(used) :]
        self._weights = None
        self._find_next_update()

    def _find_next_update(self) -> None:
        self._steps_to_update = max(1, int(self._scheduler.next_due()) - self.stepper.steps)

    def _store_time_step(self, seed: tf.Tensor) -> Trajectory:
        index = self._position.assign_add(1) - 1
        leaves = [tf.gather(variable.read_value(), index) for variable in self._block]
        trajectory = tf.nest.pack_sequence_as(self.agent.collect_data_spec, leaves)
        self._buffer.add_batch(trajectory)
        return trajectory
