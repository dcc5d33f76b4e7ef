"""A bandit as a run directory, which the commands can go on with, and the reverse."""

import contextlib
import hashlib
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Any, ClassVar, NamedTuple

from mixture_agents.bandits.acting.pacing import Pacer
from mixture_agents.bandits.acting.snapshot import Requests
from mixture_agents.bandits.learning import log_training, units
from mixture_agents.bandits.learning.features import Say
from mixture_agents.bandits.learning.learner import Learner
from mixture_agents.bandits.settings import BanditSettings
from mixture_agents.bandits.storage import gin_text, state
from mixture_agents.data.columns import Table
from mixture_agents.data.table_format import LogColumns, TableFormat
from multi_component import installs, quiet
from multi_component.errors import UserError
from multi_component.harness import checkpoints, global_state, storage
from multi_component.harness.experiment import Curves, Experiment, Overview
from multi_component.harness.run_directory import RunDirectory

EXPERIMENT = "TableExperiment"
_SHOWN_BY_PERIOD = ("reward", "estimated_reward", "share", "mean_reward")


class Opened(NamedTuple):
    """A run's learner, what a `Bandit` has stored beside it, and the checkpoint's fingerprint."""

    learner: Learner
    own: dict[str, Any]
    fingerprint: str

    def with_all_rows(self) -> Learner:
        """A copy of the learner that has also learnt the rows which waited when it was saved."""
        learner = self.learner.copy()
        if waiting := self.own.get("waiting"):
            log_training.learn(learner, waiting, LogColumns(), None)
        return learner


class BanditRun(Experiment):
    """A learner as the harness saves and reports it.

    Attributes:
      bandit: The learner.
      published: The learner that decides, if rows that `bandit` has learnt are still waiting there.
      own: What a `Bandit` stores beside that.
    """

    figures = (
        Curves("Reward per decision", "reward"),
        Curves("The mixture's reward, estimated on rows not yet learnt", "estimated_reward"),
        Curves("Each sub-agent's share of the decisions", "share", stacked=True),
        Curves("Mean reward so far", "mean_reward"),
        Curves("Loss", "loss"),
    )
    configured_by: ClassVar[Mapping[str, Callable[[], Any]]] = {"form": TableFormat}
    has_plain_state = True

    def __init__(self, learner: Learner) -> None:
        self.bandit, self.exports = learner, installs.is_full()
        self.published: Learner | None = None
        self.own: dict[str, Any] = {}

    @property
    def metadata(self) -> dict[str, Any]:  # type: ignore[override]
        """Adds the columns, so that a command can check a file's header without reading the run."""
        types = self.bandit.features.encoding.types.items()
        columns = {name: {"kind": own.kind, "required": own.required} for name, own in types}
        return self.public_metadata | {"columns": columns, "erasures": self.bandit.erasures}

    @property
    def public_metadata(self) -> dict[str, Any]:  # type: ignore[override]
        """A run that has no checkpoint starts again from its file, and needs no more than this."""
        return {"label": self.bandit.features.label}

    @property
    def learner(self) -> dict[str, Any]:  # type: ignore[override]
        return dict.fromkeys(self.bandit.mixture.parts)

    @property
    def steps(self) -> int:
        return self.bandit.steps

    def write_state(self, folder: Path) -> None:
        state.write(folder, state.of(self.published or self.bandit) | {"bandit": self.own})

    def advance(self, to_step: int) -> None:
        """Does nothing, since this experiment has no rows to learn."""

    def measure(self) -> dict[str, float]:
        return self.bandit.record.measure(self.bandit.mixture.trained)

    def evaluate(self) -> dict[str, float]:
        return {}

    def export(self, directory: Path) -> None:
        with global_state.logging_restored(), quiet.routine_logs_dropped(True):
            with global_state.environment_restored(), quiet.start_up_muted():
                from mixture_agents.bandits.tf import export
            deciding = self.published or self.bandit
            export.write(directory, deciding.now(), deciding.settings.form)
        if ignored := deciding.rules.in_force:
            deciding.say(
                f"Warning: the export keeps no count and no unit, so it does not apply the "
                f"{' or the '.join(ignored)}. Decide with Bandit, mixture-serve or mixture-predict."
            )

    def results(self) -> dict[str, Any]:
        record = self.bandit.record
        return {
            "updates": {name: record.updates.get(name, 0) for name in self.bandit.mixture.trained},
            **record.mean_reward,
            "mixture_probabilities": self.bandit.mixture.trust,
            "arms": len(self.bandit.arms.playable),
        }

    def overview(self) -> Overview:
        from mixture_agents.bandits.evaluation import pages  # Matplotlib is slow to import.

        history, predicts = self.bandit.record.history, any(self.bandit.mixture.roles.predicts)
        replaced = _SHOWN_BY_PERIOD if history.rows and "table" not in self.bandit.progress else ()
        spent = Pacer(self.bandit.rules, self.own.get("pacing")).spent(self.bandit.arms)
        lead, figures = pages.overview(self.bandit, self.sample() if predicts else None, spent)
        return Overview(figures, replaced, lead)

    def sample(self) -> tuple[Requests, Table] | None:
        """Recent requests and their contexts, if there are any, for the report."""
        from mixture_agents.bandits.evaluation.counterfactual import requests_of

        rows = self.bandit.record.sample(self.bandit.arms)
        if not rows:
            return None
        shown = units.without(rows.contexts, self.bandit.settings.unit)
        return requests_of(self.bandit, rows)[0], shown

    @staticmethod
    def evaluate_export(*_: Any, **__: Any) -> dict[str, Any]:
        raise NotImplementedError


def newest(run: RunDirectory, say: Say) -> Path:
    """The newest checkpoint that is sound."""
    saved = checkpoints.newest_sound(run.checkpoints, say)
    if saved is None or not run.config.exists():
        raise UserError(f"{run.root} has no checkpoint yet: finish it with --resume.")
    return saved


def read(
    saved: Path, say: Say, settings: BanditSettings | None = None, is_whole: bool = True
) -> Opened:
    """A checkpoint of any format, under its run's own settings unless others are given."""
    if (saved / checkpoints.PLAIN_STATE).exists():
        stored = state.read(saved)
    else:
        with global_state.environment_restored(), quiet.start_up_muted():
            from mixture_agents.bandits.storage.migrations import to_format_4
        stored = to_format_4.state_of(saved)
    config = saved.parents[1] / "config.gin"
    learner = restored(stored, lambda: config.read_text("utf-8"), say, settings, is_whole)
    return Opened(learner, stored.get("bandit", {}), _fingerprint(saved))


def restored(
    stored: state.State,
    config: Callable[[], str],
    say: Say,
    settings: BanditSettings | None = None,
    is_whole: bool = True,
) -> Learner:
    """`config` gives the text of `config.gin`, which only a run with TF-Agents agents needs."""
    if settings is None and stored["settings"]:
        settings = state.unpacked(stored["settings"])
    elif settings is None:
        installs.require_full("A run with TF-Agents agents")
        from mixture_agents.bandits.tf import adapters

        settings = adapters.settings_of(config())
    return state.restored(stored, settings, say, is_whole)


def config_of(run: RunDirectory) -> str:
    return gin_text.continued(run.config.read_text(encoding="utf-8"))


def save(
    run: RunDirectory,
    experiment: BanditRun,
    config: str,
    own: set[str],
    force: bool,
    is_whole: bool,
) -> None:
    """Writes the run.

    Args:
      run: Where to write.
      experiment: What to write.
      config: The text of `config.gin`.
      own: The fingerprints of the checkpoints that this learner has gone on from. It gains that of
        the new one, even if the save then fails, so that it can be tried again.
      force: Whether another run in the directory is replaced.
      is_whole: Whether to write the report, and any export, besides the checkpoint.
    """
    from multi_component.harness import metrics, recorder

    facts, say = {"experiment": EXPERIMENT, **experiment.metadata}, experiment.bandit.say
    with run.held(reuse=True):
        latest, notes, since = checkpoints.newest_sound(run.checkpoints, say), {}, -1
        if latest and _fingerprint(latest) in own:
            notes, since = checkpoints.notes_of(latest), checkpoints.step_of(latest)
            opened = run.reopened(say, facts)
            checkpoints.drop_after(run.checkpoints, min(since, experiment.steps))
        elif force or not (latest or run.policy.exists()):
            opened = run.begun(facts)
        else:
            raise UserError(
                f"{run.root} holds another run, or one that has changed since this bandit was "
                "loaded or saved: choose another folder, or replace it with force=True."
            )
        with opened as place:
            storage.write_text(place.config, config)
            with contextlib.closing(metrics.MetricsLog(place, notes.get("metrics"))) as curves:
                for step, row in (p for p in experiment.bandit.record.curve if p[0] > since):
                    curves.append(step, row)
                try:
                    recorder.Recorder(place, experiment, curves).finish(is_whole)
                finally:
                    own.update(map(_fingerprint, checkpoints.newest_first(place.checkpoints)[:1]))
            if notes and notes["facts"].get("erasures", 0) != experiment.bandit.erasures:
                for earlier in checkpoints.newest_first(place.checkpoints)[1:]:
                    storage.remove(earlier)
                if run.serving.is_dir():
                    say(
                        f"Warning: {run.serving} has a service's decisions and versions, which "
                        "forget does not reach: send that service DELETE /v1/units/ID too."
                    )


def _fingerprint(checkpoint: Path) -> str:
    digest = hashlib.sha256((checkpoint / "notes.json").read_bytes())
    for path in (checkpoint / name for name in (checkpoints.PLAIN_STATE, "state.index")):
        digest.update(path.read_bytes() if path.exists() else b"")
    return digest.hexdigest()
