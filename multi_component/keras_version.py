"""Points `tf.keras` at Keras 2, which TF-Agents needs and TensorFlow 2.16 stopped choosing."""

import importlib.metadata
import os
import sys

from multi_component import installs


def select_keras_2() -> None:
    """Selects Keras 2, or raises ImportError if `tf.keras` is already Keras 3."""
    if not installs.is_full() or importlib.metadata.version("keras").startswith("2."):
        return
    os.environ["TF_USE_LEGACY_KERAS"] = "1"
    tensorflow = sys.modules.get("tensorflow")
    if tensorflow is None:
        return
    if not tensorflow.keras.Model.__module__.startswith("tf_keras"):
        raise ImportError(
            "tf.keras was already loaded as Keras 3, and TF-Agents needs Keras 2: import "
            "mixture_agents or multi_component before the first use of tf.keras or tf_agents."
        )
    # Or a later `import tensorflow.keras` would find Keras 3, on the path set before the variable.
    tensorflow.__path__.insert(0, os.path.join(sys.modules["tf_keras"].__path__[0], "api", "_v2"))
