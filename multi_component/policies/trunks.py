"""A user's Keras network as the first part of an actor or a critic."""

from collections.abc import Callable
from typing import Any

import tensorflow as tf

from multi_component.errors import UserError

TrunkSource = Callable[..., Any]  # A Keras layer or model, or a function that makes one.


class Trunk(tf.Module):
    """Maps `[N, ...]` observations to `[N, size]`. Each has a network of its own.

    A layer that is given is copied, with its weights, so one may serve the actor and the critics.
    """

    def __init__(self, source: TrunkSource, observation_spec: Any) -> None:
        super().__init__()
        is_layer = isinstance(source, tf.keras.layers.Layer)
        layer = _clone(source) if is_layer else source() if callable(source) else source
        if not isinstance(layer, tf.keras.layers.Layer):
            raise UserError(
                "trunk must be a layer or a model of tf.keras, or a function that makes one; got "
                f"{type(layer).__module__}.{type(layer).__name__}."
            )
        features = layer(
            tf.nest.map_structure(lambda s: tf.zeros([1, *s.shape], s.dtype), observation_spec)
        )
        if not tf.is_tensor(features):
            raise UserError("trunk must give one tensor of features.")
        if is_layer and source.built:  # type: ignore[attr-defined]
            layer.set_weights(source.get_weights())  # type: ignore[attr-defined]
        self.size = features.shape.num_elements()
        # The layer is kept out of reach, so that checkpoints and exports hold only its weights.
        self._parts = lambda: (layer, source, observation_spec)
        self._weights = list(layer.weights)

    @property
    def frozen(self) -> list[tf.Variable]:
        return self._parts()[0].non_trainable_weights

    def __call__(self, observation: Any) -> tf.Tensor:
        features = self._parts()[0](observation, training=False)
        return tf.reshape(tf.cast(features, tf.float32), [-1, self.size])

    def __deepcopy__(self, memo: dict[int, Any]) -> "Trunk":
        layer, *arguments = self._parts()
        twin = Trunk(*arguments)
        twin._parts()[0].set_weights(layer.get_weights())
        return twin


def trained_variables(module: tf.Module) -> list[tf.Variable]:
    """Keras marks a frozen layer, and not its variables."""
    trunks = (part for part in module.submodules if isinstance(part, Trunk))
    frozen = {variable.ref() for trunk in trunks for variable in trunk.frozen}
    return [variable for variable in module.trainable_variables if variable.ref() not in frozen]


def _clone(layer: Any) -> Any:
    try:
        if type(layer) is tf.keras.Sequential or getattr(layer, "inputs", None):
            return tf.keras.models.clone_model(layer)
        return type(layer).from_config(layer.get_config())
    except (NotImplementedError, TypeError, ValueError) as error:
        raise UserError("Keras cannot copy the trunk: give a function that makes it.") from error
