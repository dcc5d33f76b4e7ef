"""Stores a small run of each kind in today's format: python -m tests.stored.make"""

import os
import shutil
import tempfile
from pathlib import Path

import gin

from benchmarks import kinds
from multi_component.harness.run_directory import FORMAT_VERSION


def main():
    stored = Path(__file__).resolve().with_name(f"format_{FORMAT_VERSION}")
    if stored.with_suffix(".tar.xz").exists():
        raise SystemExit(f"{stored.name} is stored already, and must never be remade.")
    with tempfile.TemporaryDirectory() as folder:
        os.chdir(folder)
        kinds.write_inputs(Path(), log_rows=4096)
        for name, kind in kinds.KINDS.items():
            gin.clear_config()
            kind.job(Path(name), kind.span).run()
            shutil.rmtree(Path(name, "tensorboard"))  # A resume writes it afresh.
        shutil.make_archive(str(stored), "xztar")


if __name__ == "__main__":
    main()
