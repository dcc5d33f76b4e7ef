import gc
import os
from importlib.metadata import version

import gin
import hypothesis
import pytest

from multi_component import installs  # The package selects Keras 2, before any test imports it.

# Tests spend far longer compiling programs than running them.
_XLA_FLAGS = ["--xla_backend_optimization_level=0", "--xla_llvm_disable_expensive_passes=true"]
if installs.is_full() and not version("tensorflow").startswith("2.15."):  # It has no such emitters.
    _XLA_FLAGS.append("--xla_cpu_use_fusion_emitters=false")
os.environ.setdefault("XLA_FLAGS", " ".join(_XLA_FLAGS))
gc.set_threshold(100_000)  # As the commands do: it makes tracing faster.
hypothesis.settings.register_profile(
    "quick", derandomize=True, deadline=None, max_examples=25, database=None
)
hypothesis.settings.load_profile("quick")


@pytest.fixture(autouse=installs.is_full(), scope="session")
def _cheap_graphs():
    """No optimiser, and no traceback for each op. The commands' processes have both."""
    import tensorflow as tf
    from tensorflow.python.util import tf_stack

    tf.config.optimizer.set_experimental_options({"disable_meta_optimizer": True})
    stack = tf_stack.extract_stack()
    tf_stack.extract_stack = lambda *_, **__: stack


@pytest.fixture(autouse=True)
def _fresh_settings_and_seeds():
    gin.clear_config()
    if installs.is_full():
        from multi_component import seeding

        seeding.seed_everything(0)


@pytest.fixture
def uncompiled(monkeypatch):
    """Steps run as plain graphs. For short runs, of agents that other tests compile."""
    from multi_component.harness import stepper
    from multi_component.tracing import own_function

    monkeypatch.setattr(stepper, "own_function", lambda function, *_, **__: own_function(function))
