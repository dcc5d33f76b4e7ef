"""mixture-eval: scores a run's policy and prints one JSON object.

  mixture-eval --root_dir=runs/mine --log=tuesday.csv --report=verdict.html
  mixture-eval --root_dir=runs/mine --baseline=rules:reorder

With no --data or --log, it uses the run's own table, log, environment or game.
For a log it says whether to ship, and a terminal gets a table. It changes no run.
"""

import json
import sys
from pathlib import Path
from typing import Any

from absl import flags

from mixture_agents.api import preflight
from mixture_agents.bandits.evaluation import text
from mixture_agents.bin import launch, level_flags
from mixture_agents.self_play.opponent_names import parse_opponent
from multi_component import installs
from multi_component.errors import UserError
from multi_component.harness import sources
from multi_component.harness.run_directory import RunDirectory

launch.define_problem_flags("env", "opponent", *launch.TABLE_AND_LOG)
_EPISODES = flags.DEFINE_integer(
    "episodes",
    None,
    "Episodes (default: until Ctrl-C, or 100 to compare or record), games (1,000, or 100 a pair of "
    "levels) or rows (all).",
    lower_bound=1,
)
_BASELINE = flags.DEFINE_string(
    "baseline",
    None,
    "What to beat: a run, or in an environment MODULE:FUNCTION. Default: a log's policy.",
)
_POLICY = flags.DEFINE_string(
    "policy", None, "MODULE:FUNCTION, random or a run, to play in the export's place."
)
_RECORD = flags.DEFINE_string(
    "record", None, "A new .csv, .jsonl or .parquet for the transitions played."
)
_REPORT = flags.DEFINE_string("report", None, "A page to write the verdict to, ending in .html.")
_FAIL = flags.DEFINE_bool("fail_unless_ship", False, "Exit with 3 unless the verdict is to ship.")
_BEST = flags.DEFINE_bool("best", False, "Score best_policy/, and not the last policy.")
_VIDEO = flags.DEFINE_string("video", None, "A .gif or .mp4 to record episodes in, by default 3.")
_LEVELS = flags.DEFINE_bool(
    "levels", False, "In a game: list the levels of difficulty, and rate them."
)
_NOT_SHIPPED, _FILMED_EPISODES, _COMPARED_EPISODES = 3, 3, 100
_EPISODIC, _GAMES = "EpisodicExperiment", "SelfPlayExperiment"


def _evaluate() -> int:
    if not launch.ROOT_DIR.value:
        return _evaluate_alone()
    run, problem = launch.existing_run(), launch.problem_flags()
    files = {key.partition(".")[2]: value for key, value in problem.items()}
    options = _verdict_options(run, has_log=bool(files["log"]))
    options |= _episode_options(run.metadata()["experiment"])
    options |= {"is_best": True} if _BEST.value and run.exported(best=True) else {}
    if files["env"] and launch.is_bandit(run):
        raise UserError("--env is for a run in an environment or a game.")
    options |= _game_options(run, files["opponent"])
    if files["data"] or files["log"]:
        preflight.check_columns(files, run, launch.GIN_PARAMS.value)
    commands = launch.load_commands()
    scores = commands.evaluate(run, launch.GIN_PARAMS.value, problem, _episodes(), **options)
    print(_format(scores))
    return _NOT_SHIPPED if _FAIL.value and scores["verdict"]["decision"] != "ship" else 0


def _evaluate_alone() -> int:
    """Plays --policy in --env."""
    if not _POLICY.value:
        raise UserError("--root_dir is required (see --help)")
    problem = launch.problem_flags()
    env = problem["RunProblem.env"] or ""
    is_game = env.startswith(("openspiel:", "pettingzoo:"))
    for flag in (flag for flag in (_REPORT, _FAIL, _BEST, _LEVELS) if flag.value):
        raise UserError(f"--{flag.name} needs a run: give --root_dir.")
    if problem["RunProblem.opponent"] and not is_game:
        raise UserError("--opponent is for a game.")
    options = _episode_options(_GAMES if is_game else _EPISODIC)
    installs.require_full("An environment or a game")
    commands = launch.load_commands()
    method = "self_play.gin" if is_game else "ppo.gin"
    scores = commands.evaluate_alone(
        method, launch.GIN_PARAMS.value, problem, _episodes(), **options
    )
    print(_format(scores))
    return 0


def _episodes() -> int | None:
    if _EPISODES.value or _VIDEO.value:
        return _EPISODES.value or _FILMED_EPISODES
    is_compared = _BASELINE.value and not flags.FLAGS["log"].value
    return _COMPARED_EPISODES if _RECORD.value or is_compared else None


def _verdict_options(run: RunDirectory, has_log: bool) -> dict[str, Any]:
    options: dict[str, Path] = {}
    own = (_BASELINE, _REPORT, _FAIL) if launch.is_bandit(run) else (_REPORT, _FAIL)
    for flag in (flag for flag in own if flag.value):
        if not has_log or not launch.is_bandit(run):
            raise UserError(f"--{flag.name} is for a bandit's verdict, and needs --log.")
    if _BASELINE.value and launch.is_bandit(run):
        baseline = RunDirectory(_BASELINE.value)
        if not launch.is_bandit(baseline):
            raise UserError(f"{baseline.root} is not a run on a table or a log.")
        options["baseline"] = baseline.root
    if _REPORT.value:
        options["report"] = launch.page_path("report", _REPORT.value)
    return options


def _episode_options(kind: str) -> dict[str, Any]:
    for flag in (flag for flag in (_BEST, _VIDEO) if flag.value):
        if kind != _EPISODIC:
            raise UserError(f"--{flag.name} is for one agent's run in an environment.")
    for flag in (flag for flag in (_POLICY, _RECORD) if flag.value):
        if kind not in (_EPISODIC, _GAMES) or _LEVELS.value:
            raise UserError(f"--{flag.name} is for playing in an environment or a game.")
    own = [_BEST.name, *(flag.name for flag in flags.FLAGS.get_flags_for_module(level_flags))]
    for name in (name for name in own if _POLICY.value and flags.FLAGS[name].present):
        raise UserError(f"--{name} is for the run's own policy, which --policy replaces.")
    options: dict[str, Any] = {}
    if _POLICY.value:
        options["player"] = sources.player("--policy", _POLICY.value)
    if _RECORD.value:
        options["record_path"] = sources.recording(_RECORD.value)
    if _BASELINE.value and kind == _GAMES:
        raise UserError("In a game, give what the bot is to beat as --opponent.")
    if _BASELINE.value and kind == _EPISODIC:
        options["baseline"] = sources.player("--baseline", _BASELINE.value)
    if _VIDEO.value:
        options["video_path"] = path = Path(_VIDEO.value).expanduser()
        if path.suffix.lower() not in (".gif", ".mp4") or path.is_dir():
            raise UserError(f"--video must be a file whose name ends in .gif or .mp4; got {path}.")
    return options


def _game_options(run: RunDirectory, opponent: str | None) -> dict[str, Any]:
    level = level_flags.from_flags(run)
    if opponent:
        parse_opponent(opponent)
    if level_flags.is_game(run):
        return {"level": level, "lists_levels": _LEVELS.value}
    if opponent or _LEVELS.value:
        raise UserError(f"--{'opponent' if opponent else 'levels'} is for a self-play run.")
    return {}


def _format(scores: dict[str, Any]) -> str:
    if "verdict" in scores and sys.stdout.isatty():
        return text.for_a_terminal(scores)
    if "levels" in scores and sys.stdout.isatty():
        rows = [list(scores["levels"][0]), *(row.values() for row in scores["levels"])]
        return "\n".join("".join(f"{cell!s:<23}" for cell in row).rstrip() for row in rows)
    return json.dumps(scores)


def main() -> None:
    launch.run(__name__, _evaluate, also=[level_flags.__name__], needs_run=False)


if __name__ == "__main__":
    main()
