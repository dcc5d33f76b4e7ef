import json
import signal

import gin
import pytest
from tensorboard.backend.event_processing.event_accumulator import EventAccumulator

from multi_component.errors import UserError
from multi_component.harness import commands, metrics
from multi_component.harness.run_directory import FORMAT_VERSION, RunDirectory
from multi_component.harness.settings import RunSettings
from tests.multi_component.harness.counting import CountingExperiment

CALLS = CountingExperiment.calls
BASE = [
    "RunSettings.experiment = @CountingExperiment",
    "RunSettings.log_every_steps = 10",
    "RunSettings.save_every_steps = 20",
]


def train(root, steps, *bindings, resume=False, force=False, init_from=None, **experiment):
    gin.clear_config()
    CALLS.clear()
    run = RunDirectory(root)
    given = [*BASE, *bindings, *(f"CountingExperiment.{k} = {v!r}" for k, v in experiment.items())]
    with run.held(reuse=resume or force):
        flags = {"RunSettings.steps": steps}
        source = init_from and RunDirectory(init_from)
        return commands.train(run, [], given, flags, resume=resume, init_from=source)


def rows(root):
    return metrics.read_rows(RunDirectory(root))


def files(root):
    return {str(path): path.read_bytes() for path in root.rglob("*") if path.is_file()}


def test_periods_are_absolute_steps_and_the_run_directory_is_complete(tmp_path):
    summary = train(tmp_path, 45, "RunSettings.eval_every_steps = 30")
    assert [(row["environment_steps"], row["window"]) for row in rows(tmp_path)] == [
        (12, 12), (20, 8), (32, 12), (40, 8), (48, 8),
    ]  # fmt: skip
    assert CALLS == [("evaluate", 32), ("evaluate", 48), "close"]
    assert json.loads((tmp_path / "summary.json").read_text()) == summary
    assert summary["format_version"] == FORMAT_VERSION
    assert (summary["environment_steps"], summary["score"]) == (48, 48)
    assert sorted(int(p.name[5:]) for p in (tmp_path / "checkpoints").iterdir()) == [40, 48]
    assert (tmp_path / "policy" / "steps").read_text() == "48"
    assert "CountingExperiment.batch = 4" in (tmp_path / "config.gin").read_text()


@pytest.mark.parametrize("row", [{"updates/a": 0}, {"updates/a": 1, "loss/a": 0.5}])
def test_only_a_run_with_no_update_is_warned_of(tmp_path, mocker, capsys, row):
    mocker.patch.object(CountingExperiment, "measure", return_value=row)
    train(tmp_path, 8)
    assert ("before its first update" in capsys.readouterr().err) == ("loss/a" not in row)


def test_the_default_log_period_grows_with_the_run():
    settings, step, count = RunSettings(CountingExperiment), 0, 0
    while step < 10**9:
        step, count = settings.next_log(step), count + 1
    assert (settings.next_log(0), count) == (256, 572)


@pytest.mark.parametrize("pause", [20, 24, 48])
def test_a_resumed_run_has_the_rows_of_an_uninterrupted_one(tmp_path, pause):
    train(tmp_path / "whole", 48)
    train(tmp_path / "parts", pause)
    assert train(tmp_path / "parts", 48, resume=True)["horizon"] == pause
    assert rows(tmp_path / "parts") == rows(tmp_path / "whole")
    events = EventAccumulator(str(tmp_path / "parts" / "tensorboard")).Reload()
    assert [event.step for event in events.Scalars("window")] == [12, 20, 32, 40, 48]


def test_a_crash_closes_once_and_resumes_without_doubled_rows(tmp_path):
    with pytest.raises(ValueError, match="broken"):
        train(tmp_path, 60, fail_at=39)
    assert CALLS == ["close"]
    train(tmp_path, 60, resume=True, fail_at=None)
    assert [row["environment_steps"] for row in rows(tmp_path)] == [12, 20, 32, 40, 52, 60]


@pytest.mark.parametrize("number", [signal.SIGINT, signal.SIGTERM])
def test_a_signal_saves_and_exports(tmp_path, number):
    before = signal.getsignal(number)
    summary = train(tmp_path, 10**9, signal_at=32, signal=int(number))
    assert (summary["environment_steps"], summary["stopped_by"]) == (32, number.name)
    assert (tmp_path / "policy" / "steps").read_text() == "32"
    assert (tmp_path / "checkpoints" / "step_000000000032").is_dir()
    assert (CALLS, signal.getsignal(number)) == (["close"], before)


def test_a_damaged_checkpoint_gives_way_to_the_one_before(tmp_path, capsys):
    train(tmp_path, 48)
    [data] = (tmp_path / "checkpoints" / "step_000000000048").glob("*.data-*")
    data.write_bytes(data.read_bytes()[::-1])
    assert train(tmp_path, 44, resume=True)["updates"] == {"a": 44}
    assert "step_000000000048 is damaged" in capsys.readouterr().err


def test_a_resume_says_what_changed_and_refuses_other_parts(tmp_path, capsys):
    train(tmp_path, 20)
    train(tmp_path, 20, resume=True, batch=2)
    assert capsys.readouterr().err.count("Changed: CountingExperiment.batch = 2 (was 4)\n") == 1
    before = files(tmp_path)
    with pytest.raises(UserError, match="--init_from"):
        train(tmp_path, 40, resume=True, name="b")
    for layers in (1, 3):
        with pytest.raises(UserError, match="cannot change its size or its parts"):
            train(tmp_path, 40, resume=True, layers=layers)
    assert files(tmp_path) == before


def test_init_from_carries_only_the_learner(tmp_path):
    train(tmp_path / "old", 20)
    summary = train(tmp_path / "new", 8, init_from=tmp_path / "old")
    assert (summary["environment_steps"], summary["updates"]) == (8, {"a": 28})


def test_a_used_or_held_directory_is_refused(tmp_path):
    train(tmp_path, 8)
    with pytest.raises(UserError, match="already holds a run"):
        train(tmp_path, 8)
    with RunDirectory(tmp_path).held(reuse=True), pytest.raises(UserError, match="in use"):
        train(tmp_path, 8, force=True)


def test_a_run_that_failed_before_its_first_save_is_simply_started_again(tmp_path):
    with pytest.raises(ValueError, match="broken"):
        train(tmp_path / "seed_1", 40, fail_at=12)
    assert train(tmp_path / "seed_1", 40)["environment_steps"] == 40
    with pytest.raises(UserError, match=r"holds no run: give one in it, such as .*seed_1"):
        RunDirectory(tmp_path).metadata()


def test_force_removes_only_the_run_and_only_once_the_new_one_works(tmp_path):
    train(tmp_path, 48)
    (tmp_path / "notes.txt").write_text("mine")
    before = files(tmp_path)
    with pytest.raises(ValueError, match="broken"):
        train(tmp_path, 8, force=True, fail_at=0)
    assert files(tmp_path) == before
    train(tmp_path, 8, force=True)
    assert (tmp_path / "notes.txt").read_text() == "mine"
    assert [p.name for p in (tmp_path / "checkpoints").iterdir()] == ["step_000000000008"]


def test_force_spares_a_folder_that_is_not_a_run(tmp_path):
    (tmp_path / "policy").mkdir()
    with pytest.raises(UserError, match="not a run"):
        train(tmp_path, 8, force=True)
    assert [path.name for path in tmp_path.iterdir()] == ["policy"]


def test_a_newer_format_is_refused(tmp_path):
    (tmp_path / "run.json").write_text('{"format_version": 99, "facts": {}}')
    with pytest.raises(UserError, match="format version 99"):
        train(tmp_path, 8, resume=True)


@pytest.mark.parametrize(
    ("binding", "message"),
    [
        ("CountingExperimnt.batch = 1", "CountingExperimnt"),
        ("CountingExperiment.bach = 1", "bach"),
        ("CountingExperiment.batch = (", "Bad gin"),
        ("CountingExperiment.batch = %TYPO", "TYPO"),
        ("RunSettings.experiment = @RunProblem", "must be a kind of Experiment"),
        ("RunSettings.save_every_steps = 0", "save_every_steps must be"),
        ("RunProblem.env = 'a'\nRunProblem.log = 'b'", "got --env and --log"),
    ],
)
def test_bad_settings_leave_nothing_behind(tmp_path, binding, message):
    with pytest.raises(UserError, match=message):
        train(tmp_path / "runs" / "new", 8, binding)
    assert list(tmp_path.iterdir()) == []


def test_a_flag_that_was_not_given_keeps_the_binding(tmp_path):
    assert train(tmp_path, None, "RunSettings.steps = 12")["environment_steps"] == 12


def test_evaluating_writes_nothing(tmp_path):
    train(tmp_path, 8)
    before = files(tmp_path)
    assert commands.evaluate(RunDirectory(tmp_path), [], {}, None) == {"steps": "8"}
    assert files(tmp_path) == before


def test_the_report_keeps_users_text_as_text(tmp_path):
    train(tmp_path, 40, name="_<script>$\\x$")
    page = (tmp_path / "report.html").read_text()
    assert "<script>" not in page
    assert page.count(">_&lt;script&gt;$\\x$<") == 2  # A caption and a legend.
    assert page.count("<svg") == 2


def test_a_setting_of_something_that_the_run_does_not_use_is_named(tmp_path, capsys):
    train(tmp_path, 8, "import multi_component.configurables", "ComponentPpoAgent.epochs = 3")
    warnings = [line for line in capsys.readouterr().err.splitlines() if "Warning" in line]
    assert warnings == [
        "Warning: ComponentPpoAgent.epochs has no effect, since this run does not use what it sets."
    ]
