"""The Python programs in each release's manual still run.

Each file in `programs/` holds one page's samples, in order; a number in its name is the format
version of the release. They test the public interface, so they are never edited. Their suffix
keeps formatters and renaming tools away from them.
"""

import os
import sys
from pathlib import Path

import pytest

PROGRAMS = sorted(Path(__file__).with_name("programs").glob("*.txt"))


@pytest.mark.slow
@pytest.mark.parametrize("program", PROGRAMS, ids=lambda program: program.stem)
def test_a_released_program_runs(program, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.syspath_prepend(tmp_path)
    monkeypatch.setenv("PATH", str(Path(sys.executable).parent), prepend=os.pathsep)
    script = tmp_path / "sample.py"  # AutoGraph reads a function's source.
    script.write_bytes(program.read_bytes())
    try:
        exec(compile(script.read_bytes(), script, "exec"), {"__name__": "__main__"})
    finally:  # The present manual's samples write and import modules of the same names.
        for module in tmp_path.glob("*.py"):
            sys.modules.pop(module.stem, None)
