"""Plays a labelled table as one XLA program, for a mixture whose every part can be compiled."""

import contextlib
from collections.abc import Callable
from typing import Any

import numpy as np
import tensorflow as tf
from tf_agents.trajectories import trajectory

from mixture_agents.bandits.learning.labelled import TableTraining
from mixture_agents.bandits.settings import TRAINING
from mixture_agents.bandits.tf.stock import StockModel
from mixture_agents.mixture.tf.policy import MIXTURE_AGENT_ID
from multi_component.agent import is_compilable
from multi_component.tracing import own_function


class CompiledPlay:
    """Stands in for `TableTraining.advance`. Between calls, the learner holds all the state."""

    def __init__(self, table: TableTraining, mixture: Any) -> None:
        self._table, self._agent = table, mixture
        self._models: Any = table.learner.mixture.models
        self._variables = getattr(getattr(mixture, "mixer_state", None), "variables", {})
        # Variables, so that the program takes the table as an argument, and not as a constant.
        self._features = tf.Variable(table.features.dense, trainable=False)
        self._right = tf.Variable(table.right.astype(np.int32), trainable=False)
        self._play = own_function(self._batches, jit_compile=True)

    @classmethod
    def of(cls, table: TableTraining, make: Callable[..., Any]) -> "CompiledPlay | None":
        learner = table.learner
        models = [model for model in learner.mixture.models if isinstance(model, StockModel)]
        if len(models) < len(learner.mixture.models) or not learner.settings.mixer.is_ours:
            return None
        agents = [model.graphs.agent for model in models]
        specs = {repr(agent.time_step_spec) for agent in agents}
        if not all(map(is_compilable, agents)) or len(specs) > 1:
            return None
        return cls(table, make(agents=agents))

    def advance(self, to_step: int) -> None:
        table, learner = self._table, self._table.learner
        batches = max(-(-(to_step - learner.steps) // table.batch_size), 0)
        with contextlib.ExitStack() as stack:
            for model in self._models:
                stack.enter_context(model.graphs.holding(model.values))
            for name, variable in self._variables.items():
                variable.assign(learner.mixture.mixer_state[name])
            start = np.array([learner.progress["cursor"], learner.steps, batches], np.int64)
            reward, drawn, loss = (total.numpy() for total in self._play(tf.constant(start)))
            for model in self._models:
                model.values = model.graphs.changed()
        state = {name: np.asarray(variable) for name, variable in self._variables.items()}
        learner.mixture.take_mixer_state(state or learner.mixture.mixer_state)
        if batches:
            table.count(batches * table.batch_size, float(reward), drawn, float(loss))

    def _batches(self, start: tf.Tensor) -> Any:
        size, agent, learner = self._table.batch_size, self._agent, self._table.learner
        (cursor, step, count), features, right = tf.unstack(start), self._features, self._right
        legal = tf.constant(np.repeat(learner.now().live_slots, size, 0))

        def play(done: tf.Tensor, earned: tf.Tensor, drawn: tf.Tensor, loss: tf.Tensor) -> Any:
            rows = (cursor + done * size + np.arange(size)) % right.shape[0]
            seen = self._models[0].graphs.first_step(tf.gather(features, rows), legal)
            seed = tf.cast(tf.stack([learner.settings.key(TRAINING), step + done * size]), tf.int32)
            action, _, info = agent.collect_policy.action(seen, seed=seed)
            reward = tf.cast(action == tf.gather(right, rows), tf.float32)
            steps = trajectory.single_step(seen.observation, action, info, reward, 0 * reward)
            trained = agent.train(tf.nest.map_structure(lambda leaf: leaf[:, None], steps))
            loss += tf.cast(trained.loss, tf.float64)  # So the sum does not depend on the calls.
            drawn += tf.reduce_sum(tf.one_hot(info[MIXTURE_AGENT_ID], len(self._models)), 0)
            return done + 1, earned + tf.reduce_sum(reward), drawn, loss

        first = np.int64(0), tf.zeros([]), tf.zeros(len(self._models)), np.float64(0)
        return tf.while_loop(lambda done, *_: done < count, play, first, parallel_iterations=1)[1:]
