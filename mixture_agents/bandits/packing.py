"""Large JSON values as one short text, so that a run's metadata stays small."""

import base64
import json
import zlib
from typing import Any


def pack(value: Any) -> str:
    return base64.b64encode(zlib.compress(json.dumps(value).encode(), 3)).decode()


def unpack(text: str) -> Any:
    return json.loads(zlib.decompress(base64.b64decode(text)))
