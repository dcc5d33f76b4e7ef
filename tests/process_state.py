"""The process-wide state that a library call must leave as it was."""

import faulthandler
import gc
import logging
import os
import random
import signal
import sys

import gin
import numpy as np


def process_state():
    loggers = [logging.root, *map(logging.getLogger, ("tensorflow", "ray"))]
    return {
        "bindings": gin.config_str(),
        "python seed": random.getstate(),
        "numpy seed": repr(np.random.get_state()),
        "signal handlers": [signal.getsignal(n) for n in (signal.SIGINT, signal.SIGTERM)],
        "blocked signals": signal.pthread_sigmask(signal.SIG_BLOCK, []),
        "hooks": (sys.excepthook, faulthandler.is_enabled()),
        "streams": (sys.stdout, sys.stderr, os.fstat(1).st_ino, os.fstat(2).st_ino),
        "environment": dict(os.environ),
        "gc": (gc.isenabled(), gc.get_threshold(), gc.get_freeze_count()),
        "root logger": (logging.root.level, list(logging.root.handlers)),
        "log filters": [list(logger.filters) for logger in loggers],
    }
