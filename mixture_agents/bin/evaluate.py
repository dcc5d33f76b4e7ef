"""mixture-eval: scores a run's policy and prints one JSON object.

  mixture-eval --root_dir=runs/mine --log=tuesday.csv --report=verdict.html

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
from multi_component.errors import UserError
from multi_component.harness.run_directory import RunDirectory

launch.define_problem_flags("opponent", *launch.TABLE_AND_LOG)
_EPISODES = flags.DEFINE_integer(
    "episodes",
    None,
    "Episodes (default: until Ctrl-C), games (1,000, or 100 a pair of levels) or rows (all).",
    lower_bound=1,
)
_BASELINE = flags.DEFINE_string("baseline", None, "A run to beat. Default: the log's own policy.")
_REPORT = flags.DEFINE_string("report", None, "A page to write the verdict to, ending in .html.")
_FAIL = flags.DEFINE_bool("fail_unless_ship", False, "Exit with 3 unless the verdict is to ship.")
_BEST = flags.DEFINE_bool("best", False, "Score best_policy/, and not the last policy.")
_VIDEO = flags.DEFINE_string("video", None, "A .gif or .mp4 to record episodes in, by default 3.")
_LEVELS = flags.DEFINE_bool(
    "levels", False, "In a game: list the levels of difficulty, and rate them."
)
_NOT_SHIPPED, _RECORDED_EPISODES = 3, 3


def _evaluate() -> int:
    run, problem = launch.existing_run(), launch.problem_flags()
    files = {key.partition(".")[2]: value for key, value in problem.items()}
    options = _verdict_options(run, has_log=bool(files["log"])) | _episode_options(run)
    options |= _game_options(run, files["opponent"])
    episodes = _EPISODES.value or (_RECORDED_EPISODES if _VIDEO.value else None)
    if files["data"] or files["log"]:
        preflight.check_columns(files, run, launch.GIN_PARAMS.value)
    commands = launch.load_commands()
    scores = commands.evaluate(run, launch.GIN_PARAMS.value, problem, episodes, **options)
    print(_format(scores))
    return _NOT_SHIPPED if _FAIL.value and scores["verdict"]["decision"] != "ship" else 0


def _verdict_options(run: RunDirectory, has_log: bool) -> dict[str, Any]:
    options: dict[str, Path] = {}
    for flag in (flag for flag in (_BASELINE, _REPORT, _FAIL) if flag.value):
        if not has_log or not launch.is_bandit(run):
            raise UserError(f"--{flag.name} is for a bandit's verdict, and needs --log.")
    if _BASELINE.value:
        baseline = RunDirectory(_BASELINE.value)
        if not launch.is_bandit(baseline):
            raise UserError(f"{baseline.root} is not a run on a table or a log.")
        options["baseline"] = baseline.root
    if _REPORT.value:
        options["report"] = launch.page_path("report", _REPORT.value)
    return options


def _episode_options(run: RunDirectory) -> dict[str, Any]:
    for flag in (flag for flag in (_BEST, _VIDEO) if flag.value):
        if run.metadata()["experiment"] != "EpisodicExperiment":
            raise UserError(f"--{flag.name} is for one agent's run in an environment.")
    options: dict[str, Any] = {"is_best": True} if _BEST.value and run.exported(best=True) else {}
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
    launch.run(__name__, _evaluate, also=[level_flags.__name__])


if __name__ == "__main__":
    main()
