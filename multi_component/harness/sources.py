"""What `--demonstrations`, `--baseline`, `--policy` and `--record` name. It needs no TensorFlow."""

import os
import re
from pathlib import Path

from multi_component.errors import UserError
from multi_component.harness.run_directory import RunDirectory

RANDOM, METADATA = "random", "metadata.json"
RECORDING_FORMATS = {".csv": "FORMAT csv", ".jsonl": "FORMAT json", ".parquet": "FORMAT parquet"}


def is_player(name: str) -> bool:
    """Whether it names something that acts, and not stored data."""
    path = Path(name)
    return RunDirectory(path).is_run if path.exists() else name == RANDOM or _is_function(name)


def player(flag: str, name: str) -> str:
    """`MODULE:FUNCTION`, `random`, or the absolute path of a run."""
    name = os.path.expanduser(name)
    if not is_player(name):
        raise UserError(f"{flag} takes MODULE:FUNCTION, a run directory or random; got {name!r}.")
    return os.path.abspath(name) if os.path.exists(name) else name


def demonstrations(name: str) -> str:
    """As `player`, or the absolute path of a file, a folder of parts or a Minari data set."""
    path = Path(name).expanduser()
    if is_player(str(path)):
        return player("--demonstrations", name)
    minari = Path(os.environ.get("MINARI_DATASETS_PATH", "~/.minari/datasets")).expanduser() / name
    if not path.exists() and not minari_data(minari):
        hint = " For a Minari data set, first run: minari download " + name
        raise UserError(
            f"No such file: {name}. --demonstrations takes a file of transitions, a Minari data "
            f"set, MODULE:FUNCTION or a run.{hint * bool(re.search(r'-v[0-9]+$', name))}"
        )
    return os.path.abspath(path if path.exists() else minari)


def minari_data(path: Path) -> Path | None:
    """The folder that Minari reads, if the path is a data set's."""
    return next((own for own in (path / "data", path) if (own / METADATA).is_file()), None)


def recording(name: str) -> Path:
    """A person's games cannot be made again, so no file is ever replaced."""
    path = Path(name).expanduser()
    if path.suffix.lower() not in RECORDING_FORMATS:
        raise UserError(f"--record's name must end in {', '.join(RECORDING_FORMATS)}; got {path}.")
    if path.exists():
        raise UserError(f"{path} exists: delete it, or give --record another name.")
    return path


def _is_function(name: str) -> bool:
    return re.fullmatch(r"[^:]+:\w+", name) is not None
