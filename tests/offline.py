"""Runs a command in a network namespace that has only loopback, where the system allows it.

python -m tests.offline COMMAND...
"""

import fcntl
import functools
import os
import shutil
import socket
import struct
import subprocess
import sys

_UNSHARE = ["unshare", "--map-root-user", "--net"]
_INSIDE = "--inside"
_SET_FLAGS, _UP = 0x8914, 1


@functools.cache
def is_possible():
    return bool(shutil.which("unshare")) and not subprocess.run([*_UNSHARE, "true"]).returncode


def command(*words):
    prefix = [*_UNSHARE, sys.executable, __file__, _INSIDE] if is_possible() else []
    return [*prefix, *map(str, words)]


if __name__ == "__main__":
    if sys.argv[1] == _INSIDE:
        with socket.socket() as handle:
            fcntl.ioctl(handle, _SET_FLAGS, struct.pack("16sH22x", b"lo", _UP))
        words = sys.argv[2:]
    else:
        words = command(*sys.argv[1:])
    os.execvp(words[0], words)
