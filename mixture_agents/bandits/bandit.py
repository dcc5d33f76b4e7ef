"""The object that a program decides with, and teaches."""

import copy
import functools
import logging
import os
import secrets
import threading
import weakref
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import numpy as np

from mixture_agents.bandits import making
from mixture_agents.bandits.acting import requests, scoring
from mixture_agents.bandits.acting.answers import Contexts
from mixture_agents.bandits.acting.ids import DecisionIds
from mixture_agents.bandits.acting.pacing import Pacer
from mixture_agents.bandits.acting.snapshot import Requests
from mixture_agents.bandits.arms import given
from mixture_agents.bandits.learning import erasure, intake, log_training, opening, remarks
from mixture_agents.bandits.learning.learner import Learner
from mixture_agents.bandits.learning.published import Published
from mixture_agents.bandits.settings import DECIDING, BanditSettings, check_floor
from mixture_agents.bandits.steering import Steering
from mixture_agents.data.logs.contexts import available
from mixture_agents.data.table_format import TableFormat
from multi_component import installs
from multi_component.errors import UserError

_LOGGER = logging.getLogger("mixture_agents")
_ONE_ROW = {"rows_learnt": 1} | dict.fromkeys(intake.COUNTS, 0)
_ALL: "weakref.WeakSet[Bandit]" = weakref.WeakSet()


class Bandit:
    """A contextual bandit that mixes several learners, and finds out which to trust.

    It starts with no data, and learns the context's columns from the rows that it is taught. Any
    number of threads may use it at once, and it can be copied, pickled and forked. It reports what
    is new in a log at level INFO, and what it cannot learn from at level WARNING, on the logger
    `mixture_agents`.

    Args:
      arms: A list of names, or a table of items with the id first. An item's other columns are
        features, through which similar arms learn from each other. Arms that are given as numbers
        come back as numbers. None is for requests that all list their own `candidates`.
      seed: Repeats the decisions, given the same calls. By default they differ each time.
      exploration_floor: The probability that a decision is a uniformly random arm, so that its log
        can judge other policies. By default it falls as rows come, and rises after a change.
      unit: The context's column that says who a decision is for, such as a user's id. Its values
        are learnt only as hashes, are in no report, and can be erased with `forget`.
      control: The arm that the holdout gets, unless a request has its own `default_action`.
      holdout: The share of the units that always get that, so that `lift` can measure the rest.
        With 1 the bandit only watches and learns. With no `unit`, each decision is one.
      caps: For some arms, the largest share of the decisions. Each goes where it gains most.
      costs: For each arm, what a decision for it costs.
      budget: The largest mean cost of a decision.
      sub_agents: Classes or functions that make bandit agents, ours or TF-Agents', from
        `time_step_spec` and `action_spec`. Give their other arguments with `functools.partial`.
      mixture: A mixture's class, which is called with `agents`.

    Raises:
      ValueError: There are fewer than two arms, or over 2,000,000; an arm is listed twice;
        another argument is out of its range; or the rules cannot all hold.

    Example:
      >>> from mixture_agents import Bandit
      >>> bandit = Bandit(["coat", "shirt"], seed=0)
      >>> for degrees in [5, 25] * 100:
      ...     decision = bandit.decide({"degrees": degrees})
      ...     right = "coat" if degrees < 15 else "shirt"
      ...     _ = bandit.learn(decision | {"reward": decision["action"] == right})
      >>> bandit.decide({"degrees": 25}, greedy=True)["action"]
      'shirt'
    """

    def __init__(
        self,
        arms: Any,
        *,
        seed: int | None = None,
        exploration_floor: float | None = None,
        unit: str | None = None,
        control: Any = None,
        holdout: float | None = None,
        caps: Mapping[Any, float] | None = None,
        costs: Mapping[Any, float] | None = None,
        budget: float | None = None,
        sub_agents: Sequence[Callable[..., Any]] | None = None,
        mixture: Callable[..., Any] | None = None,
    ) -> None:
        check_floor("exploration_floor", exploration_floor)
        key = secrets.randbits(31) if seed is None else seed
        parts = making.parts(sub_agents, mixture, key)
        settings = BanditSettings(
            key,
            TableFormat.plain(),
            **parts,
            serving_floor=exploration_floor and float(exploration_floor),
            unit=unit,
        )
        learner = Learner(settings, say)
        learner.set_arms(given.read(arms, settings.form, learner.most_arms, say, learner.arms))
        self._start(learner, {"is_seeded": seed is not None}, None, set())
        self.set_rules(control=control, holdout=holdout, caps=caps, costs=costs, budget=budget)

    def _start(
        self, learner: Learner, own: dict[str, Any], config: str | None, saves: set[str]
    ) -> None:
        """Sets the bandit up around a new or a loaded learner.

        `own` is what `_own` returned when it was saved. `saves` has the fingerprints of the
        checkpoints that it continues from.
        """
        self._config, self._saves, self._is_seeded = config, saves, own.get("is_seeded", False)
        self._generator = np.random.default_rng([learner.settings.seed, DECIDING, learner.steps])
        if own.get("generator"):
            self._generator.bit_generator.state = own["generator"]
        self._now, self._pacer = Published(learner), Pacer(learner.rules, own.get("pacing"))
        self._steering: Steering | None = None
        self._now.wait_again(own.get("waiting", ()))
        self._become_distinct()
        _ALL.add(self)

    def _become_distinct(self) -> None:
        """A copy, or a forked process, issues ids of its own, and draws too unless it is seeded."""
        self._ids, self._learning = DecisionIds(), threading.RLock()
        self._pacer.renew_lock()
        state, self._generator = self._generator.bit_generator.state, np.random.default_rng()
        if self._is_seeded:
            self._generator.bit_generator.state = state

    def _own(self, now: Published) -> dict[str, Any]:
        state = self._generator.bit_generator.state if self._is_seeded else None
        own = {"is_seeded": self._is_seeded, "generator": state, "waiting": now.waiting_rows()}
        return own | {"pacing": self._pacer.get_state()}

    def __getstate__(self) -> tuple[Any, ...]:
        return (now := self._now).learner, self._own(now), self._config, set(self._saves)

    def __setstate__(self, state: tuple[Any, ...]) -> None:
        self._start(*state)

    def __deepcopy__(self, _: Any) -> "Bandit":
        """What has been learnt never changes, so the two can share it."""
        return copy.copy(self)

    @property
    def arms(self) -> list[Any]:
        """The arms that may be played."""
        arms = self._now.learner.arms
        return given.values(arms.playable, arms.number_type).tolist()

    def set_arms(self, arms: Any) -> None:
        """Adds arms, retires others, and changes items' features.

        A retired arm keeps what it has learnt, takes its late rewards, and can be given again.

        Args:
          arms: All that may be played from now on, as the constructor takes them. With a list of
            names, items keep their features.

        Raises:
          ValueError: As in the constructor, or a feature of the items has changed its type.

        Example:
          >>> from mixture_agents import Bandit
          >>> bandit = Bandit(["spring", "summer"])
          >>> bandit.set_arms(["summer", "autumn"])
          >>> bandit.arms
          ['summer', 'autumn']
        """
        with self._learning:
            learner = self._now.with_all_rows()
            form = learner.settings.form
            learner.set_arms(given.read(arms, form, learner.most_arms, say, learner.arms))
            learner.check_rules()
            self._now = Published(learner, self._now)

    @property
    def rules(self) -> dict[str, Any]:
        """`control`, `holdout`, `caps`, `costs` and `budget`; and what has been `spent` of them.

        That has the `decisions` since the caps or the budget were set, the capped arms' `shares` of
        those, and their mean `cost`.
        """
        learner = self._now.learner
        return learner.rules.as_given(learner.arms) | {"spent": self._pacer.spent(learner.arms)}

    def set_rules(self, **rules: Any) -> None:
        """Changes the holdout, the caps or the budget. The comparison with the holdout goes on.

        A larger holdout keeps all the units of a smaller one. New limits count from now.

        Args:
          **rules: Any of `control`, `holdout`, `caps`, `costs` and `budget`, as the constructor
            takes them. None removes one, and those that are not given stay.

        Raises:
          ValueError: One is out of its range or names no arm, or they cannot all hold.

        Example:
          >>> from mixture_agents import Bandit
          >>> bandit = Bandit(["old", "new"], unit="user", control="old", holdout=1)
          >>> bandit.decide({"user": "u17"})["action"]
          'old'
          >>> bandit.set_rules(holdout=0.1, caps={"new": 0.5})
        """
        with self._learning:
            learner = self._now.with_all_rows()
            learner.rules = learner.rules.changed(rules, learner.arms, learner.settings.form)
            learner.check_rules()
            self._now = Published(learner, self._now)
            self._pacer = self._pacer.under(learner.rules)

    def lift(self, over: Any = None) -> dict[str, Any]:
        """What the decisions have earned, with a 95% interval that holds however often it is read.

        Each unit is one observation. The interval allows for rewards that are still to come, so
        learn every decision, with 0 until its reward arrives.

        Args:
          over: An arm, or "best_arm", to compare with always playing that, by the propensities. By
            default it is the holdout; with none, the control arm; and with none, the best arm.

        Returns:
          `value`, `low` and `high` of the lift in reward per decision. They are NaN and infinite
          until there is something to compare. `relative` has the same as shares of the rival's
          `baseline_reward`, if that is positive, and `total` for all the bandit's `decisions`.
          `over` is "holdout", "best_arm" or "arm", and `arm` names the latter two. `sizes_match` is
          false if `holdout_decisions` is not the share that it should be. `headline` says it all in
          a sentence, and `warnings` what to mend.

        Raises:
          ValueError: `over` is no arm. Or there is no holdout, and the arms are a catalogue.

        Example:
          >>> from mixture_agents import Bandit
          >>> bandit = Bandit(["old", "new"], seed=0, control="old", holdout=0.2)
          >>> for _ in range(10):
          ...     log = bandit.decide([{}] * 100)
          ...     _ = bandit.learn([row | {"reward": row["action"] == "new"} for row in log])
          >>> bandit.lift()["low"] > 0.5
          True
        """
        from mixture_agents.bandits.evaluation import lift

        return lift.of(self._now.with_all_rows(), over)

    def forget(self, unit: Any) -> None:
        """Erases a unit's id, the rows that are kept of it, and its own effects.

        What its rows added to sums that all units share remains. The next `save` erases it from
        that run directory, earlier checkpoints included.

        Args:
          unit: A value of the column that was named as `unit`. An unknown one is no error.

        Raises:
          ValueError: The bandit has no `unit`.

        Example:
          >>> from mixture_agents import Bandit
          >>> bandit = Bandit(["a", "b"], unit="user")
          >>> _ = bandit.learn(bandit.decide({"user": "u17"}) | {"reward": 1})
          >>> bandit.forget("u17")
        """
        with self._learning:
            erasure.forget(learner := self._now.with_all_rows(), unit)
            self._now = Published(learner)

    def decide(self, contexts: Any = None, *, greedy: bool = False, top_k: int = 1) -> Any:
        """Chooses an arm for each context, or ranks several.

        Args:
          contexts: One mapping of scalars, or a table: a dict of columns, a list of dicts, or a
            pandas, Polars or Arrow table. None is one decision with no context. A column
            `available_actions` lists the arms that may be played in its row, and a new name there
            is a new arm. A column `candidates` lists mappings, each with an `id`, new or not, and
            its features for this request. With a holdout, a column `default_action` takes the
            control arm's place.
          greedy: Whether to play the arm that seems best, and not explore.
          top_k: How many distinct arms to show. Above 1, each context gets a row for each
            `position`, which counts from 1, and one mapping gets a list of them.

        Returns:
          A copy of the same kind, with five more columns: `action`; `propensity`, the probability
          with which it was played; `mixture_agent_id`, the sub-agent that was drawn; a unique
          `decision_id`; and `policy_version`. With a holdout there is a sixth, `holdout`, which is
          true for its units. An earlier decision's columns and its `reward` are left out. Add a
          `reward`, and it is a log for `learn`.

        Raises:
          ValueError: A column that the bandit has learnt is missing or has a value of the wrong
            type; or a row has no arm to play, over 10,000 candidates, or one of them twice.

        Example:
          >>> from mixture_agents import Bandit
          >>> bandit = Bandit(["a", "b", "c"])
          >>> bandit.decide({"age": [31, 58], "available_actions": [["a"], ["c"]]})["action"]
          ['a', 'c']
        """
        now, generator = self._now, self._generator
        if type(contexts) is dict and type(top_k) is int and top_k == 1:
            if now.has_rules:
                decision = self._steered(now).decide_one(
                    now, contexts, generator, greedy, self._ids
                )
            else:
                decision = now.decide(contexts, None if greedy else generator, self._ids)
            if decision:
                return decision
        requests.check_top_k(top_k, self._now.learner.features.encoding.columns)
        rows, asked = self._asked(contexts, adds_arms=True)
        steering = Steering(asked.snapshot, now.learner.settings, self._pacer)
        how = generator, greedy, asked.snapshot.floor, int(top_k)
        decide = functools.partial(steering.decide, rows.reader, asked, *how)
        return rows.answered(asked, decide, self._ids, int(top_k))

    def learn(
        self, log: Any, *, propensity: str | None = None, weight: str | None = None
    ) -> dict[str, int]:
        """Learns from decisions and their rewards, any number at a time.

        The whole log is checked first, and one that is refused or interrupted changes nothing. A
        new action becomes a new arm. Every other column is a part of the context, so leave out what
        is not known at the time of a decision. A column that the first log lacked may be left out
        later too.

        Args:
          log: What `decide` takes, or the path of a file, with the columns `action`, `propensity`
            and `reward`. A row with no reward yet is skipped, and can be given again later. Each
            `decision_id` counts once: given again with another reward, that replaces the earlier
            one. So learn a decision at once, with 0, and again when its reward arrives. Rows in
            memory that have no id count each time.
          propensity: For a log that has no such column. "shares" takes each arm's share of its
            rows, which assumes random assignment, as in an A/B test. "none" is for other history.
          weight: The column that says how many decisions each row stands for, in a table of counts.
            From then on it has that meaning in every log that has it.

        Returns:
          The counts `rows_learnt`, `rows_without_reward`, `rows_already_learnt` and
          `rows_corrected`. Of the learnt and the corrected, `rows_with_wild_reward` are far beyond
          all others, and count as ten times the third largest reward until more such have come.

        Raises:
          ValueError: A column is missing, a value has the wrong type, or a propensity is outside
            (0, 1]. The message names the column and the row.

        Example:
          >>> from mixture_agents import Bandit
          >>> bandit = Bandit(["a", "b"])
          >>> log = bandit.decide({"age": 31}) | {"reward": 1}
          >>> [bandit.learn(log)["rows_learnt"] for _ in range(2)]
          [1, 0]
        """
        with self._learning:
            if type(log) is dict and propensity is None and weight is None:
                if self._now.is_full:
                    self._now = Published(self._now.with_all_rows(), self._now)
                if self._now.admit(log):
                    return dict(_ONE_ROW)
            learner = self._now.with_all_rows()
            counts = log_training.learn(
                learner, log, opening.columns_for(learner, propensity), weight
            )
            self._now = Published(learner, self._now)
        return counts

    def evaluate(
        self, log: Any, *, propensity: str | None = None, weight: str | None = None
    ) -> dict[str, Any]:
        """Estimates what the bandit would have earned on a log that it has not learnt from.

        Args:
          log: As in `learn`.
          propensity: As in `learn`, but "none" supports no estimate.
          weight: As in `learn`.

        Returns:
          What `mixture-eval --log` prints. `verdict` has a `decision`, which is "ship", "keep" or
          "undecided", and the `lift` over the policy that wrote the log. That and each of
          `estimates[policy][estimator]` have a `value`, and `low` and `high` for its 95% interval.
          The verdict's `over_best_arm` has the same for the lift over the best single arm, and its
          `headline` and `worth_shipping` say which of the two to ship. `warnings` says when the log
          supports no conclusion. If a bandit wrote the log, `logged_lift` is its `lift` there.

        Raises:
          ValueError: As in `learn`, or no row has a reward.

        Example:
          >>> from mixture_agents import Bandit
          >>> log = {"action": ["a", "b"] * 200, "reward": [1, 0] * 200, "propensity": 0.5}
          >>> bandit = Bandit(["a", "b"], seed=0)
          >>> _ = bandit.learn(log)
          >>> bandit.evaluate(log)["estimates"]["mixture"]["snips"]["value"]
          1.0
        """
        from mixture_agents.bandits.evaluation.evaluation import Evaluation, Trial

        learner = self._now.with_all_rows()
        with opening.opened(learner, log) as source:
            if not source.rows and not source.is_file:
                raise UserError("The log has no rows.")
            rows = opening.as_log(learner, source, opening.columns_for(learner, propensity), weight)
            return Evaluation(Trial(learner, rows, learner.settings.seed)).scores()

    def scores(self, contexts: Any = None) -> Any:
        """Predicts each arm's reward, by the most trusted sub-agent that models it.

        Args:
          contexts: As in `decide`.

        Returns:
          A table of the same kind, or one mapping, with a column for each arm that may be played.
          The values are in the rewards' own units, as in the first position. With `candidates`, a
          mapping has its own, and a table has every row's, with NaN where a row lacks one.

        Raises:
          ValueError: As in `decide`, or no sub-agent predicts rewards.

        Example:
          >>> from mixture_agents import Bandit
          >>> bandit = Bandit(["a", "b"], seed=0)
          >>> log = {"action": ["a", "b"] * 200, "reward": [9, 5] * 200, "propensity": 0.5}
          >>> _ = bandit.learn(log)
          >>> {arm: round(score) for arm, score in bandit.scores().items()}
          {'a': 9, 'b': 5}
        """
        rows, asked = self._predicting(contexts)
        return scoring.table(rows.frame, asked)

    def explain(self, context: Any = None) -> dict[str, Any]:
        """Gives the reasons for one decision, by the model that `scores` uses.

        Args:
          context: One mapping, as in `decide`. If it is a decision, its `action` is explained;
            otherwise the arm that `decide` plays when it is greedy.

        Returns:
          The `action` and its `expected_reward`; the best other arm as `runner_up`, with its
          `runner_up_reward`; the `sub_agent` whose model this is; and `columns`. That has, the
          largest first, what each column's value adds to the action's lead over the mean of the
          other arms, in the rewards' units. A candidate's features are named as `candidates.price`.

        Raises:
          ValueError: As in `scores`, or there is not exactly one row, or it may not play `action`.

        Example:
          >>> from mixture_agents import Bandit
          >>> log = {"sky": ["wet", "wet", "dry", "dry"] * 50, "day": [1, 2, 3, 4, 5] * 40}
          >>> log |= {"action": ["coat", "shirt"] * 100, "reward": [1, 0, 0, 1] * 50}
          >>> bandit = Bandit(["coat", "shirt"], seed=0)
          >>> _ = bandit.learn(log | {"propensity": 0.5})
          >>> reasons = bandit.explain({"sky": "wet", "day": 2})
          >>> reasons["action"], next(iter(reasons["columns"]))
          ('coat', 'sky')
        """
        rows, asked = self._predicting(context)
        return scoring.explain(rows.reader, asked, self._now.learner.mixture.names)

    def save(
        self, root_dir: str | os.PathLike[str], *, force: bool = False, export: bool = True
    ) -> None:
        """Writes an ordinary run directory, with a checkpoint, an export and a report.

        `mixture_agents.load` and the commands can go on with it. It may be saved there again.

        Args:
          root_dir: The folder, which is made if need be.
          force: Whether to replace a run there that this bandit did not come from.
          export: Whether to write `policy/`, which takes TensorFlow and some seconds. The light
            install never does. Without it, any earlier `policy/` is removed.

        Raises:
          ValueError: The folder holds another run, or is in use. Or a sub-agent or the mixture is
            made by something that gin cannot name, such as a lambda.

        Example:
          >>> import mixture_agents
          >>> mixture_agents.Bandit(["a", "b"]).save("runs/offers")
          >>> mixture_agents.load("runs/offers").arms
          ['a', 'b']
        """
        save(self, root_dir, force, export and installs.is_full(), is_whole=True)

    def __repr__(self) -> str:
        return f"<Bandit of {len(self.arms):,} arms, with {self._now.rows:,} rows learnt>"

    def _steered(self, now: Published) -> Steering:
        kept, snapshot, pacer = self._steering, now.learner.snapshot, self._pacer
        if kept is None or kept.snapshot is not snapshot or kept.pacer is not pacer:
            self._steering = kept = Steering(snapshot, now.learner.settings, pacer)
        return kept

    def _asked(self, contexts: Any, adds_arms: bool) -> tuple[Contexts, Requests]:
        """Checks and encodes the contexts.

        If they are valid and offer an arm that no model can score, the learner is extended for it.
        """
        learner = self._now.learner
        rows = Contexts(contexts, learner.snapshot, learner.settings)
        asked, new = rows.requests(learner.snapshot), []
        if asked.sets and adds_arms and (listed := available(rows.reader, {})):
            # Beside a row's candidates, which are the first entries, its list only filters them.
            codes = set(listed.codes[asked.sets.start >= len(asked.sets.given_ids)].tolist())
            names = sorted({name for code in codes for name in listed.lists[code] or ()})
            new = remarks.tell_of_new(learner, names, rows.reader.source)
        if (new and learner.arms.catalogue is None) or not learner.snapshot.can_score(asked.sets):
            if not adds_arms and not len(asked.sets.given_ids):  # type: ignore[union-attr]
                return rows, asked
            with self._learning:
                learner = self._now.with_all_rows().able_to_play(
                    asked.sets, new, rows.reader.source
                )
                self._now = Published(learner, self._now)
            asked = rows.requests(learner.snapshot)
        return rows, asked

    def _predicting(self, contexts: Any) -> tuple[Contexts, Requests]:
        if self._now.learner.snapshot.policy.most_trusted is None:
            raise UserError("None of the bandit's sub-agents predicts rewards.")
        return self._asked(contexts, adds_arms=False)


def load(run: Any) -> Bandit:
    """The bandit in a `RunDirectory`."""
    from mixture_agents.bandits.storage import runs

    learner, own, fingerprint = runs.read(runs.newest(run, say), say)
    if "table" in learner.progress:  # Its settings are saved again as those of a run on logs.
        learner.progress = {}
    bandit = Bandit.__new__(Bandit)
    bandit._start(learner, own, runs.config_of(run), {fingerprint})
    return bandit


def save(bandit: Bandit, root_dir: Any, force: bool, export: bool, is_whole: bool) -> None:
    """`Bandit.save`. Unless it `is_whole`, it writes the checkpoint and the summary alone."""
    from mixture_agents.bandits.storage import gin_text, runs

    with bandit._learning:
        now = bandit._now
        bandit._config = bandit._config or gin_text.write(now.learner.settings)
        run = runs.BanditRun(now.with_all_rows())
        run.published, run.own, run.exports = now.learner, bandit._own(now), export
        directory = runs.RunDirectory(os.fspath(root_dir))
        runs.save(directory, run, bandit._config, bandit._saves, force, is_whole)


def decide_each(bandit: Bandit, rows: list[dict[str, Any]]) -> list[dict[str, Any]]:
    """`decide` for each of a few rows, which is quicker than making a table of them."""
    now = bandit._now
    is_plain = len(rows) > 1 and not now.has_rules
    found = now.decide.together(rows, bandit._generator, bandit._ids) if is_plain else None
    return found or list(map(bandit.decide, rows))


def learner_of(bandit: Bandit) -> Learner:
    """The learner that the bandit now decides with. The caller must not change it."""
    return bandit._now.learner


def pacer_of(bandit: Bandit) -> Pacer:
    return bandit._pacer


def pace_on(bandit: Bandit, stored: dict[str, Any] | None) -> None:
    """Continues from a stored pacer's spending, if that pacer had the same limits."""
    bandit._pacer = Pacer(bandit._now.learner.rules, stored)


def adopt(bandit: Bandit, learner: Learner) -> None:
    """Replaces the bandit's learner. It keeps its ids and draws, and loses waiting rows."""
    with bandit._learning:
        bandit._now = Published(learner, bandit._now)
        bandit._pacer = bandit._pacer.under(learner.rules)


def say(line: str) -> None:
    level = logging.WARNING if line.startswith("Warning: ") else logging.INFO
    _LOGGER.log(level, "%s", line.strip().removeprefix("Warning: "))


def _after_fork() -> None:
    for bandit in list(_ALL):
        bandit._become_distinct()


if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_after_fork)
