"""What a run says of a log before it learns from it."""

from collections.abc import Callable

from mixture_agents.bandits.arms.arms import Arms
from mixture_agents.bandits.learning.features import shortened
from mixture_agents.bandits.learning.intake import Intake
from mixture_agents.bandits.learning.learner import Learner
from mixture_agents.data.features import near_misses
from mixture_agents.data.logs.log import Log
from mixture_agents.data.table_format import AVAILABLE, MAX_ARMS, NO_PROPENSITY, SHARES

ASSUMPTIONS = {
    SHARES: "Warning: {} is read with each arm's share of its rows as the propensity. That "
    "assumes that arms were assigned at random, with the same odds for every row.",
    NO_PROPENSITY: "Warning: {} is learnt without propensities. If its actions were chosen by "
    "anything that the columns do not show, the models take that for the arms' own effect, and "
    "they know nothing of an arm where it was never tried. Explore before you trust them.",
}
_MOSTLY_UNIQUE, _OUTLIERS_SHOWN = 0.95, 5


def describe(intake: Intake, log: Log, learner: Learner, after: Arms) -> None:
    before, say, is_news = learner.arms, learner.say, learner.features.is_news
    rows, is_counted = log.source.rows, bool(log.weight_column)
    say(f"{log.name}: {rows:,} rows, {intake.fresh:,} to learn from, {len(after.playable):,} arms")
    for count, reason in [
        (intake.pending, "whose reward has not arrived" + " or weight is 0" * is_counted),
        (intake.learnt, "that the run has already learnt from"),
        (intake.repeated, "whose decision_id a later row repeats"),
    ]:
        if count:
            say(f"  skipped: {count:,} rows {reason}")
    if intake.corrected:
        say(f"  corrected: {intake.corrected:,} rows that were learnt with another reward")
    if intake.too_old:
        say(
            f"Warning: {intake.too_old:,} rows were learnt too long ago for their rewards to be "
            "corrected."
        )
    if is_counted:
        say(f"  each row stands for as many decisions as its {log.weight_column!r} says")
    if log.stand_in:
        say(ASSUMPTIONS[log.stand_in].format(log.name))
    if intake.outlier_rows:
        say(
            f"Warning: {describe_outliers(intake, log)}. Until three are that large, each is "
            f"learnt as if its size were {intake.scale.limit:g}."
        )
    for name, reason in log.unused.items():
        if is_news("unused", name) or log.source.is_file:  # Its like may come in every call.
            say(f"Warning: the column {name!r} is not used: {reason}")
    for hint in (hint for name, hint in log.weight_hints.items() if is_news("weight", name)):
        say(f"Warning: {hint}")
    for warning in log.source.sample.warnings():
        say(f"Warning: {warning}")
    if len(seen := intake.positions.seen) > 1:
        shares = [f"{intake.positions.examination[at]:.2f} at {at}" for at in seen]
        say(f"  what an arm earns in each position, against the first: {shortened(shares)}")
    if after.catalogue is None:
        _describe_arms(log, before, after, say)
    elif after is not before and log.listed is None:
        _describe_items(log, before, after, say)


def _describe_items(log: Log, before: Arms, after: Arms, say: Callable[[str], None]) -> None:
    was, now = set(before.playable), set(after.playable)
    if was:
        say(f"  items: {len(now - was):,} new, {len(was - now):,} retired")
    if len(log.played()) > max(MAX_ARMS, _MOSTLY_UNIQUE * log.source.rows):
        say(
            f"Warning: hardly any value of {log.action_column!r} comes twice in {log.name}. Is it "
            "the column of actions?"
        )


def _describe_arms(log: Log, before: Arms, after: Arms, say: Callable[[str], None]) -> None:
    new = after.names[len(before.names) :]
    described = {name: after.items[name] for name in after.identities.values()}
    for line in (
        *near_misses.of_arms(log.name, "arm", log.action_column, new, before.names),
        *near_misses.of_descriptions(log.name, described if new else {}, new),
    ):
        say(line)
    is_whole, was_retired = log.source.is_file and log.listed is None, set(before.retired)
    played = set(after.ids[after.indices(log.played(), log.form)]) if is_whole else None
    for title, names in {
        "new arms": new if before.names else [],
        "arms no longer played": [name for name in after.retired if name not in was_retired],
        "arms with no row in this log": [n for n in after.playable if played and n not in played],
    }.items():
        if names:
            say(f"  {title}: {shortened(names)}")


def describe_outliers(intake: Intake, log: Log) -> str:
    shown = [f"row {row}: {reward:g}" for row, reward in sorted(intake.outlier_rows.items())]
    listed = "; ".join(shown[:_OUTLIERS_SHOWN]) + "; ..." * (
        len(shown) > len(shown[:_OUTLIERS_SHOWN])
    )
    some = f"{len(shown):,} rewards" if len(shown) > 1 else "a reward"
    return f"{log.name} has {some} far beyond all others ({listed})"


def tell_of_new(learner: Learner, listed: list[str], source: object) -> list[str]:
    """The names among those listed as available that are no arms. They may be misspelt."""
    arms, found = learner.arms, learner.arms.indices(listed, learner.settings.form)
    new = [name for name, row in zip(listed, found, strict=True) if row < 0]
    if news := [name for name in new[:MAX_ARMS] if learner.features.is_news("listed", name)]:
        learner.say(f"{source} lists new arms: {shortened(news)}")
    for line in near_misses.of_arms(source, "arm", AVAILABLE, news, arms.names):
        learner.say(line)
    return new
