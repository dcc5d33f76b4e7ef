"""Keeps a Ray that we start from contacting any address but this machine's loopback.

Ray has no public setting for either of the two names that are replaced here, so `setup.py` pins it.
"""

import contextlib
import os
from collections.abc import Iterator

from multi_component.harness.global_state import replaced


@contextlib.contextmanager
def only() -> Iterator[None]:
    """Start Ray's nodes inside this block. The environment variables stay set, for its children."""
    os.environ["RAY_USAGE_STATS_ENABLED"] = "0"
    os.environ["RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER"] = "0"  # On any system, it means loopback.
    from ray._private import node, ray_constants

    with (
        # Ray reads the variable once, and may have been imported before it was set.
        replaced(ray_constants, "ENABLE_RAY_CLUSTER", False),
        # Even with no dashboard and no usage reports, this server asks clouds' metadata addresses.
        replaced(node.Node, "start_api_server", lambda *_, **__: None),
    ):
        yield
