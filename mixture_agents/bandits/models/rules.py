"""The nodes of boosted trees, as rules: conjunctions of thresholds on the features."""

import functools
import logging
from collections.abc import Iterator
from typing import Any, NamedTuple

import numpy as np

DEPTH = 4
_SIGNIFICANT = 14.0  # The squared error that a split must remove, in variances of the noise.
_SETTINGS = {
    "objective": "regression",
    "learning_rate": 0.7,
    "num_leaves": 10,
    "max_depth": DEPTH,
    "min_gain_to_split": 4.0,
    "min_data_in_leaf": 3,
    "min_sum_hessian_in_leaf": 3,
    "lambda_l2": 0.0,
    "max_bin": 63,
    "min_data_in_bin": 1,
    "bin_construct_sample_cnt": 2000,
    "feature_pre_filter": False,
    "is_enable_sparse": False,  # With it, subsets of bundled features give wrong, varying splits.
    "force_col_wise": True,
    "deterministic": True,
    "num_threads": 1,
    "verbosity": -1,
}


class Condition(NamedTuple):
    """Holds where `sign * (x[feature] - threshold) > 0`."""

    feature: int
    threshold: float
    sign: int


class Task(NamedTuple):
    """One boosted model: its rows, their targets in stds of the noise, and its most trees."""

    rows: np.ndarray
    target: np.ndarray
    trees: int


Rule = tuple[Condition, ...]


def as_arrays(rules: list[Rule]) -> dict[str, np.ndarray]:
    """The `[DEPTH, R]` features, and the `[DEPTH, R, 1]` thresholds and signs."""
    table = np.array([[*rule, *rule[:1] * (DEPTH - len(rule))] for rule in rules], np.float32)
    feature, threshold, sign = np.ascontiguousarray(table.reshape(-1, DEPTH, 3).T)
    return {
        "feature": feature.astype(np.int64),
        "threshold": threshold[..., None],
        "sign": sign[..., None],
    }


def encode(features: np.ndarray, linear: np.ndarray, rules: list[Rule]) -> np.ndarray:
    """`[N, L + R]`: the `[L]` `linear` ones of `[N, D]` features, then 1 where each rule holds."""
    holds = {
        (feature, threshold, sign): (np.greater if sign > 0 else np.less)(
            features[:, feature], np.float32(threshold)
        )
        for feature, threshold, sign in set().union(*rules)
    }
    encoded = np.empty((len(linear) + len(rules), len(features)), np.float32)
    encoded[: len(linear)] = features.T[linear]
    for row, rule in zip(encoded[len(linear) :], rules, strict=True):
        row[:] = functools.reduce(np.logical_and, map(holds.__getitem__, rule))
    return encoded.T


def of_tree(node: dict[str, Any], path: Rule = ()) -> Iterator[tuple[float, Rule]]:
    """The nodes of a dumped LightGBM tree, each with the largest gain at or below its parent.

    A split that only prepares an interaction so gets the gain of the split that completes it.
    """
    if "split_feature" in node:
        sides = [
            (child, _joined(path, Condition(node["split_feature"], node["threshold"], sign)))
            for sign, child in [(-1, node["left_child"]), (1, node["right_child"])]
        ]
        below = [found for child, rule in sides for found in of_tree(child, rule)]
        gain = max([node["split_gain"], *(gain for gain, _ in below)])
        yield from ((gain, rule) for _, rule in sides[: 2 if path else 1])
        yield from below


def find(features: np.ndarray, weight: np.ndarray, tasks: list[Task]) -> list[Rule]:
    """The significant rules of the tasks' trees, the best first, for `[N, D]` features."""
    if not (lightgbm := load_lightgbm()):
        return []
    data = lightgbm.Dataset(features, np.zeros(len(weight)), params=_SETTINGS).construct()
    found: list[tuple[float, Rule]] = []
    for rows, target, trees in tasks:
        part = data.subset(rows.tolist()).construct().set_label(target).set_weight(weight[rows])
        booster = lightgbm.Booster(_SETTINGS, part)
        for index in range(trees):
            try:
                if booster.update():
                    break
            except lightgbm.basic.LightGBMError:  # Rarely, it chooses a split with an empty side.
                break
            (tree,) = booster.dump_model(1, index)["tree_info"]
            nodes = [node for node in of_tree(tree["tree_structure"]) if node[0] > _SIGNIFICANT]
            found += nodes
            if not nodes:
                break
    return list(dict.fromkeys(rule for _, rule in sorted(found, key=lambda node: -node[0])))


@functools.cache
def load_lightgbm() -> Any:
    """The module, or None if the system cannot load it. It is slow to import, so only fits do."""
    try:
        import lightgbm
    except OSError as error:
        logging.getLogger("mixture_agents").warning(
            "Learning goes on without boosted trees, since LightGBM cannot be loaded (%s). To get "
            "them, install OpenMP and start again: `apt-get install libgomp1` on Debian or Ubuntu, "
            "`dnf install libgomp` on Fedora, or `brew install libomp` on macOS.",
            " ".join(str(error).split())[:200],
        )
        return None
    return lightgbm


def _joined(path: Rule, condition: Condition) -> Rule:
    """Sorted, and without a condition that the new one tightens, so that equal rules are equal."""
    side = (condition.feature, condition.sign)
    kept = [other for other in path if (other.feature, other.sign) != side]
    return tuple(sorted([*kept, condition]))
