"""Sets up a process that is ours alone: a command's, or that of one of the seeds."""

import contextlib
import gc
import importlib
import logging
import os
import warnings

import absl.logging

from multi_component.harness import devices
from multi_component.quiet import stderr_muted


def start_tensorflow(gpu: bool, verbose: bool) -> None:
    """Registers the gin names, and so imports TensorFlow if it is installed. The effects last.

    Args:
      gpu: Whether the machine's GPUs stay visible.
      verbose: Whether the libraries' messages and warnings are shown.
    """
    prepare(gpu, verbose)
    gc.disable()  # Importing makes millions of objects that live on, and collecting scans them all.
    if not verbose:
        warnings.simplefilter("ignore")
    with contextlib.nullcontext() if verbose else stderr_muted():
        importlib.import_module("mixture_agents.configurables")
    prepare(gpu, verbose)  # Importing has set the loggers' levels.
    gc.freeze()  # Or Python would spend two seconds at exit on taking TensorFlow's modules apart.
    gc.set_threshold(100_000)  # Tracing makes many long-lived objects too.
    gc.enable()


def prepare(gpu: bool, verbose: bool) -> None:
    """The part of that which imports nothing, for a command that may never need TensorFlow."""
    if not gpu:
        devices.hide_gpus()
    if not verbose:
        os.environ.setdefault("TF_CPP_MIN_LOG_LEVEL", "3")
        os.environ.setdefault("SDL_AUDIODRIVER", "dummy")  # Or pygame complains with no sound card.
        absl.logging.set_verbosity(absl.logging.FATAL)
        logging.getLogger("tensorflow").setLevel(logging.ERROR)
