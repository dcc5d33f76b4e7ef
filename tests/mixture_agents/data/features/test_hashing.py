"""What is too rare or too much for the dense models is still learnt."""

import numpy as np

from mixture_agents import Bandit
from mixture_agents.bandits.bandit import learner_of


def teach(bandit, contexts, best):
    action = np.random.default_rng(1).integers(2, size=len(best))
    bandit.learn(contexts | {"action": action, "reward": 1 * (action == best), "propensity": 0.5})


def accuracy(bandit, contexts, best):
    return np.mean(np.array(bandit.decide(contexts, greedy=True)["action"]) == best)


def test_most_of_1500_users_get_their_favourite():
    favourite, users = np.random.default_rng(0).integers(2, size=1500), np.tile(np.arange(1500), 4)
    bandit, names = Bandit([0, 1], seed=0), np.array([f"user {n}" for n in range(1500)], object)
    teach(bandit, {"user": names[users]}, favourite[users])
    assert accuracy(bandit, {"user": names}, favourite) > 0.95


def test_a_wide_table_is_learnt_and_so_is_a_column_that_comes_after_it():
    random, bandit = np.random.default_rng(0), Bandit([0, 1], seed=0)
    words = {f"w{n}": 1 * (random.random(1200) < 0.01) for n in range(600)}
    words["w599"] = 1 * (random.random(1200) < 0.25)
    teach(bandit, words, words["w599"])
    assert learner_of(bandit).features.encoding.width == 1
    assert accuracy(bandit, words, words["w599"]) > 0.95
    later = words | {"plan": random.choice(["free", "paid"], 1200)}
    teach(bandit, later, best := words["w599"] | (later["plan"] == "paid"))
    assert accuracy(bandit, later, best) > 0.9
