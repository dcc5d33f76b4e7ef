"""State that lives in Python and NumPy, inside a TensorFlow checkpoint."""

import abc
import io
import json
from typing import Any

import numpy as np
import tensorflow as tf


class PythonState(tf.train.experimental.PythonState):
    """Saves JSON values, with arrays anywhere among them. Nothing is pickled."""

    @abc.abstractmethod
    def get_state(self) -> Any:
        """Returns the values to save."""

    @abc.abstractmethod
    def set_state(self, state: Any) -> None:
        """Restores what `get_state` returned. Tuples come back as lists."""

    def serialize(self) -> bytes:
        arrays: list[np.ndarray] = []

        def set_aside(array: Any) -> dict[str, int]:
            arrays.append(np.asarray(array))
            return {"array": len(arrays) - 1}

        text, file = json.dumps(self.get_state(), default=set_aside), io.BytesIO()
        np.savez(file, *arrays, json=np.frombuffer(text.encode(), np.uint8))
        return file.getvalue()

    def deserialize(self, string_value: bytes) -> None:
        with np.load(io.BytesIO(string_value), allow_pickle=False) as file:

            def put_back(entry: dict[str, Any]) -> Any:
                return file[f"arr_{entry['array']}"] if list(entry) == ["array"] else entry

            self.set_state(json.loads(file["json"].tobytes(), object_hook=put_back))
