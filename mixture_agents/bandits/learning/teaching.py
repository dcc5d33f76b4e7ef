"""One step of learning for a mixture: its sub-agents are judged on rows, and then learn them."""

import dataclasses
from typing import Any, NamedTuple

import numpy as np

from mixture_agents.bandits.acting.policy import Policy
from mixture_agents.bandits.learning.forecasts import Forecasts
from mixture_agents.bandits.learning.mixture import Mixture
from mixture_agents.bandits.models.blend import BlendModel
from mixture_agents.bandits.models.reward_model import Batch, RewardModel
from mixture_agents.bandits.models.scores import Inputs, Scores
from mixture_agents.mixture import arrays as xp
from mixture_agents.mixture import mixers

UNNAMED = -1  # The sub-agent of a logged decision that names none.
_NEEDED_SHARE, _KEEPS_AWAKE = 0.02, 0.25
# If more forecasts than this would wait for their rewards, only a sample does.
_MOST_WAITING = 16_384
_MOST_KEPT, _LEAST_EXPOSURE = 3 * _MOST_WAITING, 0.4


class Outcomes(NamedTuple):
    """What came of N decisions.

    Attributes:
      place: The played candidate's, in the `Inputs`.
      reward: In the user's units, as in the first position.
      weight: How many decisions each row stands for, times its position's examination.
      propensity: That of the played candidate.
      agent: The sub-agent that was drawn, or `UNNAMED`.
      marks: As in `Batch`.
    """

    place: np.ndarray
    reward: np.ndarray
    weight: np.ndarray
    propensity: np.ndarray
    agent: np.ndarray
    marks: np.ndarray


def learn(
    mixture: Mixture,
    inputs: Inputs,
    rows: Outcomes,
    scored: Scores,
    proposals: np.ndarray,
    explored: np.ndarray | None = None,
) -> tuple[np.ndarray, float]:
    """The sub-agents learn at once. With delayed rewards, the mixer waits for most of them.

    Args:
      mixture: It is changed.
      inputs: What was offered.
      rows: What came of it.
      scored: The policy's scores of that.
      proposals: `[N, K]`, what the sub-agents that it asks would play.
      explored: For on-policy rows, `[N]`: where the floor chose the arm. None for a log.

    Returns:
      For each row, the proposal probability of the played arm; and the sum of the losses.
    """
    policy, made = mixture.policy, _forecasts(mixture, inputs, rows, scored, proposals)
    is_taught, now = made.proposed > 0, int(made.step.max()) + 1
    mixture.delays = mixture.delays.with_rows(made.slot, made.reward, made.weight, now)
    wait = mixture.delays.maturity * (mixture.settings.mixer.is_ours and explored is None)
    arms = inputs.legal.sum() / len(made.step)
    if wait or mixture.waiting:
        _judge_when_due(mixture, made, wait, arms)
    else:
        _judge(mixture, made, arms, (inputs.context, rows.place, rows.agent, explored))
    if explored is not None:
        is_taught = (rows.agent[:, None] == np.arange(len(mixture.models))) & ~explored[:, None]
    models, loss = mixture.changing(), 0.0
    settled = mixture.delays.settled_before(made.step.min())
    for index, share in zip(policy.asked.tolist(), policy.reliance, strict=True):
        models[index].set_needed(share > _NEEDED_SHARE, are_rewards_late=wait > 0)
        models[index].set_settled(settled)
        if batch := _batch(mixture, policy, index, inputs, rows, made, is_taught[:, index]):
            loss += models[index].train(batch)
    return made.proposed[:, policy.asked] @ policy.weights, loss


def correct(
    mixture: Mixture, inputs: Inputs, rows: Outcomes, earlier: np.ndarray, now: int, is_late: bool
) -> np.ndarray:
    """Replaces the `earlier` rewards of rows that it has learnt.

    Returns their proposal probabilities. Only `is_late` rewards update the estimates of delay.
    """
    policy, (low, high) = mixture.policy, mixture.reward_range
    scored = policy.scores(xp, inputs)
    proposals = policy.preferences(xp, inputs, scored, None).argmax(2)
    made = _forecasts(mixture, inputs, rows, scored, proposals)
    change, age = (rows.reward - earlier) / (high - low), now - made.step
    if is_late:
        mixture.delays = mixture.delays.with_corrections(made.slot, change * made.weight, age)
    mixture.waiting = mixture.waiting and mixture.waiting.corrected(made.step, made.reward)
    if not mixture.settings.mixer.is_ours:
        _judge(mixture, made, 0, (inputs.context, rows.place, rows.agent, None))
    shares = dict(zip(policy.asked.tolist(), policy.reliance, strict=True))
    for index, model in enumerate(mixture.changing()):
        model.set_needed(shares.get(index, 0) > _NEEDED_SHARE, mixture.delays.maturity > 0)
        model.set_settled(mixture.delays.settled_before(now))
        extra = {"change": change, "age": age}
        if batch := _batch(
            mixture, policy, index, inputs, rows, made, made.proposed[:, index] > 0, **extra
        ):
            model.correct(batch)
    return made.proposed[:, policy.asked] @ policy.weights


def _forecasts(
    mixture: Mixture, inputs: Inputs, rows: Outcomes, scored: Scores, proposals: np.ndarray
) -> Forecasts:
    policy, (low, high), (count, _, arms) = mixture.policy, mixture.reward_range, scored[0].shape
    proposed, played, usual, is_asked = np.zeros((4, count, len(mixture.models)))
    proposed[:, policy.asked], is_asked[:, policy.asked] = proposals == rows.place[:, None], 1
    played[:, policy.asked] = scored[0][np.arange(count), :, rows.place]
    usual[:, policy.asked] = scored[0] @ np.full(arms, 1 / arms, "f")
    return Forecasts(
        rows.marks[:, 0],
        rows.place if inputs.slot is None else _of_played(inputs.slot, rows.place),
        reward := (rows.reward - low) / (high - low),
        reward,
        rows.weight,
        np.maximum(rows.propensity, mixers.LEAST_PROBABILITY),
        proposed,
        policy.units[0] + policy.units[1] * played,
        policy.units[0] + policy.units[1] * usual,
        is_asked > 0,
    )


def _judge_when_due(mixture: Mixture, made: Forecasts, wait: float, arms: float) -> None:
    now = mixture.delays.as_of(made.step.min(), wait)
    made = made.take(made.step % (1 + int(wait) // _MOST_WAITING) == 0)
    made = mixture.waiting.followed_by(made) if mixture.waiting else made
    if not len(made.step):
        return
    exposure = mixture.delays.exposure(made.slot, now - made.step) if wait else 1 + 0 * made.reward
    is_due = ((made.step < now - wait) | (not wait)) & (exposure > _LEAST_EXPOSURE)
    mixture.waiting = None if is_due.all() else made.take(np.flatnonzero(~is_due)[-_MOST_KEPT:])
    # A sub-agent that was resting made no forecast, so those rows would count against it.
    if (is_due := is_due & made.is_asked[:, mixture.policy.asked].all(axis=1)).any():
        due = made.take(is_due)
        reward = due.first + (due.reward - due.first) / exposure[is_due]
        _judge(mixture, dataclasses.replace(due, reward=reward), arms, None)


def _judge(mixture: Mixture, made: Forecasts, arms: float, given: Any) -> None:
    """Trains the mixer, the blend and the floor. `given` is `Feedback.rows`."""
    policy, mixer, state = mixture.policy, mixture.settings.mixer, mixture.mixer_state
    relied = policy.asked[policy.reliance > _KEEPS_AWAKE].tolist()
    roles, advantage = mixture.roles._replace(relied_on=relied), made.played - made.usual
    is_part = np.isin(range(len(mixture.models)), policy.asked[policy.is_blended])
    outcome = made.reward, made.weight
    if mixture.has_added_model:  # Where no candidate has a slot, all have had that model's scores.
        is_alike = (made.slot < 0) & (np.ptp(made.usual[:, is_part], 1) <= 1e-5 * policy.units[1])
        outcome = made.reward * ~is_alike, made.weight * ~is_alike
    if sum(roles.predicts) > 1:
        predictions = made.usual[:, roles.predicts], advantage[:, roles.predicts]
        state = mixer.compare(xp, roles, state, *predictions, *outcome)
    feedback = mixers.Feedback.of_log(*outcome, made.proposed, made.propensity)
    if given and given[3] is not None:
        chosen = np.eye(len(mixture.models))[given[2]] * ~given[3][:, None]
        odds = np.maximum(mixer.probabilities(xp, state), mixers.LEAST_PROBABILITY)
        feedback = feedback._replace(chosen=chosen, probabilities=odds + 0 * chosen)
    mixture.mixer_state = mixer.update(xp, roles, state, feedback._replace(rows=given))
    if policy.most_trusted is not None and arms:
        trusted = policy.asked[policy.most_trusted]
        error = made.reward - made.played[:, trusted]
        mixture.floor = mixture.floor.after(error, advantage[:, trusted], arms)
    for model in mixture.models:
        if isinstance(model, BlendModel):
            parts = np.hstack([(made.usual - policy.units[0]) * is_part, advantage * is_part])
            model.learn(Batch(parts, made.slot, made.reward - policy.units[0], made.weight))
        elif not (given or mixture.floor.age):
            model.notice_change()


def _batch(
    mixture: Mixture,
    policy: Policy,
    index: int,
    inputs: Inputs,
    rows: Outcomes,
    made: Forecasts,
    is_proposed: np.ndarray,
    **extra: np.ndarray,
) -> Batch | None:
    """Those of the rows that a model can learn from, as it takes them; or None."""
    model: RewardModel = mixture.models[index]
    batch = Batch(inputs.context, made.slot, made.reward, made.weight, None, made.played[:, index])
    batch = batch._replace(marks=rows.marks, **extra)
    if model.builds_on_others:
        if inputs.tokens is None or not model.formula or index not in policy.asked:
            return None
        others = policy.blended(made.played[:, policy.asked], policy.asked.tolist().index(index))
        return batch._replace(
            reward=made.reward - others, tokens=inputs.tokens, amounts=inputs.amounts
        )
    if model.shares_weights:
        arm, features = (_of_played(values, rows.place) for values in (inputs.key, inputs.arm))
        batch = batch._replace(arm=arm, arm_features=features)
    elif inputs.slot is None:
        batch = batch._replace(legal=inputs.legal)
    is_own = (rows.agent == index) | (rows.agent == UNNAMED)
    if mixture.sub_agents[index].off_policy:
        is_own = (is_own | mixture.settings.mixer.share_rows) & (batch.arm >= 0)
    else:
        is_own &= is_proposed & (batch.arm >= 0)
    return batch if is_own.all() else batch.take(is_own) if is_own.any() else None


def _of_played(values: np.ndarray, place: np.ndarray) -> np.ndarray:
    return values[np.arange(len(place)) % len(values), place]
