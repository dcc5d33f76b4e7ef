"""Reads stored demonstrations, of either kind."""

from pathlib import Path

from multi_component.demonstrations import minari_data, transitions_file
from multi_component.demonstrations.fitting import Spaces
from multi_component.demonstrations.steps import Steps
from multi_component.harness import sources
from multi_component.harness.experiment import Setup


def read(name: str, spaces: Spaces, setup: Setup) -> Steps:
    if folder := sources.minari_data(Path(name)):
        return minari_data.read(folder, spaces, setup.log)
    with setup.open_table(Path(name), transitions_file.HEADER_NAMES) as table:
        return transitions_file.read(table, spaces, setup.log)
