"""Points `tf.keras` at Keras 2, which TF-Agents needs and TensorFlow 2.16 stopped choosing."""

import importlib.metadata
import os
import sys


def select_keras_2() -> None:
    """Selects Keras 2, or raises ImportError if `tf.keras` is already Keras 3."""
    if importlib.metadata.version("keras").startswith("2."):
        return
    os.environ["TF_USE_LEGACY_KERAS"] = "1"
    tensorflow = sys.modules.get("tensorflow")
    if tensorflow and not tensorflow.keras.Model.__module__.startswith("tf_keras"):
        raise ImportError(
            "tf.keras was already loaded as Keras 3, and TF-Agents needs Keras 2: import "
            "mixture_agents or multi_component before the first use of tf.keras or tf_agents."
        )
