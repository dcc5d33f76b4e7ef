"""From the same weights and draws, `Bandit`, the TF-Agents policy and the export decide alike.

The blend and the hashed model are no TF-Agents agents, so a default bandit has two hosts.
"""

import functools

import numpy as np
import pytest
import tensorflow as tf
from hypothesis import given
from hypothesis import strategies as st
from tf_agents.trajectories import restart

import mixture_agents
from mixture_agents import Bandit
from mixture_agents.bandits.acting.answers import Contexts
from mixture_agents.bandits.bandit import learner_of
from multi_component import seeding
from tests.mixture_agents.bandits import worlds
from tests.mixture_agents.bandits.tf.test_agents import MEMBERS, specs

pytestmark = pytest.mark.slow

numbers = st.floats(-2, 2, width=32) | st.none()
skies = st.sampled_from(["sun", "rain", "snow", "fog", None])
contexts = st.fixed_dictionaries({"x": numbers, "y": numbers, "sky": skies})
requests = st.lists(contexts, min_size=1, max_size=40)
seeds = st.tuples(*[st.integers(0, 2**20)] * 2).map(tf.constant)


class SameDraws:
    """Stands in for a `Bandit`'s generator, with what TensorFlow draws from a stateless seed."""

    def __init__(self, seed, sub_agents):
        self._seed, self._sub_agents = seed, sub_agents

    def standard_normal(self, shape, dtype):
        seeds = (seeding.derive(self._seed, index) for index in self._sub_agents)
        return np.stack([tf.random.stateless_normal(shape[::2], own) for own in seeds], 1)

    def random(self, shape, dtype):
        return tf.random.stateless_uniform(shape, self._seed).numpy()


def by_the_bandit(bandit, given, seed):
    bandit._generator = SameDraws(seed, learner_of(bandit).mixture.policy.asked.tolist())
    decided = bandit.decide(given)
    decided = decided if isinstance(given, list) else [decided]
    arms = [bandit.arms.index(row["action"]) for row in decided]
    return arms, *([row[key] for row in decided] for key in ("propensity", "mixture_agent_id"))


def features(bandit, rows):
    learner = learner_of(bandit)
    asked = Contexts(rows, learner.snapshot, learner.settings).requests(learner.snapshot)
    return tf.constant(asked.features.dense)


def assert_alike(found, expected):
    arms, propensities, sub_agents = map(np.array, found[:3])
    assert (arms.tolist(), sub_agents.tolist()) == (expected[0], expected[2])
    np.testing.assert_allclose(propensities, expected[1], rtol=1e-5)


def exported(bandit, folder):
    bandit.save(folder)
    return tf.saved_model.load(str(folder / "policy"))


def as_an_agent(bandit):
    learner, mixture = learner_of(bandit), learner_of(bandit).mixture
    own = specs(len(bandit.arms), learner.features.encoding.width)
    agents = [MEMBERS[name](*own) for name in mixture.names]
    agent = mixture_agents.PredictiveMixtureAgent(
        agents, exploration_floor=learner.settings.serving_floor
    )
    for each, model in zip(agents, mixture.models, strict=True):
        each.model.set_state(model.copy().get_state())
    for name, variable in agent.mixer_state.variables.items():
        variable.assign(mixture.mixer_state[name])
    agent.initialize()
    return agent


@pytest.fixture(scope="module", params=["young", "taught", "default"])
def hosts(request, tmp_path_factory):
    """The bandit, its export, and the ways to explore as it does. A young one draws all often."""
    sub_agents = None if request.param == "default" else list(MEMBERS.values())
    bandit = Bandit(worlds.ARMS, seed=0, exploration_floor=0.2, sub_agents=sub_agents)
    bandit.learn(worlds.uniform_log(96 if request.param == "young" else 1900))
    export = exported(bandit, tmp_path_factory.mktemp("run"))
    if not sub_agents:
        return bandit, export, [export.seeded]
    agent = as_an_agent(bandit)

    @functools.partial(tf.function, reduce_retracing=True)
    def act(features, seed):
        step = agent.collect_policy.action(restart(features, tf.shape(features)[:1]), seed=seed)
        return step.action, step.info["propensity"], step.info["mixture_agent_id"]

    return bandit, export, [export.seeded, act]


@given(requests, seeds)
def test_they_give_the_same_arms_and_propensities(hosts, rows, seed):
    bandit, _, ways = hosts
    expected = by_the_bandit(bandit, rows, seed)
    for explore in ways:
        assert_alike(explore(features(bandit, rows), seed), expected)


@given(contexts, seeds)
def test_so_does_the_direct_way_for_one_dict(hosts, row, seed):
    bandit, export, _ = hosts
    assert_alike(export.seeded(features(bandit, [row]), seed), by_the_bandit(bandit, row, seed))


def served(export, rows, name="serving_default", **lists):
    specs = (signature := export.signatures[name]).structured_input_signature[1]
    columns = {name: [row[name] for row in rows] for name in rows[0]} | lists
    found = signature(**{name: tf.constant(columns[name], s.dtype) for name, s in specs.items()})
    return found["action"].numpy().astype(str).tolist()


def test_the_export_is_greedy_as_the_bandit_is(hosts):
    (bandit, export, _), rows = hosts, worlds.visitors(300, seed=5)
    assert served(export, rows) == [row["action"] for row in bandit.decide(rows, greedy=True)]


@pytest.mark.parametrize("arms", [worlds.ARMS, None], ids=["arms", "catalogue"])
def test_the_export_knows_each_hashed_user_as_the_bandit_does(arms, tmp_path):
    """There are too many users for an indicator each, and each has an arm of their own."""
    bandit, listed = Bandit(arms, seed=0), {} if arms else {"candidates": worlds.ARMS}
    users, played = np.random.default_rng(0).integers([[700], [3]], size=(2, 8000))
    log = [
        {"user": f"user{user}", "action": worlds.ARMS[arm], "reward": float(user % 3 == arm)}
        for user, arm in zip(users, played, strict=True)
    ]
    bandit.learn([row | listed | {"propensity": 1 / 3} for row in log])
    assert learner_of(bandit).mixture.trust["hashed"] > 0.5
    rows, export = [{"user": f"user{n}"} for n in range(750)], exported(bandit, tmp_path)
    actions = [row["action"] for row in bandit.decide([r | listed for r in rows], greedy=True)]
    assert np.mean(np.array(actions) == np.resize(worlds.ARMS, 750)) > 0.85
    ids = {"candidates_id": [worlds.ARMS] * 750}
    assert (
        served(export, rows, "serving_default" if arms else "serving_candidates", **ids) == actions
    )
    explored = served(export, rows, "explore" if arms else "explore_candidates", **ids)
    assert np.mean(np.array(explored) == actions) > 0.7
    assert [bandit.decide(row | listed, greedy=True)["action"] for row in rows[:50]] == actions[:50]


def test_a_catalogue_with_slots_explores_as_its_export_does(tmp_path):
    ids = [*worlds.ARMS, *(f"item{n}" for n in range(300))]
    bandit = Bandit({"id": ids, "price": [n % 7 for n in range(303)]}, seed=0)
    bandit.learn([row | {"candidates": worlds.ARMS} for row in worlds.uniform_log(1200)])
    assert sorted(learner_of(bandit).arms.slots) == worlds.ARMS
    export, arms = exported(bandit, tmp_path), set()
    for number, row in enumerate(worlds.visitors(40, seed=5)):
        seed = tf.constant([number, 0])  # The export derives a seed for each row.
        expected = by_the_bandit(bandit, [row], seeding.derive(seed, 0))
        assert_alike(export.seeded(features(bandit, [row]), seed), expected)
        arms.update(expected[0])
    assert {0, 1} < arms
