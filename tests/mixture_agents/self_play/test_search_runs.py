"""self_play_search.gin, through the harness."""

import numpy as np
import pytest

import mixture_agents
from mixture_agents.self_play.level import Level
from mixture_agents.self_play.shipping import export_bot
from multi_component.harness.run_directory import RunDirectory
from tests.mixture_agents.self_play import tiny
from tests.multi_component import runtimes

pytestmark = pytest.mark.slow

QUICK = ["SelfPlaySettings.num_games = 64", "GumbelAlphaZeroAgent.interval = 256"]
QUICK += ["GumbelAlphaZeroAgent.batch_size = 64", "PolicyValuePolicy.hidden_sizes = (64,)"]
QUICK += ["SelfPlaySettings.swap_steps = 500", "SelfPlaySettings.save_steps = 2000"]
QUICK += ["component_optimizer.learning_rate = 0.005"]


def train(root, env, steps, *bindings):
    flags = {"gin_file": "self_play_search.gin", "gin_param": [*QUICK, *bindings]}
    return mixture_agents.train(root, env=env, steps=steps, resume=True, **flags)


def test_it_learns_and_is_rated_from_a_script_across_a_resume(tmp_path):
    script = f"{tiny.__name__}:any_legal"
    fixed = f"SelfPlaySettings.opponents = {{'{script}': 500, 'mcts:20': None}}"
    for steps in (4000, 8000):
        summary = train(tmp_path, "openspiel:tic_tac_toe", steps, fixed)
    assert summary["eval_score"] > 0.8  # Untrained, it is about 0.55.
    assert summary["elo"][script] == 500 < 600 < summary["elo"]["mcts:20"]
    assert summary["elo"]["player"] > 550


def test_it_learns_to_take_a_bet_in_a_copied_game(tmp_path):
    arguments = "SelfPlaySettings.game_arguments = {'name': 'good_bet'}"
    train(tmp_path, f"{tiny.NAME}:Tree", 1200, arguments)
    assert list(map(mixture_agents.load(tmp_path).act, range(3))) == [1, 0, 1]


def test_a_convolved_board_is_shipped(tmp_path):
    train(tmp_path, "openspiel:connect_four", 1, "SelfPlaySettings.eval_games = 2")
    for path in map((tmp_path / "bot").with_suffix, runtimes.SUFFIXES):
        export_bot(RunDirectory(tmp_path), Level(), None, path)
        expected, found = runtimes.answers(tmp_path / "policy", path)
        runtimes.assert_alike(expected, found)
        assert len(np.unique(found["action"])) > 1
