"""The object that a program decides with, and teaches."""

import contextlib
import dataclasses
import logging
import os
import secrets
import threading
from collections.abc import Callable, Iterator, Sequence
from pathlib import Path
from typing import Any

from mixture_agents.bandits import (
    catalogue_model,
    deciding,
    export,
    gin_text,
    given_arms,
    intake,
    logged,
    requests,
    runs,
    scoring,
)
from mixture_agents.bandits.answers import Answerer, Contexts
from mixture_agents.bandits.arms import Arms
from mixture_agents.bandits.catalogue import Catalogue
from mixture_agents.bandits.evaluation import Evaluation
from mixture_agents.bandits.learner import Learner
from mixture_agents.bandits.log_source import LoggedRows
from mixture_agents.bandits.models import defaults
from mixture_agents.bandits.settings import DECIDING, EVALUATING, BanditSettings, check_floor
from mixture_agents.bandits.trial import Trial
from mixture_agents.data import frames
from mixture_agents.data.contexts import available
from mixture_agents.data.log import Log
from mixture_agents.data.memory import MemorySource
from mixture_agents.data.source import Source
from mixture_agents.data.table_format import (
    ACTION,
    REWARD,
    STAND_INS,
    TableFormat,
)
from multi_component.errors import UserError
from multi_component.harness import config
from multi_component.harness.run_directory import RunDirectory
from multi_component.harness.settings import next_log_step

_LOGGER = logging.getLogger("mixture_agents")
_ROWS_PER_TURN = 1024  # That `learn` takes before `decide` may have its turn.


class Bandit:
    """A contextual bandit that mixes several learners, and finds out which to trust.

    It starts with no data, and learns the context's columns from the rows that it is taught. Any
    number of threads may use it at once. It reports what is new in a log at level INFO, and what
    it cannot learn from at level WARNING, on the logger `mixture_agents`.

    Args:
      arms: A list of names, or a table of items with the id first. An item's other columns are
        features, through which similar arms learn from each other. Arms that are given as numbers
        come back as numbers. None is for requests that all list their own `candidates`.
      seed: Repeats the decisions, given the same calls. By default they differ each time.
      exploration_floor: The probability that a decision is a uniformly random arm, so that its log
        can judge other policies.
      sub_agents: Classes or functions that make bandit agents, ours or TF-Agents', from
        `time_step_spec` and `action_spec`. Give their other arguments with `functools.partial`.
      mixture: A mixture's class, which is called with `agents`.

    Raises:
      ValueError: There are fewer than two arms, or over 2,000,000; an arm is listed twice; or
        another argument is out of its range.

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
        exploration_floor: float = 0.05,
        sub_agents: Sequence[Callable[..., Any]] | None = None,
        mixture: Callable[..., Any] | None = None,
    ) -> None:
        check_floor("exploration_floor", exploration_floor)
        is_default = sub_agents is None and mixture is None
        settings = BanditSettings(
            defaults.SUB_AGENTS if sub_agents is None else sub_agents,
            mixture or defaults.MIXTURE,
            secrets.randbits(31) if seed is None else seed,
            TableFormat.plain(),
            serving_floor=float(exploration_floor),
            bindings=config.isolated if is_default else contextlib.nullcontext,
        )
        metadata = given_arms.starting_metadata(arms, settings, _log)
        learner = Learner(settings, metadata, True, _log)
        if isinstance(metadata.arms, Catalogue):
            _log(catalogue_model.describe(settings, len(metadata.arms.names)))
        learner.update(draws=None if seed is None else 0)
        self._start(LoggedRows(learner), gin_text.write(settings) if is_default else None, set())

    @classmethod
    def _from_run(cls, run: RunDirectory) -> "Bandit":
        bandit, restored = cls.__new__(cls), runs.restore(run, _log)
        bandit._start(restored.rows, restored.config, {restored.fingerprint})
        return bandit

    def _start(self, rows: LoggedRows, gin_config: str | None, checkpoints: set[str]) -> None:
        self._rows, self._learner, self._settings = rows, rows.learner, rows.learner.settings
        self._config, self._checkpoints = gin_config, checkpoints
        draws = self._learner.metadata.draws
        key = secrets.randbits(31) if draws is None else self._settings.key(DECIDING)
        self._answer = Answerer(deciding.Seeds(key, draws or 0))
        self._listed: set[str] = set()  # The names that have been seen among available actions.
        self._curve: list[tuple[int, dict[str, float]]] = []
        self._policy: export.BanditPolicy | None = None
        # `_learning` keeps the state from changing. It changes only while `_deciding` is held too.
        self._learning, self._deciding = threading.Lock(), threading.Lock()
        self._steps = rows.stepper.steps

    @property
    def arms(self) -> list[Any]:
        """The arms that may be played."""
        metadata = self._learner.metadata
        return given_arms.values(metadata.arms.playable, metadata.arm_type).tolist()

    def decide(self, contexts: Any = None, *, greedy: bool = False, top_k: int = 1) -> Any:
        """Chooses an arm for each context, or ranks several.

        Args:
          contexts: One mapping of scalars, or a table: a dict of columns, a list of dicts, or a
            pandas, Polars or Arrow table. None is one decision with no context. A column
            `available_actions` lists the arms that may be played in its row, and a new name there
            is a new arm. A column `candidates` lists mappings, each with an `id`, new or not, and
            its features for this request.
          greedy: Whether to play the arm that seems best, and not explore.
          top_k: How many distinct arms to show. Above 1, each context gets a row for each
            `position`, which counts from 1, and one mapping gets a list of them.

        Returns:
          A copy of the same kind, with five more columns: `action`; `propensity`, the probability
          with which it was played; `mixture_agent_id`, the sub-agent that was drawn; a unique
          `decision_id`; and `policy_version`. An earlier decision's columns and its `reward` are
          left out. Add a `reward`, and it is a log for `learn`.

        Raises:
          ValueError: A column that the bandit has learnt is missing or has a value of the wrong
            type; or a row has no arm to play, over 10,000 candidates, or one of them twice; or
            `candidates` would delete sub-agents that have learnt with a model for each arm.

        Example:
          >>> from mixture_agents import Bandit
          >>> bandit = Bandit(["a", "b", "c"])
          >>> bandit.decide({"age": [31, 58], "available_actions": [["a"], ["c"]]})["action"]
          ['a', 'c']
        """
        requests.check_top_k(top_k, self._learner.metadata)
        with self._held_for(contexts, adds_arms=True) as given:
            decider = self._learner.model.decider(bool(greedy))
            return self._answer(self._current_policy(), decider, given, int(top_k))

    def learn(
        self, log: Any, *, propensity: str | None = None, weight: str | None = None
    ) -> dict[str, int]:
        """Learns from decisions and their rewards, any number at a time.

        The whole log is checked first, so one that is refused changes nothing. A new action becomes
        a new arm. Every other column is a part of the context, so leave out what is not known at
        the time of a decision. A column that the first log lacked may be left out later too.

        Args:
          log: What `decide` takes, or the path of a file, with the columns `action`, `propensity`
            and `reward`. A row with no reward yet is skipped, and can be given again later. Each
            `decision_id` counts once. Rows in memory that have none count each time.
          propensity: For a log that has no such column. "shares" takes each arm's share of its
            rows, which assumes random assignment, as in an A/B test. "none" is for other history.
          weight: The column that says how many decisions each row stands for, in a table of counts.
            From then on it has that meaning in every log that has it.

        Returns:
          The counts `rows_learnt`, `rows_without_reward`, `rows_already_learnt` and
          `rows_with_wild_reward`. A wild reward is far beyond all others, and is not learnt.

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
        with self._learning, self._opened(log) as source:
            if not source.rows and not source.is_file:
                return dict.fromkeys(["rows_learnt", *intake.SKIPPED], 0)
            rows = self._read(source, propensity, weight)
            arms = intake.arms_after(self._learner.arms, rows, False, self._learner.most_arms)
            checked = self._rows.check(rows, arms)
            with self._changing():
                self._rows.begin(checked)
            while self._rows.left:
                self._learn_a_turn()
        return {"rows_learnt": checked.intake.fresh, **checked.intake.skipped()}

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
          supports no conclusion.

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
        with self._learning, self._opened(log) as source:
            if not source.rows and not source.is_file:
                raise UserError("The log has no rows.")
            policy = export.live_policy(self._learner, self._rows.metadata, self._steps)
            seeds = deciding.Seeds(self._settings.key(EVALUATING))
            return Evaluation(Trial(policy, self._read(source, propensity, weight), seeds)).scores()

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
        with self._held_for(contexts) as given:
            policy = self._predicting()
            return scoring.table(policy, given.frame, given.requests(policy))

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
        with self._held_for(context) as given:
            policy = self._predicting()
            return scoring.explain(
                policy, self._learner.model, given.reader, given.requests(policy)
            )

    def save(self, root_dir: str | os.PathLike[str], *, force: bool = False) -> None:
        """Writes an ordinary run directory, with a checkpoint, an export and a report.

        `mixture_agents.load` and the commands can go on with it. It may be saved there again.

        Args:
          root_dir: The folder, which is made if need be.
          force: Whether to replace a run there that this bandit did not come from.

        Raises:
          ValueError: The folder holds another run, or is in use. Or a sub-agent or the mixture is
            made by something that gin cannot name, such as a lambda.

        Example:
          >>> import mixture_agents
          >>> mixture_agents.Bandit(["a", "b"]).save("runs/offers")
          >>> mixture_agents.load("runs/offers").arms
          ['a', 'b']
        """
        with self._learning:
            self._config = self._config or gin_text.write(self._settings)
            if self._learner.metadata.draws is not None:
                self._learner.update(draws=self._answer.seeds.used)
            run, state = RunDirectory(os.fspath(root_dir)), (self._rows, self._config, self._curve)
            self._checkpoints.add(runs.save(run, *state, self._checkpoints, force))

    def __repr__(self) -> str:
        return f"<Bandit of {len(self.arms):,} arms, with {self._steps:,} rows learnt>"

    def _learn_a_turn(self) -> None:
        """The turns, like the curves' points, end at steps that do not depend on the calls."""
        log_at = next_log_step(self._steps, None)
        with self._changing():
            self._rows.advance(min(log_at, self._steps + _ROWS_PER_TURN))
        if self._steps >= log_at:
            self._curve.append(
                (self._steps, self._rows.means.measure() | self._rows.stepper.measure())
            )

    @contextlib.contextmanager
    def _changing(self) -> Iterator[None]:
        with self._deciding:
            try:
                yield
            finally:
                self._steps, self._policy = self._rows.stepper.steps, None

    @contextlib.contextmanager
    def _held_for(self, contexts: Any, adds_arms: bool = False) -> Iterator[Contexts]:
        """Holds the policy still. The first sound rows with candidates give it a catalogue."""
        learner = self._learner
        given = Contexts(contexts, learner.metadata.columns, self._settings)
        if requests.needs_catalogue(given.reader, learner.metadata):
            with self._learning, self._changing():
                learner.check_takes_candidates()
                self._set_arms(Catalogue.of(learner.arms), given)
        elif adds_arms and (listed := available(given.reader, {})):
            names = sorted({name for own in listed.lists for name in own or ()} - self._listed)
            if requests.warn_of_new(learner.arms, names, given.reader, _log):
                with self._learning, self._changing():
                    self._set_arms(requests.with_new(learner.arms, names, given.reader), given)
            self._listed.update(names)
        with self._deciding:
            yield given

    def _set_arms(self, arms: Arms | Catalogue, given: Contexts) -> None:
        """Changes nothing if the contexts would then be refused."""
        self._learner.check_arms(arms)
        metadata = dataclasses.replace(self._learner.metadata, arms=arms)
        given.requests(dataclasses.replace(self._current_policy(), metadata=metadata))
        self._rows.set_arms(arms)

    def _current_policy(self) -> export.BanditPolicy:
        learner = self._learner
        self._policy = self._policy or export.live_policy(learner, learner.metadata, self._steps)
        return self._policy

    def _predicting(self) -> export.BanditPolicy:
        if not self._learner.model.predicts_rewards:
            raise UserError("None of the bandit's sub-agents predicts rewards.")
        return self._current_policy()

    def _read(self, source: Source, propensity: str | None, weight: str | None) -> Log:
        """A stand-in that the run's first log needed is not assumed of every later one."""
        stored = self._settings.log_columns
        usual = None if stored.propensity in STAND_INS else stored.propensity
        names = dataclasses.replace(stored, propensity=propensity or usual)
        return logged.read(source, names, self._learner.metadata, weight)

    def _opened(self, log: Any) -> contextlib.AbstractContextManager[Source]:
        settings, metadata = self._settings, self._learner.metadata
        if isinstance(log, str | os.PathLike):
            path = Path(os.path.abspath(Path(log).expanduser()))
            return contextlib.closing(
                logged.open_file(path, settings.log_columns, metadata, settings.form)
            )
        known = [ACTION, REWARD, *filter(None, vars(settings.log_columns).values())]
        known += self._learner.encoder.encoding.columns
        return contextlib.closing(
            MemorySource(frames.as_frame(log, known), "The log", settings.form)
        )


def load(run: RunDirectory) -> Bandit:
    return Bandit._from_run(run)


def prepare_to_serve(bandit: Bandit) -> Learner:
    """Traces its training. Columns that it learns from now on may be left out: callers differ."""
    bandit._learner.requires_new_columns = False
    bandit._rows.advance(bandit._steps)
    return bandit._learner


def policy_of(bandit: Bandit) -> export.BanditPolicy:
    return bandit._current_policy()


def _log(line: str) -> None:
    level = logging.WARNING if line.startswith("Warning: ") else logging.INFO
    _LOGGER.log(level, "%s", line.strip().removeprefix("Warning: "))
