"""Graphs that are traced once, when they are first needed."""

import functools
from collections.abc import Callable
from typing import Any

import tensorflow as tf


def traced(function: Callable[..., Any], *specs: tf.TensorSpec) -> Callable[..., Any]:
    """Returns `function` as a graph, to be called with tensors that fit `specs`.

    A plain `tf.function` is traced again for each of its callers when it is saved, and warns of
    retracing when one process builds several from the same code.
    """
    concrete = functools.cache(tf.function(function, specs, autograph=False).get_concrete_function)
    return lambda *tensors: concrete()(*tensors)
