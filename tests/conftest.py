import gc
import os
import re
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

_LEFT_OUT = "It needs the full install, with Python 3.11."
_FULL_ONLY = re.compile(
    "No module named '(tensorflow|tf_agents|tensorboard|gymnasium|pettingzoo|pyspiel|ray|onnx"
    "|optuna|vowpalwabbit)|which the light install leaves out"
)


def _skipped_if_it_needs_the_full_install(report, path):
    """tests/light says what must work in the light install, so it is never skipped."""
    is_excused = not installs.is_full() and report.failed and path.parent.name != "light"
    errors = re.findall(r"^E .*", report.longreprtext, re.M) if is_excused else []
    if any(map(_FULL_ONLY.search, errors)):
        report.outcome, report.longrepr = "skipped", (__file__, 0, f"Skipped: {_LEFT_OUT}")
    return report


@pytest.hookimpl(wrapper=True)
def pytest_make_collect_report(collector):
    return _skipped_if_it_needs_the_full_install((yield), collector.path)


@pytest.hookimpl(wrapper=True)
def pytest_runtest_makereport(item):
    return _skipped_if_it_needs_the_full_install((yield), item.path)


def pytest_terminal_summary(terminalreporter):
    skipped = terminalreporter.stats.get("skipped", [])
    if count := sum(_LEFT_OUT in str(report.longrepr) for report in skipped):
        terminalreporter.write_line(
            f"This is the light install. {count} test files and tests need TensorFlow or an extra, "
            "and were skipped: they run with Python 3.11."
        )
    if count := sum("It needs PostgreSQL" in str(report.longrepr) for report in skipped):
        terminalreporter.write_line(
            f"{count} tests were skipped, since PostgreSQL's initdb or psycopg is not installed."
        )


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
    yield
    gin.clear_config()  # The next module's own fixtures are set up before this one is.


@pytest.fixture(scope="session")
def cluster():
    from tests.mixture_agents.serving import cluster as clusters

    if not clusters.programs():
        assert not os.environ.get("NEEDS_POSTGRESQL"), "PostgreSQL is not installed."
        pytest.skip("It needs PostgreSQL.")
    with clusters.Cluster() as started:
        yield started


@pytest.fixture
def uncompiled(monkeypatch):
    """Steps run as plain graphs. For short runs, of agents that other tests compile."""
    from multi_component.harness import stepper
    from multi_component.tracing import own_function

    monkeypatch.setattr(stepper, "own_function", lambda function, *_, **__: own_function(function))
