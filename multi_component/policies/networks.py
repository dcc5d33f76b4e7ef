"""The networks of actors and critics.

They are plain `tf.Module`s: every variable exists after construction, `copy.deepcopy` gives an
independent network, and tracing is quicker than through Keras layers.
"""

import dataclasses
import math
from collections.abc import Sequence

import tensorflow as tf

from multi_component import seeding
from multi_component.errors import UserError, check_count
from multi_component.policies.observations import Inputs
from multi_component.policies.trunks import Trunk, TrunkSource

_ACTIVATIONS = {"relu": tf.nn.relu, "tanh": tf.tanh, "elu": tf.nn.elu, "swish": tf.nn.silu}
# (filters, kernel side, stride). The large stack is that of Mnih et al. 2015.
_LARGE_CONVOLUTIONS = ((32, 8, 4), (64, 4, 2), (64, 3, 1))
_SMALL_CONVOLUTIONS = ((16, 3, 1), (32, 3, 2))
_LARGE_IMAGE_SIDE = 36
_JOINING_UNITS = 64  # With no hidden layer, an action's value could not depend on the state.


@dataclasses.dataclass(frozen=True)
class Architecture:
    """Hidden layers. They also read a GRU of `memory_size` units, if that is not 0.

    A `trunk` takes the place of the convolutions, and of the observation as their input.
    """

    hidden_sizes: Sequence[int]
    activation: str = "relu"
    memory_size: int = 0
    trunk: TrunkSource | None = None

    def __deepcopy__(self, memo: object) -> "Architecture":
        return self

    def __post_init__(self) -> None:
        if not isinstance(self.hidden_sizes, Sequence) or not (self.hidden_sizes or self.trunk):
            raise UserError(f"Layer sizes must be a list, as (64, 64); got {self.hidden_sizes!r}.")
        for size in self.hidden_sizes:
            check_count("A layer's size", size)
        check_count("memory_size", self.memory_size, minimum=0)
        if self.activation not in _ACTIVATIONS:
            raise UserError(f"No activation {self.activation!r}: use {', '.join(_ACTIVATIONS)}.")


class Dense(tf.Module):
    """An affine map of the last axis. Its weights start with variance `gain ** 2 / inputs`."""

    def __init__(self, inputs: int, outputs: int, gain: float = 1.0) -> None:
        super().__init__()
        self.kernel = _weights([inputs, outputs], gain)
        self.bias = tf.Variable(tf.zeros([outputs]))

    def __call__(self, rows: tf.Tensor) -> tf.Tensor:
        return tf.matmul(rows, self.kernel) + self.bias


class Convolutions(tf.Module):
    """Maps `[N, height, width, channels]` to `[N, size]`."""

    def __init__(self, shape: tuple[int, ...]) -> None:
        super().__init__()
        height, width, channels = shape
        is_large = min(height, width) >= _LARGE_IMAGE_SIDE
        self._layers = []
        for filters, side, stride in _LARGE_CONVOLUTIONS if is_large else _SMALL_CONVOLUTIONS:
            kernel = _weights([side, side, channels, filters], math.sqrt(2))
            self._layers.append((kernel, tf.Variable(tf.zeros([filters])), stride))
            height, width = (height - side) // stride + 1, (width - side) // stride + 1
            channels = filters
        self.size = height * width * channels

    def __call__(self, images: tf.Tensor) -> tf.Tensor:
        for kernel, bias, stride in self._layers:
            images = tf.nn.relu(tf.nn.conv2d(images, kernel, stride, "VALID") + bias)
        return tf.reshape(images, [-1, self.size])


class Gru(tf.Module):
    """A gated recurrent unit (Cho et al. 2014)."""

    def __init__(self, inputs: int, size: int) -> None:
        super().__init__()
        self._size = size
        self._from_input = Dense(inputs, 3 * size)
        self._from_memory = Dense(size, 3 * size)

    def __call__(self, rows: tf.Tensor, memory: tf.Tensor | None, first: tf.Tensor) -> tf.Tensor:
        """Returns the memory after each of `[B * T]` rows. `[B, T]` `first` resets it."""
        inputs = tf.reshape(self._from_input(rows), [-1, first.shape[1], 3 * self._size])
        memory = tf.zeros_like(inputs[:, 0, : self._size]) if memory is None else memory
        memories = []
        for projected, is_first in zip(
            tf.unstack(inputs, axis=1), tf.unstack(first, axis=1), strict=True
        ):
            memory = self._step(projected, tf.where(is_first[:, None], 0.0, memory))
            memories.append(memory)
        return tf.reshape(tf.stack(memories, 1), [-1, self._size])

    def _step(self, projected: tf.Tensor, memory: tf.Tensor) -> tf.Tensor:
        sizes = [2 * self._size, self._size]
        input_gates, input_part = tf.split(projected, sizes, -1)
        memory_gates, memory_part = tf.split(self._from_memory(memory), sizes, -1)
        # The bias of 1 starts the gates open, so early gradients reach further back.
        update_gate, reset_gate = tf.split(tf.sigmoid(input_gates + memory_gates + 1.0), 2, -1)
        candidate = tf.tanh(input_part + reset_gate * memory_part)
        return update_gate * memory + (1 - update_gate) * candidate


class Network(tf.Module):
    """Maps `[B, T]` inputs to `[B, T, outputs]`.

    Args:
      shapes: The shapes of one row of inputs.
      architecture: The hidden layers.
      outputs: The size of the last layer, which is linear.
      gain: The scale of the last layer's initial weights.
      late_inputs: Features of a row that the memory must not see, such as a critic's action.
    """

    def __init__(
        self,
        shapes: Inputs,
        architecture: Architecture,
        outputs: int,
        gain: float = 1.0,
        late_inputs: int = 0,
    ) -> None:
        super().__init__()
        self._activation = architecture.activation
        self._trunk = Trunk(architecture.trunk, shapes.whole) if architecture.trunk else None
        self._convolutions = [Convolutions(shape) for shape in shapes.images if not self._trunk]
        size = self._trunk.size if self._trunk else shapes.vector
        size += (shapes.memory or 0) + sum(stack.size for stack in self._convolutions)
        self._gru = Gru(size, architecture.memory_size) if architecture.memory_size else None
        size += architecture.memory_size + late_inputs
        self._hidden = []
        for units in architecture.hidden_sizes or [_JOINING_UNITS] * bool(late_inputs):
            self._hidden.append(Dense(size, units))
            size = units
        self._last = Dense(size, outputs, gain)

    @property
    def is_trained(self) -> tf.Tensor:
        """Whether the last bias has moved from its start at 0."""
        return tf.reduce_any(tf.not_equal(self._last.bias, 0.0))

    def start_at(self, value: tf.Tensor) -> None:
        """Centres every output of a network that is not trained yet on `value`."""
        self._last.bias.assign(tf.where(self.is_trained, self._last.bias, value))

    def __call__(
        self,
        inputs: Inputs,
        first: tf.Tensor,
        memory: tf.Tensor | None = None,
        late: tf.Tensor | None = None,
    ) -> tuple[tf.Tensor, tf.Tensor | None]:
        """Returns the outputs and the memory after the last step. Memory starts as 0 if None."""
        outer = tf.shape(first)

        def as_rows(values: tf.Tensor) -> tf.Tensor:
            return tf.reshape(values, [tf.size(first), *values.shape[2:]])

        rows = [as_rows(own) for own in tf.nest.flatten((inputs.vector, inputs.memory))]
        if self._trunk:
            rows[0] = self._trunk(tf.nest.map_structure(as_rows, inputs.whole))
        for stack, images in zip(self._convolutions, inputs.images, strict=not self._trunk):
            rows.append(stack(as_rows(images)))
        if self._gru:
            rows.append(self._gru(tf.concat(rows, -1), memory, first))
            memory = _unflatten(rows[-1], outer)[:, -1]
        if late is not None:
            rows.append(tf.reshape(late, [-1, late.shape[-1]]))
        hidden = tf.concat(rows, -1)
        for layer in self._hidden:
            hidden = _ACTIVATIONS[self._activation](layer(hidden))
        return _unflatten(self._last(hidden), outer), memory


def _unflatten(rows: tf.Tensor, outer: tf.Tensor) -> tf.Tensor:
    return tf.reshape(rows, tf.concat([outer, [rows.shape[-1]]], 0))


def _weights(shape: list[int], gain: float) -> tf.Variable:
    bound = gain * math.sqrt(3 / math.prod(shape[:-1]))
    return tf.Variable(tf.random.stateless_uniform(shape, seeding.fresh(), -bound, bound))
