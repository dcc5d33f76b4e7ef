"""Estimates from a log what an export's policies are worth, and says when it cannot."""

import collections
import contextlib
import math
from collections.abc import Iterator
from typing import Any

import numpy as np
import tensorflow as tf

from mixture_agents.bandits.estimators import Tally
from mixture_agents.bandits.logs.ledger import Ledger, Marks
from mixture_agents.bandits.table_export import Advice, Shipped
from mixture_agents.data.log_file import Decisions, Log
from mixture_agents.mixture import routing
from multi_component.errors import UserError
from multi_component.harness.experiment import Setup
from multi_component.seeding import SeedStream

MIXTURE, EXPLORING, LOGGING = "mixture", "mixture_exploring", "logging"
_FEW_EFFECTIVE_ROWS = 100
# A mean weight is far from 1 beyond the first of these, or beyond the second if that is no chance.
_FAR_WEIGHT, _BIASED_WEIGHT = 0.2, 0.05


def judge(policy: Shipped, setup: Setup, episodes: int | None) -> dict[str, Any]:
    """The JSON of `mixture-eval --log`. Its warnings are also said."""
    if episodes is not None:
        raise UserError("--episodes has no use with --log: every row is used.")
    tallies: dict[str, Tally] = collections.defaultdict(Tally)
    ledger, seeds, rewarded, unknown = (
        Ledger(policy.metadata.get("ledger")),
        SeedStream(),
        Marks(),
        0,
    )
    with contextlib.closing(Log(setup.problem, policy.encoder.columns, policy.arms)) as log:
        for rows in log.decisions(policy.arms, policy.encoder.width):
            ledger.survey(rows.keys)
            used = rows.keys.rewarded & ~ledger.repeated(rows.keys.places)
            rewarded.add(rows.keys.places[used])
            unknown += int((rows.arm[used] < 0).sum())
            _add(tallies, policy, rows, used, seeds)
        if not tallies:
            raise UserError(f"No row of {log.path} has a reward yet.")
        ledger.recognise()
        places = (chunk[rewarded.has(chunk)] for chunk in log.places())
        trained = sum(int(ledger.learnt(each).sum()) for each in places)
        repeated = sum(int(ledger.repeated(chunk).sum()) for chunk in log.places())
    warnings = list(_warnings(tallies, trained, unknown))
    for warning in warnings:
        setup.log(f"Warning: {warning}")
    return {
        "policy_version": policy.metadata["policy_version"],
        "rows": tallies[LOGGING].rows,
        "rows_without_reward": log.rows - tallies[LOGGING].rows - repeated,
        "rows_with_unknown_action": unknown,
        "rows_trained_on": trained,
        "estimates": {name: _estimates(tally) for name, tally in tallies.items()},
        "effective_sample_size": {name: tally.effective_rows for name, tally in tallies.items()},
        "mean_weight": {name: tally.mean_weight.value for name, tally in tallies.items()},
        "warnings": warnings,
    }


def _add(
    tallies: dict[str, Tally], policy: Shipped, log: Decisions, used: np.ndarray, seeds: SeedStream
) -> None:
    low, high = policy.metadata.get("reward_range", (0, 1))
    # Where the run knows none of the offered arms it plays one of its own, which earns no weight.
    legal = np.where(log.offered.any(axis=1, keepdims=True), log.offered, policy.arms.legal)
    for batch, advice in policy.advise(log.contexts, legal, seeds):
        if not (kept := used[batch]).any():
            continue
        arm, reward, propensity = (v[batch][kept] for v in (log.arm, log.reward, log.propensity))
        played = arm[:, None] == np.arange(legal.shape[1])
        model = low + (high - low) * np.clip(advice.rewards.numpy()[kept], 0, 1)
        predicted = (model * played).sum(axis=1)
        for name, chances in _chances(policy, advice, legal[batch]).items():
            own = chances.numpy()[kept]
            expected = (own * model).sum(axis=1)
            tallies[name].add(reward, propensity, (own * played).sum(axis=1), predicted, expected)
        tallies[LOGGING].add(reward, propensity, propensity, predicted, predicted)


def _chances(policy: Shipped, advice: Advice, legal: np.ndarray) -> dict[str, tf.Tensor]:
    """`[B, A]` for each policy: the chance that it plays each arm."""
    floor, greedy = policy.metadata["serving_floor"], tf.one_hot(advice.greedy, legal.shape[1])
    winner = routing.vote(advice.greedy, advice.probabilities)
    chances = {
        MIXTURE: tf.gather(greedy, winner, batch_dims=1),
        EXPLORING: routing.propensities(advice.exploring, advice.probabilities, legal, floor),
    }
    for index, name in enumerate(policy.metadata["sub_agents"]):
        taken = name in (MIXTURE, EXPLORING, LOGGING)
        chances[f"{name} (sub-agent)" if taken else name] = greedy[:, index]
    return chances


def _estimates(tally: Tally) -> dict[str, dict[str, float | None]]:
    estimates = {"ips": tally.ips(), "snips": tally.snips(), "dr": tally.doubly_robust()}
    return {
        name: {key: v if math.isfinite(v) else None for key, v in estimate._asdict().items()}
        for name, estimate in estimates.items()
    }


def _warnings(tallies: dict[str, Tally], trained: int, unknown: int) -> Iterator[str]:
    logged = tallies[LOGGING]
    if trained:
        yield (
            f"The run was trained on {trained:,} of this log's {logged.rows:,} rows, so the "
            "estimates flatter it. Use a later log."
        )
    if unknown:
        yield f"{unknown:,} rows have an action that the run does not know, and never plays."
    if logged.least_reward == logged.greatest_reward:
        yield f"Every reward is {logged.least_reward:g}, so the log cannot support a conclusion."
    few = {
        n: t.effective_rows for n, t in tallies.items() if t.effective_rows < _FEW_EFFECTIVE_ROWS
    }
    if few:
        listed = ", ".join(f"{name} ({rows:.0f})" for name, rows in few.items())
        yield f"The log has too few effective rows to support a conclusion about {listed}."
    if far := {n: t.mean_weight.value for n, t in tallies.items() if _is_far_from_one(t)}:
        listed = ", ".join(f"{name} ({weight:.2f})" for name, weight in far.items())
        yield (
            f"The mean importance weight is far from 1 for {listed}, so the log cannot support a "
            "conclusion: its propensities are wrong, or it seldom or never tried their actions."
        )


def _is_far_from_one(tally: Tally) -> bool:
    mean, low, _ = tally.mean_weight
    return abs(mean - 1) > min(_FAR_WEIGHT, max(_BIASED_WEIGHT, 2 * (mean - low)))
