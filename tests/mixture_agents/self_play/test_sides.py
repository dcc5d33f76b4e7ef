"""Games of three sides, and games of partners, with real agents."""

import pytest

import mixture_agents.configurables  # noqa: F401
from multi_component.harness import config
from multi_component.harness.experiment import Setup
from multi_component.harness.settings import Problem, RunSettings
from tests.mixture_agents.self_play import fakes, tiny

SIGNAL = f"{tiny.NAME}:Signal"
QUICK = ["SelfPlaySettings.num_games = 64", "ComponentPpoAgent.rollout_steps = 512"]
QUICK += ["ComponentPpoAgent.minibatch_size = 64", "ComponentPolicy.hidden_sizes = (32,)"]
QUICK += ["SelfPlaySettings.save_steps = 2000", "SelfPlaySettings.swap_steps = 500"]
QUICK += ["component_optimizer.learning_rate = 0.005", "SelfPlaySettings.eval_games = 1000"]


def trained(env, arguments, steps):
    config.parse(["self_play.gin"], [*QUICK, f"SelfPlaySettings.game_arguments = {arguments}"], {})
    experiment = RunSettings().build_experiment(Setup(Problem(env=env), 0, steps))
    experiment.advance(steps)
    return experiment


@pytest.mark.slow
@pytest.mark.parametrize(
    "env, arguments, least",
    [(SIGNAL, {}, 0.8), ("openspiel:kuhn_poker", {"players": 3}, 0.55)],
)
def test_a_free_for_all_is_learnt(env, arguments, least, uncompiled):
    experiment = trained(env, arguments, 10_000)
    assert experiment.evaluate()["eval_score"] > least  # Random play scores 0.5.
    assert experiment.results()["elo"]["player"] > 1220


@pytest.mark.slow
@pytest.mark.parametrize(
    "env, arguments, least",
    [
        (SIGNAL, {"players": 2, "partners": True, "wide": ["agent_1"]}, 1),
        ("openspiel:tiny_hanabi", {}, 7.5),
    ],
)
def test_partners_learn_and_have_a_return_but_no_rating(env, arguments, least, uncompiled):
    experiment = trained(env, arguments, 10_000)
    scores = experiment.evaluate()
    assert scores["eval_return"] >= least > 1.8 * scores["random_return"]
    named = {*scores, *experiment.measure(), *experiment.results()}
    assert not named & {"eval_score", "train_score", "elo", "elo/player", "exploitability"}


def test_three_unlike_sides_take_turns_to_learn():
    names = [f"{name}?team={side}" for side, name in enumerate("abc")]
    script = [(name, {name: side}) for side, name in enumerate(names)]
    settings = {"game": {"players": names}, "team_change": 30, "save_steps": 10}
    experiment = fakes.started([script], 2, **settings)
    weights, scores = [], []
    for step in (30, 60, 90):
        experiment.advance(step)
        weights.append([float(own.agent.policy.weight) > 1 for own in experiment.learners])
        scores.append(experiment.measure()["train_score"])
    assert weights == [[True, False, False], [True, True, False], [True, True, True]]
    assert scores == [0, 0.5, 1]


def test_rivals_who_always_tie_are_told_of_cooperation(capsys):
    experiment = fakes.started([[("a", {}), ("b", {"a": 1, "b": 1})]], 1000)
    experiment.advance(8)
    experiment.results()
    assert "SelfPlaySettings.cooperative = True" in capsys.readouterr().out
