"""The same packages as ../setup.py installs, without TensorFlow's and TF-Agents' requirements."""

import runpy
from pathlib import Path

from setuptools import setup

full = runpy.run_path(str(Path(__file__).resolve().parents[1] / "setup.py"))
setup(
    name="mixture-agents-light",
    description="The contextual bandit of mixture-agents and its service, without TensorFlow.",
    install_requires=full["LIGHT"],
    extras_require=full["EXTRAS"],
    package_dir={name: f"../{name}" for name in full["SHARED"]["packages"] if "." not in name},
    **full["SHARED"],
)
