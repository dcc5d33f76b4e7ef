"""The shipped gin files and real agents, through the harness."""

import io
import itertools
import json
import shutil
import sys
from pathlib import Path

import gin
import numpy as np
import pyspiel
import pytest
import tensorflow as tf
from open_spiel.python.algorithms import exploitability

import mixture_agents.configurables
from mixture_agents.self_play import terminal
from mixture_agents.self_play.bots import players
from mixture_agents.self_play.bots.bot import load_bots
from mixture_agents.self_play.bots.exploitability import BotPolicy
from mixture_agents.self_play.bots.matches import alternating, play
from mixture_agents.self_play.level import Level
from mixture_agents.self_play.metadata import SelfPlayMetadata
from mixture_agents.self_play.openspiel_policy import load_openspiel_policy
from mixture_agents.self_play.shipping import export_bot
from multi_component.harness import commands
from multi_component.harness.run_directory import RunDirectory
from tests import browser
from tests.mixture_agents.self_play import scripted
from tests.multi_component import runtimes
from tests.ray.sessions import finished

pytestmark = pytest.mark.slow

SKIRMISH = f"{scripted.NAME}:Skirmish"
TINY = ["SelfPlaySettings.num_games = 8", "SelfPlaySettings.eval_games = 20"]
TINY += ["SelfPlaySettings.replay_steps = 500"]
SMALL_BOARD = "openspiel:mnk(m=3,n=2,k=3)"
UNIFORM = np.random.default_rng(0).random(64, np.float32)
EXAMPLE = Path(__file__).parents[3] / "examples" / "browser"
CLICKS = """<script type="module">
const find = (selector) => document.querySelector(selector), games = [];
async function rest() {
  while (/^Loading|thinks/.test(find("#status").textContent)) await new Promise(setTimeout);
}
for (const seat of ["#first", "#second"]) {
  await rest();
  for (let next = find(seat); next; next = find("#board :enabled")) await rest(next.click());
  const marks = [...find("#board").children].map((cell) => cell.textContent || ".");
  games.push([marks.join(""), find("#status").textContent]);
}
fetch("/", {method: "POST", body: JSON.stringify(games)});
</script>"""


def train(root, name, env, steps, *bindings, resume=False):
    gin.clear_config()
    run = RunDirectory(root)
    with run.held(reuse=resume):
        flags = {"RunProblem.env": env, "RunSettings.steps": steps}
        commands.train(run, [name], bindings, flags, resume=resume)
    return run


def evaluate(run, opponent=None, episodes=100, **options):
    gin.clear_config()
    flags = {"RunProblem.opponent": opponent and str(opponent)}
    return commands.evaluate(run, [], flags, episodes, **options)


def summary_of(run):
    return json.loads(run.summary.read_text())


@pytest.fixture(autouse=True)
def _only_poker_is_solved(mocker):
    """Tic-tac-toe's whole tree takes seconds."""
    mocker.patch("mixture_agents.self_play.bots.evaluation._SMALL", 1000)


@pytest.fixture(scope="module")
def poker(tmp_path_factory):
    return train(tmp_path_factory.mktemp("poker"), "self_play.gin", "openspiel:kuhn_poker", 150_000)


@pytest.fixture(scope="module")
def board(tmp_path_factory):
    root, often = tmp_path_factory.mktemp("board"), "SelfPlaySettings.save_steps = 20_000"
    return train(root, "self_play.gin", "openspiel:tic_tac_toe", 80_000, often)


def test_poker_is_learnt_as_openspiel_measures_it(poker):
    policy = load_openspiel_policy(poker.root)
    measured = exploitability.exploitability(pyspiel.load_game("kuhn_poker"), policy)
    assert measured < 0.2  # Uniform play gives 0.458.
    assert summary_of(poker)["exploitability"] == pytest.approx(measured, abs=1e-5)
    scores = evaluate(poker, episodes=200)
    assert scores["exploitability"] == pytest.approx(measured, abs=1e-5)
    assert scores["score"] == summary_of(poker)["eval_score"]
    assert scores["wins"] + scores["losses"] == 200
    assert scores["score_interval"][0] < scores["score"] < scores["score_interval"][1]


def test_each_copy_of_a_sampling_export_draws_afresh_from_its_probabilities(poker):
    inputs = {"observation": tf.zeros([2000, 13]), "legal_actions": tf.ones([2000, 2], tf.int8)}
    models = [tf.saved_model.load(str(poker.policy)) for _ in "12"]
    first, second = (model.signatures["serving_default"](**inputs) for model in models)
    assert np.mean(first["action"]) == pytest.approx(float(first["probabilities"][0, 1]), abs=0.07)
    assert np.any(first["action"] != second["action"])


def test_a_board_game_is_learnt_rated_and_reported(board):
    summary = summary_of(board)
    assert summary["eval_score"] > 0.8  # Untrained, it is about 0.55.
    assert summary["elo"]["player"] > 1300
    assert summary["updates"]["snapshot"] == 5
    page = board.report.read_text()
    assert "<figcaption>Rating (Elo)" in page
    assert "<figcaption>Score of player (rows)" in page


def test_opponents(board, poker, tmp_path):
    weak, strong = (evaluate(board, f"mcts:{n}", 40)["score"] for n in (2, 300))
    assert strong <= 0.5 < weak
    mirror = evaluate(board, shutil.copytree(board.root, tmp_path / "copy"))
    assert mirror["random_opening_moves"] == 2
    assert mirror["score_interval"][0] < 0.5 < mirror["score_interval"][1]
    for run, opponent, message in [
        (board, poker.root, "learnt openspiel:kuhn_poker"),
        (board, "mcts:many", "mcts:N takes"),
        (board, "minimax", "none of them"),
        (poker, "mcts", "would cheat"),
    ]:
        with pytest.raises(ValueError, match=message):
            evaluate(run, opponent)


def test_search_makes_an_untrained_snapshot_and_a_ppo_bot_stronger(board):
    alone, searching = (evaluate(board, level=Level(0, simulations=n)) for n in (0, 50))
    assert alone["score"] < 0.8 < 0.88 < searching["score"]
    policy = load_openspiel_policy(board.root, simulations=100)
    state = policy.game.new_initial_state().child(0).child(4).child(8).child(2)
    assert policy.action_probabilities(state) == {1: 0, 3: 0, 5: 0, 6: 1, 7: 0}


def test_levels_are_few_and_differ(board):
    rows = evaluate(board, episodes=200, lists_levels=True)["levels"]
    assert [rows[0]["level"], rows[-1]["level"]] == ["random", "default"]
    assert 3 <= len(rows) <= 6
    for weaker, stronger in itertools.pairwise(rows):
        assert weaker["elo"] < weaker["elo_interval"][1] <= stronger["elo_interval"][0]
    with pytest.raises(ValueError, match=r"No snapshot 7: the run has 0, 2\d+, 4"):
        evaluate(board, level=Level(7))


def test_an_exploiter_finds_most_of_the_exact_figure(poker, uncompiled):
    found = evaluate(poker, "exploiter:50000", level=Level(0))
    assert 0.8 * found["exploitability"] < found["exploiter_gain"] < found["exploitability"] + 1e-6


def test_a_setting_that_evaluation_would_ignore_is_refused(poker):
    with pytest.raises(ValueError, match="greedy would have no effect"):
        commands.evaluate(poker, ["SelfPlaySettings.greedy = True"], {}, 10)


def drawn(probabilities):
    return np.int64(probabilities[:, 0] <= UNIFORM)  # Kuhn poker has two moves.


@pytest.mark.parametrize("suffix", runtimes.SUFFIXES)
def test_a_sampling_bot_is_shipped_with_its_probabilities(poker, suffix, tmp_path):
    path = tmp_path / f"bot{suffix}"
    export_bot(poker, Level(), None, path)
    expected, found = runtimes.answers(poker.policy, path, random=UNIFORM)
    runtimes.assert_alike(expected | {"action": drawn(expected["probabilities"])}, found)


def test_the_command_ships_a_temperature(poker, tmp_path):
    words = [f"--root_dir={poker.root}", "--output=warm.onnx", "--temperature=2"]
    status, shown = finished(tmp_path, sys.executable, "-m", "mixture_agents.bin.export", *words)
    assert (status, json.loads(shown)["outputs"]) == (0, ["action", "probabilities"])
    expected, found = runtimes.answers(poker.policy, tmp_path / "warm.onnx", random=UNIFORM)
    roots = np.sqrt(expected["probabilities"])
    np.testing.assert_allclose(found["probabilities"], roots / roots.sum(1)[:, None], atol=1e-4)
    assert found["action"].tolist() == drawn(found["probabilities"]).tolist()


@browser.needs_browser
@pytest.mark.skipif(not (EXAMPLE / "node_modules").exists(), reason="Needs npm install.")
@pytest.mark.parametrize("temperature", [None, 1000])
def test_the_example_page_plays_as_the_export_does(board, temperature, tmp_path):
    """With a random number of almost 1, a bot that plays at random takes the last legal move."""
    for path in [*EXAMPLE.glob("*.js"), EXAMPLE / "node_modules"]:
        (tmp_path / path.name).symlink_to(path)
    page = (EXAMPLE / "index.html").read_text("utf-8")
    (tmp_path / "index.html").write_text(
        f"{page}<script>Math.random = () => 0.999</script>{CLICKS}"
    )
    export_bot(board, Level(temperature=temperature), None, tmp_path / "bot.onnx")
    bot, expected = mixture_agents.load(board.root), []
    for seat in (0, 1):
        state = pyspiel.load_game("tic_tac_toe").new_initial_state()
        while not state.is_terminal():
            legal = state.legal_actions()
            own = legal[-1] if temperature else bot.act(state)
            state.apply_action(legal[0] if state.current_player() == seat else own)
        result = ["A draw.", "You win.", "The bot wins."][int(state.returns()[seat])]
        expected.append([str(state).replace("\n", "").upper(), result])
    assert browser.posted_by(tmp_path / "index.html") == expected


def test_a_person_plays_by_number_or_name_and_is_asked_again(board, monkeypatch, capsys):
    typed = ["banana", " X(1,1) ", "4"]
    monkeypatch.setattr(sys, "stdin", io.StringIO("\n".join(typed)))
    terminal.play(board, side=0, count=1, seed=0)  # The input ends first.
    shown = capsys.readouterr().out
    assert "'banana' is not a legal move" in shown
    assert "'4' is not a legal move" in shown
    assert "The bot plays o(" in shown
    assert "Your return" not in shown


def test_the_command_plays_poker_and_shows_only_ones_own_card(poker, tmp_path):
    (tmp_path / "keys").write_text("pass\n" * 4)
    script = 'exec "$0" -m mixture_agents.bin.play --games=2 --seed=1 --root_dir="$1" < keys'
    status, shown = finished(tmp_path, "sh", "-c", script, sys.executable, poker.root)
    assert status == 0, shown
    assert shown.count("Your return is") == 2
    assert shown.splitlines()[:4:3] == ["You are player_0. Type q to quit.", "Moves: 0 Pass, 1 Bet"]
    assert shown.splitlines()[2] in [f"You hold the {card}." for card in ("Jack", "Queen", "King")]


def test_a_bot_is_evaluated_under_other_rules_that_it_can_play(poker):
    gin.clear_config()
    reversed_payoffs = {"RunProblem.env": "openspiel:misere(game=kuhn_poker())"}
    assert commands.evaluate(poker, [], reversed_payoffs, 10)["exploitability"] > 0.3


def test_a_resume_in_another_game_is_refused(board):
    with pytest.raises(ValueError, match="ratings are of openspiel:tic_tac_toe"):
        train(board.root, "self_play.gin", "openspiel:connect_four", 10**6, resume=True)
    with pytest.raises(ValueError, match=r'To go on in .* {"k": 2}, start a new run'):
        other = "SelfPlaySettings.game_arguments = {'k': 2}"
        train(board.root, "self_play.gin", None, 10**6, other, resume=True)


@pytest.mark.parametrize(
    "agent, env, bindings",
    [
        ("stock_dqn_agent", "openspiel:kuhn_poker", ["stock_dqn_agent.warmup_steps = 50"]),
        ("stock_ppo_agent", SMALL_BOARD, ["stock_ppo_agent.rollout_steps = 60"]),
        (
            "stock_sac_agent",
            SKIRMISH,
            [
                "SelfPlaySettings.game_arguments = {'continuous': True}",
                "stock_sac_agent.warmup_steps = 50",
                "stock_sac_agent.interval = 16",
            ],
        ),
    ],
)
def test_stock_agents_train_and_export(tmp_path, agent, env, bindings):
    bindings = [*TINY, *bindings, f"SelfPlaySettings.agent = @{agent}", "PPOAgent.num_epochs = 1"]
    run = train(tmp_path, "self_play.gin", env, 300, *bindings)
    assert summary_of(run)["updates"]["agent"] >= 2
    assert evaluate(run, episodes=20)["episodes"] == 20


def test_our_sac_learns_a_parallel_team_game_and_a_person_can_play_it(
    tmp_path, monkeypatch, capsys
):
    bindings = [*TINY, "SelfPlaySettings.agent = @ComponentSacAgent"]
    bindings += ["ComponentSacAgent.warmup_steps = 100", "ComponentSacAgent.batch_size = 32"]
    bindings += ["ComponentPolicy.hidden_sizes = (16,)", "component_optimizer.learning_rate = 0.01"]
    bindings += ["SelfPlaySettings.greedy = True"]
    run = train(tmp_path, "self_play.gin", SKIRMISH, 1000, *bindings)
    assert summary_of(run)["eval_return"] == 5  # The most: 4 as red and 6 as blue.
    monkeypatch.setattr(sys, "stdin", io.StringIO("1 2\n1\n" + "1, 1\n" * 6))
    terminal.play(run, side=1, count=1, seed=0)
    shown = capsys.readouterr().out
    assert shown.count("is not a legal move") == 2
    assert "You win. Your return is 6." in shown


def test_a_recurrent_bot_moves_alike_in_a_match_and_in_openspiel(tmp_path):
    bindings = [*TINY, "ComponentPolicy.memory_size = 8", "ComponentPpoAgent.rollout_steps = 64"]
    bindings += ["ComponentPpoAgent.sequence_length = 2", "ComponentPpoAgent.minibatch_size = 16"]
    run = train(tmp_path, "self_play.gin", SMALL_BOARD, 300, *bindings)
    assert summary_of(run)["updates"]["actor"] >= 2
    games, generator = SelfPlayMetadata.of_run(run).game.open(3, 0), np.random.default_rng(0)
    loaded = load_bots(run.policy, games.roster)
    bot, policy = players.bot_player(loaded, games, generator), BotPolicy(games, loaded)

    def checked(request):
        actions = bot(request)
        for game, action in zip(request.games, actions, strict=True):
            assert policy.action_probabilities(games.states[game])[action] == 1
        return actions

    exported = mixture_agents.load(run.root)
    for _ in range(2):
        exported.reset()
        state = games.game.new_initial_state()
        while not state.is_terminal():
            action = state.legal_actions()[0] if state.current_player() else exported.act(state)
            assert state.current_player() or policy.action_probabilities(state)[action] == 1
            state.apply_action(action)
    for path in map((tmp_path / "bot").with_suffix, runtimes.SUFFIXES):
        export_bot(run, Level(), None, path)
        runtimes.assert_alike(*runtimes.answers(run.policy, path))
    assert len(play(games, checked, players.random_player(games, generator), alternating(20))) == 20
