"""Sets up a process that is ours alone: a command's, or that of one of the seeds."""

import gc
import importlib
import logging
import os
import warnings

import absl.logging

from multi_component.harness import devices
from multi_component.quiet import stderr_muted


def start_tensorflow(gpu: bool, verbose: bool) -> None:
    """Imports TensorFlow and registers the gin names. The effects last as long as the process.

    Args:
      gpu: Whether the machine's GPUs stay visible.
      verbose: Whether the libraries' messages and warnings are shown.
    """
    if not gpu:
        devices.hide_gpus()
    gc.disable()  # Importing makes millions of objects that live on, and collecting scans them all.
    if verbose:
        importlib.import_module("mixture_agents.configurables")
    else:
        _import_quietly()
    gc.freeze()  # Or Python would spend two seconds at exit on taking TensorFlow's modules apart.
    gc.set_threshold(100_000)  # Tracing makes many long-lived objects too.
    gc.enable()


def _import_quietly() -> None:
    os.environ.setdefault("TF_CPP_MIN_LOG_LEVEL", "3")
    warnings.simplefilter("ignore")
    with stderr_muted():
        importlib.import_module("mixture_agents.configurables")
    absl.logging.set_verbosity(absl.logging.FATAL)
    logging.getLogger("tensorflow").setLevel(logging.ERROR)
