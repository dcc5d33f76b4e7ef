"""What each model learns, in NumPy alone."""

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

from mixture_agents.bandits.models import kernel, linalg, rules, scores, sub_agents, trees
from mixture_agents.bandits.models.reward_model import Batch
from mixture_agents.bandits.models.row_store import RowStore
from mixture_agents.mixture import arrays
from multi_component import plain_state

KINDS = {each.name: each for each in sub_agents.DEFAULTS if not each.builds_on_others} | {
    "trees": sub_agents.BoostedTrees(max_rows=4000),
    "kernel": sub_agents.Kernel(max_points=500),
}
every_kind = pytest.mark.parametrize("kind", KINDS)


def made(kind, arms=2):
    model = KINDS[kind].model(0)
    model.resize(np.zeros((arms, 0)))
    return model


def teach(model, reward, batches=10, rows=200, arms=2, width=4, seed=0, played=None):
    """Plays uniformly, for `reward(x, arm, rng)`."""
    rng = np.random.default_rng(seed)
    for _ in range(batches):
        x, arm = (
            rng.uniform(-1, 1, (rows, width)).astype(np.float32),
            rng.integers(played or arms, size=rows),
        )
        learn(model, Batch(x, arm, np.float64(1) * reward(x, arm, rng), np.ones(rows)), arms)
        if isinstance(model, trees.TreesModel):
            model.refit()
    return model


def means(model, x, arms=2):
    offset, scale = model.parameters["units"]
    inputs = scores.Inputs(np.asarray(x, np.float32))
    return offset + scale * model.formula(arrays, model.parameters, inputs, arms)[0].astype(
        np.float64
    )


def learn(model, batch, arms=2):
    predicted = arrays.take_each(means(model, batch.features, arms), batch.arm)
    model.learn(batch._replace(predicted=predicted))


def stored(model):
    return plain_state.loads(plain_state.dumps(model.get_state()))


def sided(x, arm, rng):
    return (2 * arm - 1) * x[:, 0] + rng.normal(0, 0.3, len(arm))


def quadrants(x, arm, rng):
    return arm == ((x[:, 0] > 0) & (x[:, 1] > 0) | (x[:, 0] < -0.5))


def accuracy(model, reward):
    x = np.random.default_rng(9).uniform(-1, 1, (500, 4))
    return np.mean(reward(x, means(model, x).argmax(axis=1), None))


@every_kind
@pytest.mark.parametrize(("scale", "offset"), [(2.0**80, 0), (2.0**-80, 0), (1, -1e9)])
def test_the_rewards_units_change_nothing(kind, scale, offset):
    plain = teach(made(kind), sided, 3)
    moved = teach(made(kind), lambda *row: offset + scale * sided(*row), 3)
    assert_allclose((means(moved, np.eye(4)) - offset) / scale, means(plain, np.eye(4)), atol=1e-3)


@every_kind
@pytest.mark.parametrize("width", [0, 4])
def test_equal_rewards_are_predicted(kind, width):
    model = teach(made(kind), lambda x, arm, rng: np.full(len(arm), 0.1), 3, width=width)
    model.set_state(stored(model))
    assert_allclose(means(model, np.eye(4)), 0.1)


@every_kind
def test_features_that_never_vary_leave_the_arms_means(kind):
    model, arm = made(kind), np.arange(200) % 2
    learn(model, Batch(np.ones((200, 3), np.float32), arm, 2.0 + arm, np.ones(200)))
    getattr(model, "refit", int)()
    assert_allclose(means(model, np.ones((1, 3))), [[2, 3]], atol=0.02)


@every_kind
def test_one_row_at_a_time(kind):
    model = teach(made(kind), lambda x, arm, rng: arm + rng.normal(0, 0.1, 1), 150, rows=1)
    assert_allclose(means(model, np.zeros((1, 4))), [[0, 1]], atol=0.15)


@every_kind
def test_a_restored_model_goes_on_bit_for_bit(kind):
    def revenue(x, arm, rng):
        return quadrants(x, arm, rng) * (x[:, 2] > 0) * rng.lognormal(size=len(arm))

    unbroken, restored = teach(made(kind), revenue, 25, rows=30), made(kind)
    restored.set_state(stored(unbroken))
    restored.resize(np.zeros((2, 0)))
    for each in (unbroken, restored):
        each.resize(np.zeros((3, 0)))
        teach(each, revenue, 25, rows=30, arms=3, width=6, seed=1)
    for name, values in unbroken.parameters.items():
        assert_array_equal(restored.parameters[name], values)


def test_where_the_context_tells_nothing_the_best_arm_is_played():
    def clicks(x, arm, rng):
        return rng.random(len(arm)) < 0.04 + 0.02 * arm + 0.03 * x[:, 0]

    model = teach(made("linear"), clicks, 20, rows=1000, width=30)
    x = np.random.default_rng(1).uniform(-1, 1, (500, 30))
    assert means(model, x).argmax(axis=1).mean() > 0.98


def test_a_row_of_weight_two_counts_twice():
    x, arm, reward = np.ones((3, 1), np.float32), np.array([0, 0, 1]), np.array([0.0, 3, 1])
    weighted, repeated = made("linear"), made("linear")
    weighted.learn(Batch(x, arm, reward, np.array([2.0, 1, 1])))
    repeated.learn(Batch(x, arm, reward, np.ones(3)).take([0, 0, 1, 2]))
    assert_allclose(means(weighted, x), means(repeated, x), atol=1e-6)


def test_an_arm_with_no_rows_is_judged_by_its_features():
    taste = np.array([-2, -1, 0, 1, 2, -1.5, 1.5])
    model = KINDS["linear"].model(0)
    model.resize(taste[:, None])
    teach(
        model,
        lambda x, arm, rng: taste[arm] * x[:, 0] + rng.normal(size=len(arm)),
        arms=7,
        played=5,
    )
    assert_allclose(means(model, [[1, 0, 0, 0]], 7)[0, 5:], [-1.5, 1.5], atol=0.3)


def test_effects_on_the_size_of_a_purchase_are_learnt_too():
    def revenue(x, arm, rng):
        return (rng.random(len(arm)) < 0.3) * (10 + 8 * (2 * arm - 1) * x[:, 0])

    model = teach(made("linear"), revenue, rows=1000)
    assert_allclose(means(model, [[1, 0, 0, 0]]), [[0.6, 5.4]], atol=0.4)


def test_an_abrupt_change_is_followed_only_by_the_one_that_forgets():
    def after_change(kind):
        model = teach(made(kind), lambda x, arm, rng: sided(x, arm, rng) * (arm == 1), 50)
        teach(model, lambda x, arm, rng: -sided(x, arm, rng) * (arm == 1), 2, seed=1)
        return means(model, [[1, 0, 0, 0]])[0, 1]

    assert after_change("forgetting") < -0.7 < 0.7 < after_change("linear")


def test_the_memory_is_short_under_drift_and_long_without():
    def memory(speed):
        model = made("forgetting")
        for batch in range(100):
            effects = np.array([np.cos(speed * batch), np.sin(speed * batch), 0, 0])
            teach(model, lambda x, a, rng, w=effects: rng.normal(a * (x @ w)), 1, seed=batch)
        return model.memory

    assert memory(0.05) < 3000 < 10_000 < memory(0)


@pytest.mark.parametrize(("kind", "least"), [("trees", 0.96), ("kernel", 0.88)])
def test_interactions_are_learnt_that_a_line_misses(kind, least):
    assert accuracy(teach(made(kind), quadrants), quadrants) > least
    assert accuracy(teach(made("linear"), quadrants), quadrants) < 0.75


def test_trees_are_grown_only_when_the_rows_have_grown_by_half():
    assert teach(made("trees"), sided, 8, rows=100).fits == 5  # At 100, 200, 300, 500 and 800.


def test_the_rules_of_a_tree_by_hand():
    below = {"split_feature": 0, "threshold": 2.0, "split_gain": 30, "left_child": {}}
    root = {"split_feature": 0, "threshold": 5.0, "split_gain": 6, "right_child": {}}
    gains, found = zip(
        *rules.of_tree(root | {"left_child": below | {"right_child": {}}}), strict=True
    )
    assert gains == (30, 30, 30)
    assert found == (((0, 5, -1),), ((0, 2, -1),), ((0, 2, 1), (0, 5, -1)))
    x = np.array([[1, 7], [3, 8], [6, 9]], np.float32)
    assert rules.encode(x, np.array([1]), found).tolist() == [
        [7, 1, 1, 0],
        [8, 1, 0, 1],
        [9, 0, 0, 0],
    ]


def test_a_sample_favours_clicks():
    included = trees.inclusion_probabilities(np.array([1.0, 0, 0, 0]), 2)
    assert_allclose(included, [5 / 6, 7 / 18, 7 / 18, 7 / 18])


def test_small_groups_and_those_in_rules_are_linear_features():
    groups, found = np.array([0, 0, 1, 2, 2, 2]), [(rules.Condition(4, 0, 1),)]
    assert trees.linear_features(groups, [], 4).tolist() == [0, 1, 2]
    assert trees.linear_features(groups, found, 4).tolist() == [2, 3, 4, 5]


def test_the_store_keeps_the_latest_rows_and_widens_them():
    store = RowStore(3)
    for row in range(1, 9):
        features = np.full((1, 1 + row // 8), row, np.float32)
        store.add(Batch(features, np.array([row]), np.zeros(1), np.ones(1)))
    assert store.rows().features.tolist() == [[6, 0], [7, 0], [8, 8]]


def test_the_kernel_by_hand():
    assert scores.similarity(
        arrays, np.zeros((1, 2)), np.array([[0.0, 0], [1, 1]]), 1.5
    ).tolist() == [[1, 0.25]]
    coefficients, log_determinant = kernel.solve(np.ones((2, 2)), np.array([3, 0]), np.ones(2), 1)
    assert_allclose([*coefficients, log_determinant], [2, -1, np.log(3)], atol=1e-5)


def test_the_arm_with_the_most_points_gives_up_its_oldest():
    assert kernel.newest(np.array([1, 0, 0, 0, 0]), 3, 9).tolist() == [3, 4, 0]
    assert kernel.newest(np.array([1, 0, 0, 0, 0]), 9, 1).tolist() == [4, 0]


def test_the_kernel_tells_noise_from_signal_and_keeps_to_its_budget():
    noisy = teach(made("kernel"), lambda x, arm, rng: rng.normal(size=len(arm)))
    assert noisy.noise > 1 > teach(made("kernel"), quadrants).noise
    assert 450 < len(noisy.rewards) <= 500  # It frees some room at a time.


@pytest.mark.parametrize(("scale", "offset"), [(1, 0), (-1e-6, 0), (40, -5000)])
@pytest.mark.parametrize(
    ("draw", "mean"),
    [
        (lambda rng, rows: rng.random(rows) < 0.1, 0.1),
        (lambda rng, rows: (rng.random(rows) < 0.1) * rng.exponential(size=rows), 0.1),
        (lambda rng, rows: rng.exponential(0.2, rows), 0.2),
    ],
    ids=["clicks", "revenue", "skewed"],
)
def test_where_noisy_rewards_were_not_seen_the_kernel_expects_their_mean(draw, mean, scale, offset):
    def reward(x, arm, rng):
        return offset + scale * draw(rng, len(arm))

    model = teach(made("kernel", 3), reward, arms=3, played=2)
    untried, far = means(model, np.zeros((1, 4)), 3)[0, 2], means(model, np.full((1, 4), 9), 3)[0]
    assert_allclose((np.append(far, untried) - offset) / scale, mean, atol=0.05)


def test_with_little_noise_the_kernel_expects_the_middle_of_the_range_from_an_untried_arm():
    model = teach(made("kernel", 3), lambda x, arm, rng: x[:, 0] > 0.7, arms=3, played=2)
    assert means(model, np.zeros((1, 4)), 3)[0, 2] == 0.5


@every_kind
def test_teaching_a_copy_leaves_the_model_as_it_was(kind):
    model = teach(made(kind), sided, 3)
    before = plain_state.dumps(model.get_state())
    teach(model.copy(), sided, 5, seed=1)
    assert plain_state.dumps(model.get_state()) == before


def test_stacked_linear_models_score_as_each_does_alone():
    models = [teach(made(kind), quadrants) for kind in ("context_free", "trees", "linear", "trees")]
    inputs = scores.Inputs(np.random.default_rng(0).uniform(-1, 1, (50, 4)).astype(np.float32))
    alone = [scores.linear(arrays, model.parameters, inputs, 2) for model in models]
    together = scores.linear(arrays, scores.stacked([m.parameters for m in models], 2), inputs, 8)
    assert_allclose(together, np.concatenate(alone, axis=2), atol=1e-5)


@pytest.mark.parametrize("size", [1, 30, 150])
def test_the_solvers_agree_with_numpy(size):
    rng = np.random.default_rng(0)
    rows, target = rng.normal(size=(2 * size, size)), rng.normal(size=size)
    root = np.linalg.cholesky(matrix := rows.T @ rows + np.eye(size))
    expected = np.linalg.solve(matrix, target)
    assert_allclose(linalg.inverse_of_lower(root[None])[0], np.linalg.inv(root), atol=1e-9)
    assert_allclose(linalg.solve_by_root(root, target), expected, atol=1e-9)
    assert_allclose(linalg.conjugate_gradients(matrix.dot, target, 200), expected, atol=1e-5)
