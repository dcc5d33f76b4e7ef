"""A new run that starts from the weights of another."""

import numpy as np
import pytest
import tensorflow as tf

import mixture_agents
from multi_component.errors import UserError

pytestmark = pytest.mark.slow
REMEDY = "needs the same method and networks as .*first. To use that run's settings, leave out"


def start(root, *bindings, **flags):
    """It ends before its first update, so its weights are those that it starts with."""
    given = ["EpisodicSettings.eval_episodes = 1", "EpisodicSettings.replay_steps = 64", *bindings]
    mixture_agents.train(root, gin_param=given, steps=1, **flags)
    return root


def weights(root):
    model = tf.saved_model.load(str(root / "policy"))
    return [own.numpy() for own in model.model_variables if own.shape.rank == 2]


@pytest.fixture
def first(tmp_path, uncompiled):
    network = "ComponentPolicy.hidden_sizes = (2, 2)"  # As wide as the output layer.
    return start(tmp_path / "first", network, gin_file="ppo.gin", env="CartPole-v1")


def test_with_no_gin_file_it_has_the_settings_and_the_weights_of_the_other_run(first, tmp_path):
    second = start(tmp_path / "second", init_from=first, seed=5)
    assert [own.shape for own in weights(second)] == [(4, 2), (2, 2), (2, 2)]
    np.testing.assert_equal(weights(second), weights(first))
    assert "RunSettings.seed = 5" in (second / "config.gin").read_text()

    for change in (
        "hidden_sizes = (8, 8)",
        "hidden_sizes = (2,)",
        "normalize_observations = False",
    ):
        with pytest.raises(UserError, match=REMEDY):
            start(tmp_path / "third", f"ComponentPolicy.{change}", init_from=first)
    assert not (tmp_path / "third" / "run.json").exists()


def test_a_bandit_that_is_given_nothing_to_learn_starts_as_a_copy(tmp_path):
    bandit = mixture_agents.Bandit(["hat", "cap"], seed=0)
    rows = {"age": [20, 60] * 20, "action": ["hat", "cap"] * 20, "reward": [0, 1] * 20}
    bandit.learn(rows | {"propensity": 0.5})
    bandit.save(tmp_path / "first", export=False)
    mixture_agents.train(tmp_path / "second", init_from=tmp_path / "first")
    assert mixture_agents.load(tmp_path / "second").scores({"age": 30}) == bandit.scores(
        {"age": 30}
    )


def test_another_method_is_refused_with_the_remedy(tmp_path, uncompiled):
    first = start(tmp_path / "first", gin_file="portfolio.gin", env="CartPole-v1")
    with pytest.raises(UserError, match=REMEDY):
        start(tmp_path / "second", gin_file="sac.gin", env="CartPole-v1", init_from=first)
