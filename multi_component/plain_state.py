"""JSON values with arrays anywhere among them, as the bytes of one `.npz`. Nothing is pickled."""

import io
import json
import zipfile
from typing import Any

import numpy as np


def dumps(state: Any, compression: int = zipfile.ZIP_STORED) -> bytes:
    """Equal states give equal bytes."""
    arrays: dict[str, np.ndarray] = {}

    def set_aside(array: Any) -> dict[str, int]:
        arrays[f"arr_{len(arrays)}"] = np.asarray(array)
        return {"array": len(arrays) - 1}

    arrays["json"] = np.frombuffer(json.dumps(state, default=set_aside).encode(), np.uint8)
    with zipfile.ZipFile(file := io.BytesIO(), "w") as archive:
        for name, values in arrays.items():
            np.lib.format.write_array(entry := io.BytesIO(), values, allow_pickle=False)
            archive.writestr(zipfile.ZipInfo(f"{name}.npy"), entry.getbuffer(), compression, 1)
    return file.getvalue()


def loads(stored: bytes) -> Any:
    """Tuples come back as lists."""
    with np.load(io.BytesIO(stored), allow_pickle=False) as file:

        def put_back(entry: dict[str, Any]) -> Any:
            is_array = list(entry) == ["array"] and isinstance(entry["array"], int)
            return file[f"arr_{entry['array']}"] if is_array else entry

        return json.loads(file["json"].tobytes(), object_hook=put_back)
