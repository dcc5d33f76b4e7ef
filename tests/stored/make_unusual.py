"""Bandits of rarer kinds, or in rarer states. Each leaves the files that `make_bandits` does."""

import functools
import importlib
import random
import shutil

import mixture_agents
from mixture_agents import Bandit, PooledLinearBanditAgent
from tests.stored import inputs, make_bandits
from tests.stored.make_bandits import ARMS, SHOP, visitors

HALFWAY_ROWS = 1500


def rewarded(bandit, count, seed):
    return list(map(inputs.with_reward, bandit.decide(visitors(count, seed))))


def make_neural():
    """Has an optimiser with slots, and a mixer of the user's own."""
    import gin
    from tf_agents.bandits.agents.neural_epsilon_greedy_agent import NeuralEpsilonGreedyAgent

    from tests.stored.own_parts import Tally

    importlib.import_module("mixture_agents.configurables")
    agent = functools.partial(NeuralEpsilonGreedyAgent, epsilon=0.1)
    neural = functools.partial(gin.get_configurable("with_reward_network"), agent=agent, layers=[4])
    bandit = Bandit(ARMS, seed=0, sub_agents=[neural, PooledLinearBanditAgent], mixture=Tally)
    make_bandits.teach_and_finish(bandit, "neural", 1100)


def make_exp3():
    """Has had a reward that was far beyond all others, and a new arm."""
    sub_agents = [PooledLinearBanditAgent, mixture_agents.ContextFreeBanditAgent]
    bandit = Bandit(
        ARMS[:3], seed=0, sub_agents=sub_agents, mixture=mixture_agents.Exp3MixtureAgent
    )
    rows = rewarded(bandit, 1100, 0)
    make_bandits.learn(bandit, "exp3", "own", rows)
    bandit.learn(rows[0] | {"decision_id": "wild", "reward": 1e6})
    make_bandits.learn(bandit, "exp3", "new", [rows[0] | {"decision_id": "new", "action": "fez"}])
    make_bandits.finish(bandit, "exp3")


def make_converted():
    """Had a few arms, until it was sent candidates."""
    bandit, rng = Bandit(SHOP["id"][:4], seed=0), random.Random(0)
    days = [inputs.contexts(1100, 0), make_bandits.shoppers(200, 1)]
    for day, rows in enumerate(days):
        shown = [row | {"position": 1} for row in bandit.decide(rows)]
        rows = [row | {"reward": make_bandits.clicked(row, rng)["reward"]} for row in shown]
        make_bandits.learn(bandit, "converted", day, [_without("position", row) for row in rows])
    make_bandits.finish(bandit, "converted")


def make_shop():
    """A catalogue with so few rows that its encodings are provisional."""
    bandit, rng = Bandit(SHOP, seed=0), random.Random(0)
    shown = bandit.decide(make_bandits.shoppers(50, 0), top_k=2)
    make_bandits.learn(bandit, "shop", 0, [make_bandits.clicked(row, rng) for row in shown])
    make_bandits.finish(bandit, "shop")


def make_one_by_one():
    """Has been taught single rows, with our ids and with the user's."""
    bandit = Bandit(ARMS, seed=0, sub_agents=[PooledLinearBanditAgent])
    make_bandits.learn(bandit, "one_by_one", "first", rewarded(bandit, 1100, 0))
    rows = rewarded(bandit, 6, 1)
    rows[3:] = [row | {"decision_id": f"order-{n}"} for n, row in enumerate(rows[3:])]
    for row in rows:
        bandit.learn(row)
    make_bandits.write("one_by_one.last.jsonl", rows)
    make_bandits.finish(bandit, "one_by_one")


def make_halfway():
    """Stopped in the middle of `halfway.jsonl`, whose rows have no ids."""
    rows = rewarded(Bandit(ARMS, seed=0), HALFWAY_ROWS, 0)
    make_bandits.write("halfway.jsonl", [_without("decision_id", row) for row in rows])
    log = "RunProblem.log = 'halfway.jsonl'"  # A flag would store its absolute path.
    mixture_agents.train("halfway", gin_file="mixture_from_logs.gin", gin_param=log, steps=600)
    make_bandits.note_decisions(mixture_agents.load("halfway"), "halfway")


def make():
    for each in (make_neural, make_exp3, make_converted, make_shop, make_one_by_one, make_halfway):
        each()
    shutil.rmtree("halfway/policy")
    make_bandits.drop_reports()


def _without(name, row):
    return {key: value for key, value in row.items() if key != name}
