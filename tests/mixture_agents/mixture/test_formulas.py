"""The mixture's formulas by hand, in each array namespace."""

import numpy as np
import pytest

from mixture_agents.mixture import arrays, duels, mixers, prediction_errors, routing
from mixture_agents.mixture.tf import arrays as tf_arrays


@pytest.fixture(params=[arrays, tf_arrays], ids=["numpy", "tensorflow"])
def xp(request):
    return request.param


@pytest.fixture
def f64(xp):
    return lambda values: xp.asarray(np.array(values, np.float64))


def listed(values):
    return np.asarray(values).tolist()


def test_the_namespaces_have_the_same_names():
    def names(module):
        return {name for name in vars(module) if name[0].islower()} - {"np", "tf", "math"}

    assert names(arrays) == names(tf_arrays)


def test_a_duel_keeps_only_the_rows_where_the_two_disagree(xp, f64):
    proposed = f64([[1, 1], [1, 0], [0, 1]])
    sums = duels.moments(xp, f64([9, 2, 3]), proposed * f64([[1], [0.5], [1]]), proposed)
    assert listed(sums) == [[[0] * 4, [0.5, 0.25, 1, 2]], [[1, 1, 3, 9], [0] * 4]]


def test_win_probabilities(xp, f64):
    # Means 0.6 and 0.4 on 50 rows each, pooled variance 0.25: z = 0.2 / 0.1 = 2.
    sums = [[[0] * 4, [50, 50, 30, 30]], [[50, 50, 20, 20], [0] * 4]]
    probabilities = duels.win_probabilities(xp, f64([sums] * len(duels.MEMORIES)))
    np.testing.assert_allclose(probabilities, [0.97725, 0.02275], atol=1e-5)


def test_prediction_errors(xp, f64):
    # The baselines are 2 and 10, and the advantages 1 and 0. The second row has no weight.
    rows = f64([[2, 10]] * 2), f64([[1, 0]] * 2), f64([11, 0]), f64([2, 0])
    errors = prediction_errors.squared_errors(xp, *rows)
    assert listed(errors) == [[[128, 144.5, 98], [0, 0.5, 2]], [[162] * 3, [2] * 3]]


def test_log_weights(xp, f64):
    before, errors = f64([[0, -1], [-1, -9]]), f64([[0, -8], [0, 8]])
    assert listed(prediction_errors.updated(xp, before, errors, f64(2))) == [[-2, 0], [-3, -10]]


def test_rests(xp, f64):
    before, usage = f64([0, 0, 2800, 2000]), f64([0.01, 0.5, 0, 0])
    assert listed(mixers.rest_until(xp, before, f64(3000), usage)) == [6000, 0, 2800, 6000]
    assert listed(mixers.rest_until(xp, before, f64(2000), usage)) == [0, 0, 2800, 2000]


@pytest.mark.parametrize(
    ("floor", "expected"),
    [
        (0, [{(0, 0.25), (1, 0.75)}, {(2, 1)}]),
        (0.5, [{(0, 0.375), (1, 0.625)}, {(1, 0.25), (2, 0.75)}]),
    ],
)
def test_propensities_of_sub_agents_that_disagree_and_agree(xp, floor, expected):
    proposals, legal = [[0, 1], [2, 2]] * 2000, [[True, True, False], [False, True, True]] * 2000
    state = map(xp.asarray, (np.int32(proposals), np.float32([0.25, 0.75]), np.array(legal)))
    draws = xp.asarray(np.random.default_rng(0).random((3, 4000), np.float32))
    arm, propensity = map(np.asarray, routing.decide(xp, *state, floor, draws)[:2])
    assert [set(zip(arm[i::2], propensity[i::2], strict=True)) for i in (0, 1)] == expected
    assert np.mean(arm[::2] == 0) == pytest.approx(min(expected[0])[1], abs=0.03)


def test_the_largest_draw_picks_nothing_of_weight_zero(xp):
    weights, draws = np.float32([[0.1, 0.2, 0.7, 0]]), np.float32([0, 1 - 2**-24])
    assert listed(routing.draw(xp, xp.asarray(weights), xp.asarray(draws))) == [0, 2]


def after_log(mixer, proposals, actions, rewards, propensities):
    roles = mixers.Roles(*[[False] * len(proposals)] * 3)
    proposed, weight = 1.0 * (np.array(actions)[:, None] == proposals), np.ones(len(actions))
    log = mixers.Feedback.of_log(np.array(rewards), weight, proposed, np.array(propensities))
    return mixer.update(arrays, roles, mixer.initial(roles), log)


def test_exp3_divides_each_proposers_loss_by_the_logged_propensity():
    log = [0, 1, 2], [0, 0.5, 0], [0.25, 0.5, 0.1]
    state = after_log(mixers.Exp3Mixer(forgetting=1), [0, 0, 1], *log)
    assert state["reward_aggregates"].tolist() == [-3, -3, 0]


@pytest.mark.parametrize(("propensities", "best"), [([0.9, 0.1, 0.5], 1), ([0.5] * 3, 0)])
def test_the_adaptive_mixer_weighs_rows_by_the_logged_propensity(propensities, best):
    """Arm 0 pays in 9 rows of 10 that the log favoured it in, and never in the other kind."""
    log = (np.repeat(v, [900, 100, 500]) for v in ([0, 0, 1], [1, 0, 0.7], propensities))
    assert after_log(mixers.AdaptiveMixer(), [0, 1], *log)["probabilities"][best] > 0.9
