import pickle
import subprocess
import sys

import numpy as np
import pyspiel
import pytest
from gymnasium import spaces

from mixture_agents.self_play.games import batch, cards, teams
from mixture_agents.self_play.games.batch import no_actions
from mixture_agents.self_play.games.source import Game
from tests.mixture_agents.self_play import scripted

SKIRMISH = f"{scripted.NAME}:Skirmish"
SMALL, LARGE = ((spaces.Discrete(n), spaces.Discrete(2)) for n in (2, 3))


def score_of(time_step):
    return batch.scores(time_step.standing, np.zeros(len(time_step.over), int))


def random_time_steps(games, count):
    generator, time_step = np.random.default_rng(0), games.reset()
    for _ in range(count):
        yield time_step
        mask = time_step.observation[0].get(
            "legal_actions", time_step.observation[0].get("action_mask")
        )
        time_step = games.step((np.argmax(mask * generator.uniform(1, 2, mask.shape), -1),))


@pytest.mark.parametrize(
    "name",
    [
        "openspiel:leduc_poker",
        "openspiel:pig(winscore=10)",
        "openspiel:goofspiel(num_cards=3)",
        "openspiel:phantom_ttt",
        "pettingzoo:tictactoe_v3",
        "pettingzoo:classic/tictactoe-v3",
    ],
)
def test_games_end_with_a_result_and_then_start_again(name):
    games, was_over, scores = Game(name).open(4, 0), np.ones(4, bool), []
    for time_step in random_time_steps(games, 60):
        assert (time_step.started == was_over).all()
        assert (time_step.over == ~time_step.to_move.any(1)).all()
        assert time_step.terminated[time_step.over].all()
        returns = time_step.returns[time_step.over]
        assert not returns.sum(1).any()
        assert (score_of(time_step)[time_step.over] == 0.5 + np.sign(returns[:, 0]) / 2).all()
        was_over, scores = time_step.over, [*scores, *score_of(time_step)[time_step.over]]
    assert {0, 1} <= set(scores)


def test_chance_is_fair_and_follows_the_seed_and_players_see_their_seat():
    def deals(seed):
        return Game("openspiel:kuhn_poker").open(3000, seed).reset().observation[0]["observation"]

    seen = deals(1)
    assert seen[:, 0, 2:5].mean(0) == pytest.approx([1 / 3] * 3, abs=0.03)
    assert (seen[:, 0, -2:] == [1, 0]).all()
    assert (seen == deals(1)).all()
    assert (seen != deals(2)).any()


def test_the_second_seat_sees_the_colours_swapped():
    games = Game("openspiel:tic_tac_toe").open(1, 0)
    games.reset()
    after = [games.step((np.full((1, 2), cell),)).observation[0]["observation"] for cell in (4, 0)]
    second, first = after[0][0, 1], after[1][0, 0]
    assert second[:27].reshape(3, 9)[1:].nonzero() == ([0], [4])  # Plane 1 is the opponent's.
    assert [plane.argmax() for plane in first[:27].reshape(3, 9)[1:]] == [0, 4]
    assert (second[27:].tolist(), first[27:].tolist()) == ([0, 1], [1, 0])


def test_an_illegal_move_is_refused():
    games = Game("openspiel:tic_tac_toe").open(1, 0)
    games.reset()
    assert games.step(no_actions(games.roster, 1)).observation[0]["legal_actions"][0, 1, 0] == 0
    with pytest.raises(ValueError, match="illegal move"):
        games.step(no_actions(games.roster, 1))


def test_a_parallel_game_with_teams_masks_and_a_player_who_falls():
    games = Game(SKIRMISH).open(1, 0)
    assert games.roster.sides == (0, 0, 1, 1)
    assert games.reset().observation[0]["legal_actions"][0, 0].tolist() == [1, 1, 1, 1, 0]
    time_steps = [games.step((np.ones((1, 4, 2), int),)) for _ in range(3)]
    assert time_steps[0].terminated.tolist() == [[False, True, False, False]]
    assert time_steps[1].to_move.tolist() == [[True, False, True, True]]
    assert [bool(time_step.over[0]) for time_step in time_steps] == [False, False, True]
    assert (time_steps[2].returns.tolist(), score_of(time_steps[2]).tolist()) == ([[4, 6]], [0])


@pytest.mark.parametrize("winner, score", [("b", 0), (None, 0.5)])
def test_a_stated_winner_overrules_the_returns(winner, score):
    games = Game(scripted.NAME, {"scripts": [[("a", {"a": 5})]], "info": {"winner": winner}})
    games = games.open(1, 0)
    games.reset()
    assert score_of(games.step(no_actions(games.roster, 1))).tolist() == [score]


@pytest.mark.parametrize(
    "name, arguments, message",
    [
        (None, {}, "needs a game"),
        ("CartPole-v1", {}, "needs a game"),
        ("openspiel:tictactoe", {}, r"cannot load 'tictactoe': Unknown game[^\n]*$"),
        ("openspiel:connect_four(colour=1)", {}, "colour"),
        ("openspiel:connect_four(", {}, "cannot load"),
        ("openspiel:catch", {}, "one player"),
        ("pettingzoo:classic/tictactoe-v99", {}, "registry has no"),
        ("openspiel:matrix_pd", {}, "general-sum"),
        ("openspiel:mfg_garnet", {}, "mean-field"),
        ("openspiel:liars_dice_ir", {}, "no tensor"),
        ("pettingzoo:no_such_game", {}, "No module no_such_game"),
        ("pettingzoo:json", {}, "has no env or parallel_env"),
        ("pettingzoo:json:JSONEncoder", {}, "not a PettingZoo"),
        (SKIRMISH, {"seen": print}, "must be plain values"),
        (SKIRMISH, {"size": 3}, "TypeError.*size"),
        (SKIRMISH, {"seen": [1, 2]}, r"shape \(2,\), where its space has \(1,\)"),
        (SKIRMISH, {"seen": [np.nan]}, "observation that is not finite"),
        (SKIRMISH, {"reward": np.inf}, "reward that is not finite"),
        (f"{scripted.NAME}:Undying", {"scripts": [[("a", {})]]}, "_was_dead_step"),
    ],
)
def test_what_cannot_be_learnt_is_refused_with_the_reason(name, arguments, message, capfd):
    with pytest.raises(ValueError, match=message):
        games = Game(name, arguments).open(1, 0)
        games.reset()
        games.step(no_actions(games.roster, 1))
    assert not capfd.readouterr().err


def test_a_missing_library_names_the_extra(monkeypatch):
    monkeypatch.setitem(sys.modules, "pyspiel", None)
    with pytest.raises(ValueError, match=r"pip install .*\[games\]"):
        Game("openspiel:kuhn_poker").open(1, 0)


@pytest.mark.parametrize("title", ["own_game", "own_game.py", "own_game:Own"])
def test_a_users_file_is_found_in_the_runs_folder(title, tmp_path, monkeypatch):
    monkeypatch.setattr(sys, "path", list(sys.path))
    text = f"from {scripted.__name__} import Skirmish\nclass Own(Skirmish): pass"
    (tmp_path / "own_game.py").write_text(text)
    (tmp_path / "own_broken.py").write_text("import no_such_library")
    assert Game(f"pettingzoo:{title}", folder=str(tmp_path)).open(2, 0).reset().to_move.all()
    del sys.modules["own_game"]
    with pytest.raises(
        ValueError, match=r"failed with ModuleNotFoundError.*no_such_library.*\.py, line 1"
    ):
        Game("pettingzoo:own_broken", folder=str(tmp_path)).open(1, 0)


def test_a_game_pickles_and_opens_without_tensorflow():
    game = Game("openspiel:kuhn_poker")
    assert pickle.loads(pickle.dumps(game)) == game
    code = f"import sys; from {Game.__module__} import Game; {game!r}.open(2, 0).reset();"
    code += "Game('pettingzoo:rps_v2').open(2, 0).reset(); sys.exit('tensorflow' in sys.modules)"
    subprocess.run([sys.executable, "-c", code], check=True)


@pytest.mark.parametrize(
    "players, stated, ids, sides",
    [
        ({"x": SMALL, "o": SMALL}, None, "player?team=0 player?team=1", (0, 1)),
        (
            dict.fromkeys(["p0", "p1", "p2"], SMALL),
            None,
            "player?team=0 player?team=1 player?team=2",
            (0, 1, 2),
        ),
        ({"a": SMALL, "b": SMALL}, dict.fromkeys("ab", "p?team=0"), "p?team=0 p?team=0", (0, 1)),
        ({"p_0": SMALL, "p_1": LARGE}, None, "p_0?team=0 p_1?team=1", (0, 1)),
        (
            {"fox_0": LARGE, "hen_0": SMALL, "hen_1": SMALL},
            None,
            "fox?team=0 hen?team=1",
            (0, 1, 1),
        ),
        (
            {"k?team=7?agent_id=0": SMALL, "s?team=3?agent_id=1": SMALL},
            None,
            "s?team=3 k?team=7",
            (1, 0),
        ),
        (
            {"n": SMALL, "e": SMALL, "s": SMALL},
            {"n": "p?team=0", "e": "p?team=1", "s": "p?team=0"},
            "p?team=0 p?team=1",
            (0, 1, 0),
        ),
    ],
)
def test_teams_are_read_from_names(players, stated, ids, sides):
    roster = teams.arrange(players, stated)
    assert (" ".join(roster.teams), roster.sides) == (ids, sides)
    assert len(roster.behaviours) == len({name.partition("?")[0] for name in roster.teams})


@pytest.mark.parametrize(
    "players, stated, message",
    [
        ({"a_0": SMALL, "a_1": LARGE, "b_0": SMALL}, None, "a_0 and a_1 are on one team"),
        ({"p?team=0": SMALL, "p?team=1": LARGE}, None, "spaces differ"),
        ({"a": SMALL, "b": SMALL}, {"a": "p?team=0"}, "exactly the players"),
        ({"a": SMALL, "b": SMALL}, {"a": "p?team=0", "b": "blue"}, "not a behaviour id"),
    ],
)
def test_teams_that_make_no_sense_are_refused(players, stated, message):
    with pytest.raises(ValueError, match=message):
        teams.arrange(players, stated)


def test_among_many_sides_a_score_is_the_share_of_rivals_beaten():
    standing = np.array([[5, 1, 1, 0]] * 4)
    assert batch.scores(standing, np.arange(4)) == pytest.approx([1, 0.5, 0.5, 0])


@pytest.mark.parametrize(
    "name, history, lines",
    [
        ("kuhn_poker", [2, 0, 0], "You hold the Jack.|player_0: Pass."),
        ("kuhn_poker", [2, 0, 1, 0], "You hold the Jack.|player_0: Bet.|You: Pass."),
        (
            "kuhn_poker",
            [2, 0, 0, 0],
            "You hold the Jack.|player_0: Pass.|You: Pass.|player_0 shows the King.",
        ),
        (
            "leduc_poker",
            [0, 3, 2, 1, 4],
            "You hold the Queen of hearts.|player_0: Raise.|You: Call.|"
            "The board is the King of spades.",
        ),
    ],
)
def test_poker_is_shown_in_words_and_a_rivals_card_only_at_a_showdown(name, history, lines):
    game = pyspiel.load_game(name)
    state = game.new_initial_state()
    for action in history:
        state.apply_action(action)
    assert cards.describe(game, state, 1).split("\n") == lines.split("|")


@pytest.mark.parametrize(
    "space, seen, message",
    [
        (
            spaces.Box(0, 3, (1,), np.int8),
            [0.5],
            "'s observation.* int8.*: got the float32 value 0.5",
        ),
        (spaces.MultiDiscrete([3]), [3], "must be from 0 to 2, as its space says; got 3"),
    ],
)
def test_an_observation_that_does_not_fit_its_space_is_refused(space, seen, message, mocker):
    mocker.patch.object(scripted.Skirmish, "observation_space", return_value=space)
    with pytest.raises(ValueError, match=message):
        Game(SKIRMISH, {"seen": seen}).open(1, 0).reset()
