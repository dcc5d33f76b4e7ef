import gc
import os

import gin
import hypothesis
import pytest

import multi_component  # noqa: F401 - selects Keras 2 before any test imports tf_agents.

# Tests spend far longer compiling programs than running them.
os.environ.setdefault("XLA_FLAGS", "--xla_backend_optimization_level=0")
gc.set_threshold(100_000)  # As the commands do: it makes tracing faster.
hypothesis.settings.register_profile(
    "quick", derandomize=True, deadline=None, max_examples=25, database=None
)
hypothesis.settings.load_profile("quick")


@pytest.fixture(autouse=True)
def _fresh_settings_and_seeds():
    from multi_component import seeding

    gin.clear_config()
    seeding.seed_everything(0)
