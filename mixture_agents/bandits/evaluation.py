"""Estimates from a log what an export's policies are worth, and says when it cannot."""

import collections
import math
from collections.abc import Callable, Iterator
from typing import Any

import numpy as np
import tensorflow as tf

from mixture_agents.bandits import deciding, intake, leakage, logged
from mixture_agents.bandits.deciding import Proposals
from mixture_agents.bandits.estimators import RunningSums
from mixture_agents.bandits.export import BanditPolicy
from mixture_agents.bandits.ledger import Ledger
from mixture_agents.bandits.logged import Decisions, LoggedDecisions
from mixture_agents.data.source import Source
from mixture_agents.data.table_format import NO_PROPENSITY, LogColumns
from mixture_agents.mixture import routing
from multi_component.errors import UserError

MIXTURE, EXPLORING, LOGGING = "mixture", "mixture_exploring", "logging"
_FEW_EFFECTIVE_ROWS = 100
# A mean weight is far from 1 beyond the first of these, or beyond the second if that is no chance.
_FAR_WEIGHT, _BIASED_WEIGHT = 0.2, 0.05


def evaluate(
    policy: BanditPolicy, source: Source, names: LogColumns, seeds: Callable[[], Any]
) -> dict[str, Any]:
    """The JSON of `mixture-eval --log`."""
    metadata = policy.metadata
    log = LoggedDecisions(logged.read(source, names, metadata), metadata.arms, metadata)
    if log.log.stand_in == NO_PROPENSITY:
        raise UserError(
            f"Every estimate needs propensities, and {log.log.name} has none. If its arms were "
            "assigned at random, give --propensity=shares; otherwise, log exploring decisions."
        )
    found = intake.take_in(log, Ledger(metadata.ledger), metadata)
    if found.pending == source.rows:
        raise UserError(f"No row of {log.log.name} has a reward yet.")
    low, high = metadata.reward_range or (
        found.rewards.min(initial=0),
        found.rewards.max(initial=0),
    )
    sums: dict[str, RunningSums] = collections.defaultdict(RunningSums)
    unknown = 0
    for decisions, keys in log.map(lambda *chunk: chunk, policy.encoder.encoding.width):
        used = decisions.take(np.flatnonzero(keys.rewarded & ~found.survey.repeated(keys.places)))
        unknown += int((used.arm < 0).sum())
        _add(sums, policy, used, (low, high), seeds)
    warnings = [*source.sample.row_warnings, *_warnings(sums, found.learnt, unknown)]
    if log.log.stand_in:
        assumption = intake.ASSUMPTIONS[log.log.stand_in].format(log.log.name)
        warnings.append(assumption.replace("Warning: the", "The"))
    used_columns = policy.encoder.encoding.by_column
    warnings += [text for name, text in leakage.warnings(log.sample()) if used_columns.get(name)]
    if found.wild:
        warnings.append(f"{intake.describe_wild(found, log.log)}. Such rows sway the estimates.")
    return {
        "policy_version": policy.version,
        "rows": sums[LOGGING].rows,
        "rows_without_reward": found.pending,
        "rows_with_unknown_action": unknown,
        "rows_trained_on": found.learnt,
        "estimates": {name: _estimates(own) for name, own in sums.items()},
        "effective_sample_size": {name: own.effective_rows for name, own in sums.items()},
        "mean_weight": {name: own.mean_weight.value for name, own in sums.items()},
        "warnings": warnings,
    }


def _add(
    sums: dict[str, RunningSums],
    policy: BanditPolicy,
    log: Decisions,
    bounds: tuple[float, float],
    seeds: Callable[[], Any],
) -> None:
    # Where the run knows none of the offered arms it plays one of its own, which earns no weight.
    legal = np.where(log.legal.any(axis=1, keepdims=True), log.legal, policy.metadata.arms.legal)
    features = policy.encoder.encode(log.contexts)
    for batch in deciding.batches(*legal.shape):
        inputs = map(tf.convert_to_tensor, (features[batch], legal[batch], seeds()))
        proposals = policy.proposer.advise(*inputs)
        arm, reward, propensity = (v[batch] for v in (log.arm, log.reward, log.propensity))
        played = arm[:, None] == np.arange(legal.shape[1])
        model = np.clip(policy.metadata.in_users_units(proposals.rewards.numpy()), *bounds)
        predicted = (model * played).sum(axis=1)
        for name, table in _probabilities(policy, proposals, legal[batch]).items():
            own = table.numpy()
            expected = (own * model).sum(axis=1)
            sums[name].add(reward, propensity, (own * played).sum(axis=1), predicted, expected)
        sums[LOGGING].add(reward, propensity, propensity, predicted, predicted)


def _probabilities(
    policy: BanditPolicy, proposals: Proposals, legal: np.ndarray
) -> dict[str, tf.Tensor]:
    """`[B, A]` for each policy: the probability that it plays each arm."""
    greedy, mixture = tf.one_hot(proposals.greedy, legal.shape[1]), proposals.probabilities
    tables = {
        MIXTURE: tf.gather(greedy, routing.vote(proposals.greedy, mixture), batch_dims=1),
        EXPLORING: routing.propensities(proposals.exploring, mixture, legal, policy.floor),
    }
    for index, name in enumerate(policy.sub_agents):
        taken = name in (MIXTURE, EXPLORING, LOGGING)
        tables[f"{name} (sub-agent)" if taken else name] = greedy[:, index]
    return tables


def _estimates(sums: RunningSums) -> dict[str, dict[str, float | None]]:
    estimates = {"ips": sums.ips(), "snips": sums.snips(), "dr": sums.doubly_robust()}
    return {
        name: {key: v if math.isfinite(v) else None for key, v in estimate._asdict().items()}
        for name, estimate in estimates.items()
    }


def _warnings(sums: dict[str, RunningSums], trained: int, unknown: int) -> Iterator[str]:
    logging = sums[LOGGING]
    if trained:
        yield (
            f"The run was trained on {trained:,} of this log's {logging.rows:,} rows, so the "
            "estimates flatter it. Use a later log."
        )
    if unknown:
        yield f"{unknown:,} rows have an action that the run does not know, and never plays."
    if logging.least_reward == logging.greatest_reward:
        yield f"Every reward is {logging.least_reward:g}, so the log cannot support a conclusion."
    few = {n: t.effective_rows for n, t in sums.items() if t.effective_rows < _FEW_EFFECTIVE_ROWS}
    if few:
        listed = ", ".join(f"{name} ({rows:.0f})" for name, rows in few.items())
        yield f"The log has too few effective rows to support a conclusion about {listed}."
    if far := {n: t.mean_weight.value for n, t in sums.items() if _is_far_from_one(t)}:
        listed = ", ".join(f"{name} ({weight:.2f})" for name, weight in far.items())
        yield (
            f"The mean importance weight is far from 1 for {listed}, so the log cannot support a "
            "conclusion: its propensities are wrong, or it seldom or never tried their actions."
        )


def _is_far_from_one(sums: RunningSums) -> bool:
    mean, low, _ = sums.mean_weight
    return abs(mean - 1) > min(_FAR_WEIGHT, max(_BIASED_WEIGHT, 2 * (mean - low)))
