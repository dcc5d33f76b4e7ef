"""Recording games, and starting self-play from them or from a script."""

import io
import sys

import pandas as pd
import pyspiel
import pytest

import mixture_agents
from mixture_agents.self_play import terminal
from multi_component.harness import commands, config, metrics
from multi_component.harness.run_directory import RunDirectory

pytestmark = pytest.mark.slow
GAME, SCRIPT = "openspiel:tic_tac_toe", f"{__name__}:greedy"
QUICK = ["SelfPlaySettings.num_games = 64", "SelfPlaySettings.eval_games = 200"]
QUICK += ["ComponentPpoAgent.rollout_steps = 1024", "DemonstrationSettings.updates = 800"]
QUICK += ["DemonstrationSettings.critic_sizes = (32,)", "RunSettings.eval_every_steps = 2000"]


def greedy(state):
    """Wins at once if it can, and else takes the centre or the first free cell."""
    moves, own = state.legal_actions(), state.current_player()
    return max(moves, key=lambda move: (state.child(move).returns()[own], move == 4))


def train(root, demonstrations, steps, *bindings):
    flags = {"gin_file": "self_play.gin", "gin_param": [*QUICK, *bindings], "steps": steps}
    return mixture_agents.train(root, env=GAME, demonstrations=demonstrations, **flags)


@pytest.fixture(scope="module")
def taught(tmp_path_factory):
    run = RunDirectory(tmp_path_factory.mktemp("taught"))
    return run, train(run.root, SCRIPT, 6000)


def test_self_play_starts_as_strong_as_the_script_and_stays_so(taught):
    run, summary = taught
    scores = [row["eval_score"] for row in metrics.read_rows(run) if "eval_score" in row]
    assert summary["baseline_score"] > 0.8 and summary["updates"]["actor"] > 2
    assert len(scores) >= 4 and min(scores) > summary["baseline_score"] - 0.1
    assert "the rule: 0." in run.report.read_text("utf-8")


def test_a_persons_games_are_recorded_and_cloned(taught, tmp_path, monkeypatch, capsys):
    monkeypatch.setattr(sys, "stdin", io.StringIO("\n".join("7531086427")))  # Some are taken.
    terminal.play(taught[0], 0, 2, 0, record_path=(path := tmp_path / "mine.csv"))
    rows, shown = pd.read_csv(path), capsys.readouterr().out
    totals = rows.groupby("episode")["reward"].sum()
    assert len(totals) == shown.count("Your return is") == rows["terminated"].sum()
    assert rows["action"][0] == 7 and f"Your return is {totals[0]:g}." in shown
    cloning = "DemonstrationSettings.method = 'cloning'"
    assert train(tmp_path / "run", path, 0, cloning)["demonstrations"]["steps"] == len(rows)
    start = pyspiel.load_game("tic_tac_toe").new_initial_state()
    assert mixture_agents.load(tmp_path / "run").act(start) == 7


def test_a_scripts_recording_leaves_out_random_openings(tmp_path):
    flags = {"RunProblem.env": GAME, "RunProblem.opponent": SCRIPT}
    with config.isolated():
        scores = commands.evaluate_alone(
            "self_play.gin", [], flags, 20, player=SCRIPT, record_path=tmp_path / "script.csv"
        )
    rows = pd.read_csv(tmp_path / "script.csv")
    assert scores["random_opening_moves"] and rows["terminated"].sum() == 20
    assert rows["reward"].sum() / 20 == pytest.approx(scores["eval_return"])
    is_empty = rows.filter(like="legal_actions").filter(regex="^obs").all(axis=1)
    assert (rows["action"][is_empty] == 4).all()
