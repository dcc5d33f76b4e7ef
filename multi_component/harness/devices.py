"""Keeps a run on the CPU unless a GPU is asked for, so that every machine behaves as tested."""

import contextlib
import os

_VISIBLE, _NONE = "CUDA_VISIBLE_DEVICES", "-1"


def hide_gpus() -> None:
    """Hides the GPUs from this process and its children. Call it before TensorFlow is used."""
    os.environ[_VISIBLE] = _NONE


def gpus_are_hidden() -> bool:
    return os.environ.get(_VISIBLE) == _NONE


def placed(gpu: bool) -> contextlib.AbstractContextManager[None]:
    """Without `gpu`, the block's work goes to the CPU. The process's devices stay as they are."""
    import tensorflow as tf

    if gpu or not tf.config.get_visible_devices("GPU"):
        return contextlib.nullcontext()
    return tf.device("/CPU:0")
