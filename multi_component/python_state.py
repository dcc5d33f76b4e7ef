"""State that lives in Python and NumPy, inside a TensorFlow checkpoint."""

import abc
from typing import Any

import tensorflow as tf

from multi_component import plain_state


class PythonState(tf.train.experimental.PythonState):
    """Saves JSON values, with arrays anywhere among them. Nothing is pickled."""

    @abc.abstractmethod
    def get_state(self) -> Any:
        """Returns the values to save."""

    @abc.abstractmethod
    def set_state(self, state: Any) -> None:
        """Restores what `get_state` returned. Tuples come back as lists."""

    def serialize(self) -> bytes:
        return plain_state.dumps(self.get_state())

    def deserialize(self, string_value: bytes) -> None:
        self.set_state(plain_state.loads(string_value))
