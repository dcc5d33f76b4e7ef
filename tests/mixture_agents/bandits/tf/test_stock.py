"""A `Bandit` that holds TF-Agents' own agents, or a user's own agents and mixers."""

import copy
import functools
import pickle

import gin
import numpy as np
import pytest
import tensorflow as tf
from tf_agents.bandits import agents as stock

import mixture_agents
from mixture_agents import Bandit, PooledLinearBanditAgent, RidgeBanditAgent
from mixture_agents.bandits.bandit import learner_of
from mixture_agents.bandits.tf.neural import with_reward_network
from tests.stored.own_parts import Tally

ARMS = ["hat", "cap", "scarf"]
LIN_UCB = functools.partial(stock.lin_ucb_agent.LinearUCBAgent, alpha=0.5, add_bias=True)
RIDGE = functools.partial(RidgeBanditAgent, add_bias=True, exploration="thompson", alpha=0.3)
EPSILON_GREEDY = stock.neural_epsilon_greedy_agent.NeuralEpsilonGreedyAgent
NEURAL = functools.partial(
    with_reward_network, agent=functools.partial(EPSILON_GREEDY, epsilon=0.1), learning_rate=0.03
)


@gin.configurable
class OwnTrees(mixture_agents.BoostedTreesBanditAgent):
    """A subclass may differ from ours in any way, so it runs in TensorFlow."""


MIXTURES = {
    "stock": {"sub_agents": [LIN_UCB, RIDGE], "mixture": mixture_agents.AdaptiveMixtureAgent},
    "neural": {"sub_agents": [NEURAL]},
    "subclass": {"sub_agents": [OwnTrees]},
    "own mixer": {"sub_agents": [PooledLinearBanditAgent, RIDGE], "mixture": Tally},
}


def log(rows, needs=ARMS, seed=0):
    """The arm that is named as the need pays 110, and the others 100."""
    need, action = np.random.default_rng(seed).choice(needs, (2, rows))
    outcome = {"reward": 100 + 10 * (need == action), "propensity": np.full(rows, 1 / len(needs))}
    return {"need": need, "action": action, **outcome}


def greedy(bandit, needs=ARMS, **more):
    return [
        row["action"] for row in bandit.decide([{"need": n} | more for n in needs], greedy=True)
    ]


@functools.cache
def taught(kind):
    bandit = Bandit(ARMS, seed=0, **MIXTURES[kind])
    bandit.learn(log(1100))
    return bandit


every_kind = pytest.mark.parametrize("kind", MIXTURES)


@every_kind
def test_it_learns_ranks_and_keeps_to_what_is_available(kind):
    bandit = copy.copy(taught(kind))
    assert greedy(bandit) == ARMS
    assert bandit.decide({"need": "cap"}, greedy=True)["action"] == "cap"
    shown = bandit.decide([{"need": "cap"}] * 100, top_k=2)
    assert [row["action"] for row in shown[::2]].count("cap") > 70
    assert all(a["action"] != b["action"] for a, b in zip(shown[::2], shown[1::2], strict=True))
    for name in ("available_actions", "candidates"):
        decided = bandit.decide([{"need": "cap", name: ["scarf", "hat"]}] * 100)
        assert {row["action"] for row in decided} <= {"scarf", "hat"}
        assert greedy(bandit, ["scarf"], **{name: ["scarf", "hat"]}) == ["scarf"]
    estimate = bandit.evaluate(log(300, seed=1))["estimates"]["mixture"]["snips"]
    assert estimate["value"] == pytest.approx(110)


@pytest.mark.slow
@every_kind
def test_it_keeps_what_it_knew_as_arms_columns_and_candidates_come(kind, tmp_path):
    bandit, needs = copy.copy(taught(kind)), [*ARMS, "fez"]
    shops = {"shop": np.resize([f"shop {n}" for n in range(12)], 2000)}
    bandit.learn({name: values[:8] for name, values in (log(2000, needs) | shops).items()})
    assert (bandit.arms, greedy(bandit)) == (needs, ARMS)
    for start in range(0, 2000, 100):
        rows = log(2000, needs, seed=1) | shops
        bandit.learn({name: values[start : start + 100] for name, values in rows.items()})
    assert greedy(bandit, needs, shop="shop 3") == needs
    offered = [{"id": "cap", "price": 1}, {"id": "hat", "price": 2}, {"id": "new", "price": 3}]
    shown = bandit.decide([{"need": "cap", "candidates": offered}] * 30, top_k=2)
    counts = bandit.learn([row | {"reward": 100 + 10 * (row["action"] == "cap")} for row in shown])
    assert counts["rows_learnt"] == 60
    assert (greedy(bandit), greedy(bandit, ["cap"], candidates=offered)) == (ARMS, ["cap"])
    assert greedy(taught(kind)) == ARMS  # It takes turns with the same agents.

    bandit.save(tmp_path)
    version = bandit.decide({"need": "hat"})["policy_version"]
    for twin in (loaded := mixture_agents.load(tmp_path), pickle.loads(pickle.dumps(loaded))):
        assert greedy(twin, needs, shop="shop 3") == needs
        assert twin.decide({"need": "hat"})["policy_version"] == version
    signatures = tf.saved_model.load(str(tmp_path / "policy")).signatures
    served = signatures["serving_default"](need=tf.constant(ARMS))["action"]
    assert served.numpy().astype(str).tolist() == ARMS
    explored = signatures["explore"](need=tf.constant(["cap"] * 50))["action"].numpy().tolist()
    assert explored.count(b"cap") > 30


@pytest.mark.slow
@pytest.mark.parametrize("kind", ["neural", "own mixer"])
def test_a_pickled_or_saved_one_learns_on_bit_for_bit(kind, tmp_path):
    bandit = copy.copy(taught(kind))
    bandit.save(tmp_path, export=False)
    found = []
    for each in (pickle.loads(pickle.dumps(bandit)), mixture_agents.load(tmp_path), bandit):
        each.learn(log(200, seed=1))
        found.append((learner_of(each).snapshot.version, learner_of(each).mixture.trust))
    assert found[0] == found[1] == found[2]


def test_a_stock_agent_leaves_the_global_step_alone():
    before = int(step := tf.compat.v1.train.get_or_create_global_step())
    Bandit(ARMS, sub_agents=[LIN_UCB]).learn(log(40))
    assert tf.compat.v1.train.get_global_step() is step
    assert int(step) == before


def test_a_users_mixer_is_given_the_rows_and_sets_the_probabilities():
    mixture = learner_of(taught("own mixer")).mixture
    earned = mixture.mixer_state["/earned"]
    assert 250 < earned.min() < earned.max() < 400  # A third of the rows pay, as 1.
    assert list(mixture.trust.values()) == pytest.approx(earned / earned.sum())


def test_a_component_with_a_clock_of_its_own_keeps_it():
    updates = learner_of(taught("subclass")).record.updates
    assert updates["own_trees/refit"] == 1100 // 64 < updates["mixture"]


@pytest.mark.parametrize("make", [PooledLinearBanditAgent, RidgeBanditAgent])
def test_a_sub_agent_may_have_arm_features_of_its_own(make):
    own = functools.partial(make, arm_features=[[1], [-1], [1], [-1]])
    bandit = Bandit([5, 6, 7, 8], seed=0, sub_agents=[own])
    sky = ["sun", "sun", "rain", "rain"] * 50
    bandit.learn(
        {"sky": sky, "action": [5, 6] * 100, "reward": [0, 1, 1, 0] * 50, "propensity": 0.5}
    )
    asked = {"sky": ["sun", "rain"], "available_actions": [[7, 8]] * 2}
    assert bandit.decide(asked, greedy=True)["action"] == [8, 7]


def test_an_agent_that_cannot_be_told_what_is_available_keeps_to_it():
    def unmasked(time_step_spec, action_spec):
        return RIDGE(time_step_spec, action_spec)

    bandit = Bandit(ARMS, seed=0, sub_agents=[unmasked], exploration_floor=0)
    bandit.learn({"action": ARMS * 50, "reward": [3, 1, 2] * 50, "propensity": 1 / 3})
    decided = bandit.decide([{"available_actions": ["cap", "scarf"]}] * 20)
    assert {(row["action"], row["propensity"]) for row in decided} == {("scarf", 1)}


def test_an_interrupt_in_a_stock_agent_leaves_it_as_it_was(mocker):
    bandit, unbroken = copy.copy(taught("stock")), copy.copy(taught("stock"))
    mocker.patch(
        "mixture_agents.bandits.tf.variables.Holder.changed", side_effect=KeyboardInterrupt
    )
    with pytest.raises(KeyboardInterrupt):
        bandit.learn(log(100, seed=1))
    mocker.stopall()
    for each in (bandit, unbroken):
        each.learn(log(100, seed=1))
    assert learner_of(bandit).snapshot.version == learner_of(unbroken).snapshot.version


@pytest.mark.slow
@pytest.mark.parametrize(
    "settings",
    [
        {"gin_file": "mixture_linear.gin"},
        {"gin_file": "mixture_ridge.gin"},
        {"gin_param": "TableExperiment.mixture = @RoutedExp3MixtureAgent"},
        {"gin_param": "TableExperiment.mixture = @Tally"},
        {
            "gin_param": [
                "TableExperiment.mixture = @RoutedStaticMixtureAgent",
                "RoutedStaticMixtureAgent.mixture_distribution = [0.25, 0.75]",
                "TableExperiment.sub_agents = [@LinearThompsonSamplingAgent, @RidgeBanditAgent]",
            ]
        },
    ],
    ids=["linear", "ridge", "exp3", "own", "static"],
)
def test_each_mixer_and_gin_file_plays_a_table_and_goes_on_with_a_log(settings, tmp_path):
    root, table, later = (tmp_path / name for name in ("run", "table.csv", "log.csv"))
    table.write_text("need,label\n" + "".join(f"{arm},{arm}\n" for arm in ARMS * 50))
    files = ["mixture.gin", *filter(None, [settings.get("gin_file")])]
    given = settings | {"gin_file": files, "data": table, "label": "label"}
    assert mixture_agents.train(root, steps=640, **given)["greedy_reward"] == 1
    later.write_text("need,action,reward,propensity\n" + "hat,hat,1,0.5\nhat,cap,0,0.5\n" * 20)
    assert mixture_agents.train(root, resume=True, log=later)["environment_steps"] == 680
    assert greedy(mixture_agents.load(root)) == ARMS
