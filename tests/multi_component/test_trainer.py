import enum

import numpy as np
import pytest
import tensorflow as tf
from tf_agents.agents.tf_agent import LossInfo
from tf_agents.bandits.agents.lin_ucb_agent import LinearUCBAgent
from tf_agents.metrics.tf_metrics import EnvironmentSteps
from tf_agents.policies.random_tf_policy import RandomTFPolicy
from tf_agents.replay_buffers.tf_uniform_replay_buffer import TFUniformReplayBuffer
from tf_agents.specs import BoundedTensorSpec
from tf_agents.trajectories import StepType, time_step_spec, trajectory

from multi_component import (
    TRAIN_ARGSPEC_COMPONENT_ID,
    Component,
    Consume,
    MultiComponentAgent,
    MultiComponentAgentTrainer,
    Sample,
)

TIME_STEP = time_step_spec(tf.TensorSpec([1]))
ACTION = BoundedTensorSpec((), tf.int32, 0, 1)


class Part(enum.Enum):
    ONE = 1
    TWO = 2
    THREE = 3


class Recorder(MultiComponentAgent):
    def __init__(self, components):
        policy = RandomTFPolicy(TIME_STEP, ACTION)
        super().__init__(TIME_STEP, ACTION, policy, policy, None, components=components)
        self.seen = []

    def _train_component(self, component, experience, weights):
        if experience is not None and tf.executing_eagerly():
            rewards = experience.reward.numpy()
            self.seen.append((rewards if weights is None else rewards[:, weights[0] > 0]).tolist())
        return LossInfo(tf.constant(float(component.value)), component.name)


def three_parts():
    return Recorder({part: Component(part.value) for part in Part})


class Source:
    """Feeds a buffer and a metric with rows whose rewards count up from 1."""

    def __init__(self, agent, width=1, max_length=100):
        self.buffer = TFUniformReplayBuffer(agent.collect_data_spec, width, max_length)
        self.steps = EnvironmentSteps()
        self._info, self._width, self._rows = agent.collect_data_spec.policy_info, width, 0

    def add(self, columns=1, step_type=StepType.FIRST):
        for _ in range(columns):
            reward = tf.range(self._width, dtype=tf.float32) + self._rows + 1
            self._rows += self._width
            action = tf.zeros_like(reward, tf.int32)
            rows = trajectory.single_step(reward[:, None], action, self._info, reward, reward * 0)
            rows = rows._replace(step_type=tf.fill([self._width], step_type))
            self.buffer.add_batch(rows)
            self.steps(rows)


def assert_one_two_three(scheduler):
    source = Source(three_parts())
    for expected in ([], [1], [1, 2], [1, 3]):
        losses = scheduler.maybe_train(source.steps.result())
        assert losses == {Part(n): LossInfo(n, Part(n).name) for n in expected}
        source.add()


def test_intervals_one_two_three():
    agent = three_parts()
    trainer = MultiComponentAgentTrainer()
    assert_one_two_three(trainer.create_training_scheduler(agent, Source(agent).buffer))


@pytest.mark.parametrize("specs", [(None, None), (MultiComponentAgent, TFUniformReplayBuffer)])
def test_intervals_one_two_three_with_mocks(mocker, specs):
    agent, buffer = (mocker.MagicMock(spec=spec) for spec in specs)
    agent.train.side_effect = lambda _, component_id: LossInfo(
        component_id.value, component_id.name
    )
    trainer = MultiComponentAgentTrainer({part: part.value for part in Part})
    assert_one_two_three(trainer.create_training_scheduler(agent, buffer))
    assert agent.train.call_count == 5


def test_given_intervals_choose_components_by_name():
    agent = three_parts()
    trainer = MultiComponentAgentTrainer({"TWO": 5})
    scheduler = trainer.create_training_scheduler(agent, Source(agent).buffer)
    scheduler.maybe_train(10)
    assert scheduler.update_counts() == {"two": 2}
    with pytest.raises(ValueError, match="no component 'four'; it has one, two, three"):
        MultiComponentAgentTrainer({"four": 1}).components(agent)


def test_train_takes_one_component_or_all():
    agent = three_parts()
    assert agent.train_argspec == {
        TRAIN_ARGSPEC_COMPONENT_ID: BoundedTensorSpec((), tf.int64, 0, 2)
    }
    for component in (Part.TWO, 1, np.int64(1), tf.constant(1, tf.int64)):
        assert agent.train(None, **{TRAIN_ARGSPEC_COMPONENT_ID: component}).extra == "TWO"
    assert tf.function(lambda c: agent.train(None, component_id=c))(tf.constant(2)).loss == 3
    info = agent.train(None)
    assert (info.loss, list(info.extra)) == (6, ["one", "two", "three"])
    assert int(agent.train_step_counter) == 6
    with pytest.raises(ValueError, match="No component 3"):
        agent.train(None, component_id=3)


@pytest.mark.parametrize("stride", [1, 3, 6])
def test_consumed_rows_are_the_same_at_any_stride(stride):
    agent = Recorder({Part.ONE: Component(4, Consume())})
    source = Source(agent, width=2, max_length=7)
    scheduler = MultiComponentAgentTrainer().create_training_scheduler(agent, source.buffer)
    for _ in range(12 // stride):
        source.add(stride)
        scheduler.maybe_train(source.steps)
    assert agent.seen == [[[n + 1, n + 3], [n + 2, n + 4]] for n in range(0, 24, 4)]


@pytest.mark.parametrize("fixed_shapes", [False, True])
def test_episodes_overlap_by_a_column_and_boundaries_are_not_steps(fixed_shapes):
    agent = Recorder({Part.ONE: Component(2, Consume(episodes=True))})
    source = Source(agent)
    scheduler = MultiComponentAgentTrainer().create_training_scheduler(
        agent, source.buffer, fixed_shapes=fixed_shapes
    )
    for kind in "FMLFLFM":
        source.add(step_type={"F": StepType.FIRST, "M": StepType.MID, "L": StepType.LAST}[kind])
        scheduler.maybe_train(source.steps)
    assert agent.seen == [[[1, 2]], [[2, 3, 4, 5, 6]]]


@pytest.mark.parametrize("clear", [False, True])
@pytest.mark.parametrize("graph", [False, True])
def test_stock_linucb_learns_each_row_once(clear, graph):
    agent = LinearUCBAgent(TIME_STEP, ACTION)
    source = Source(agent, width=2, max_length=3)
    scheduler = MultiComponentAgentTrainer().create_training_scheduler(agent, source.buffer)
    train = tf.function(scheduler.run_due) if graph else scheduler.maybe_train
    for _ in range(5):
        source.add()
        assert list(train(source.steps.result())) == ["agent"]
        if clear:
            source.buffer.clear()
    assert agent.cov_matrix[0][0, 0] == sum(n * n for n in range(1, 11))


def test_samples_are_consecutive_stored_rows_and_resume_exactly(tmp_path):
    agent = Recorder({Part.ONE: Component(1, Sample(batch_size=200, num_steps=2))})
    source = Source(agent, width=2, max_length=3)
    scheduler = MultiComponentAgentTrainer().create_training_scheduler(agent, source.buffer)
    source.add()
    assert scheduler.maybe_train(1) == {}
    source.add(4)
    checkpoint = tf.train.Checkpoint(scheduler=scheduler)
    path = checkpoint.save(str(tmp_path / "c"))
    scheduler.maybe_train(3)
    checkpoint.restore(path)
    scheduler.maybe_train(2)
    assert set(map(tuple, agent.seen[0])) == {(5, 7), (7, 9), (6, 8), (8, 10)}
    assert agent.seen[0] != agent.seen[1]
    assert agent.seen[0] == agent.seen[2]
