import numpy as np
import pytest
import tensorflow as tf
from tf_agents.specs import BoundedTensorSpec
from tf_agents.trajectories import time_step_spec

from mixture_agents.self_play.games.source import Game
from mixture_agents.self_play.search import gumbel
from mixture_agents.self_play.search.agent import lambda_returns
from mixture_agents.self_play.search.players import search_in
from mixture_agents.self_play.search.policy import PolicyValuePolicy
from multi_component.agents.transitions import Transitions
from tests.mixture_agents.self_play import scripted, tiny


def searched(name, arguments, moves=(), simulations=100, size=4, guide=None):
    games = Game(name, arguments).open(size, 0)
    games.reset()
    for move in moves:
        games.step((np.full((size, 2), move),))
    search = search_in(games, np.random.default_rng(0))
    return search.run(list(map(games.position, range(size))), guide and [guide], simulations)


def clueless(observation):
    size, actions = (
        (len(observation), 2) if np.ndim(observation) else (len(observation["observation"]), 9)
    )
    return np.full((size, actions), 1 / actions), np.zeros(size)


def test_an_unvisited_action_gets_the_mixed_value():
    logits, visits = np.log([[0.5, 0.25, 0.25]]), np.array([[2, 1, 0]])
    values = gumbel.completed_values(logits, visits, np.array([[2.0, -1, 0]]), np.array([0.6]))
    assert values[0] == pytest.approx([1, -1, (0.6 + 3 * (1 / 3)) / 4])


def test_sequential_halving_gives_each_round_an_equal_budget():
    assert gumbel.halving_schedule(16)[4].tolist() == [0] * 4 + [1] * 4 + [2, 2, 3, 3, 4, 4, 5, 5]
    assert gumbel.halving_schedule(3)[1].tolist() == [0, 1, 2]


def test_a_values_target_follows_later_searches_up_to_a_random_move():
    ones, info = tf.ones([2, 2]), {"is_random": tf.constant([[False, False], [False, True]])}
    steps = Transitions(None, None, info, ones * [0, 1], ones * [1, 0], ones)
    returns = lambda_returns(steps, tf.constant([[0.2, 0.4, 9]] * 2), 0.5)
    np.testing.assert_allclose(returns, [[0.45, 0.7], [0.3, 0.4]], rtol=1e-6)


@pytest.mark.parametrize("guide", [None, clueless])
@pytest.mark.parametrize(
    "name, value", [("twice", 1), ("bad_bet", 0), ("good_bet", 1), ("three", 2)]
)
def test_second_moves_chance_and_third_players(name, value, guide):
    found = searched(f"{tiny.NAME}:Tree", {"name": name}, guide=guide)
    assert found.action.tolist() == [1] * 4
    assert found.value == pytest.approx([value] * 4, abs=0.3)


@pytest.mark.parametrize("name", ["openspiel:tic_tac_toe", "pettingzoo:tictactoe_v3"])
def test_it_blocks_a_line_and_never_thinks_of_a_taken_cell(name):
    found = searched(name, {}, [0, 4, 1], simulations=200, size=1, guide=clueless)
    assert found.action.tolist() == [2]
    assert found.policy[0, 2] > 0.9
    assert not found.policy[0, [0, 1, 4]].any()


def test_openspiels_dice_are_weighed():
    found = searched("openspiel:pig", {"winscore": 2, "horizon": 4}, simulations=400)
    assert found.action.tolist() == [0] * 4  # It rolls, which wins five times in six.
    assert found.value == pytest.approx([0.7] * 4, abs=0.2)


@pytest.mark.parametrize(
    "name, arguments, message",
    [
        ("openspiel:kuhn_poker", {}, "would cheat"),
        ("pettingzoo:rps_v2:env", {}, "would cheat"),
        (f"{tiny.NAME}:Tree", {"name": "twice", "has_secret": True}, "would cheat"),
        (f"{tiny.NAME}:Tree", {"name": "twice", "has_lock": True}, "cannot be copied"),
        (scripted.NAME, {"scripts": [[("a", {})]]}, "needs a Discrete action"),
    ],
)
def test_what_cannot_be_searched_fairly_is_refused(name, arguments, message):
    with pytest.raises(ValueError, match=message):
        searched(name, arguments)


def test_both_libraries_boards_are_convolved_alike_and_small_ones_are_not():
    def policy(shape, stated=None):
        specs = time_step_spec(tf.TensorSpec(shape)), BoundedTensorSpec([], tf.int64, 0, 6)
        return PolicyValuePolicy(*specs, stated)

    last, first = policy([6, 7, 3]), policy([126], (3, 6, 7))
    for own, other in zip(first.variables(), last.variables(), strict=True):
        own.assign(other)
    board = np.random.default_rng(0).random((6, 7, 3), np.float32)
    features = last._convolved(board.reshape(1, -1), *last._board)
    flat = board.transpose(2, 0, 1).reshape(1, -1)
    np.testing.assert_allclose(first._convolved(flat, *first._board), features, atol=1e-5)
    assert not policy([3, 3, 2])._convolutions
