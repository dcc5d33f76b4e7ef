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


def own_function(function: Callable[..., Any], jit_compile: bool | None = None) -> Any:
    """A `tf.function` for one object.

    TensorFlow counts traces by the function's code, so the fifth such object would get a warning of
    retracing. A partial has no code, and is counted apart.
    """
    return tf.function(functools.partial(function), jit_compile=jit_compile, autograph=False)
