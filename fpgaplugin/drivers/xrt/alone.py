"""A program that runs another with one render node in sight: alone.py NODE COMMAND...

XRT's tools keep open every card that they can see. Each would then look busy for as long as one
is loaded, and a reset of any would kill the tool. This imports nothing of ours, to start at once.
"""

import ctypes
import os
import sys
from contextlib import suppress

_NEW_MOUNTS, _BIND, _RECURSIVE, _PRIVATE = 0x20000, 0x1000, 0x4000, 0x40000
_NOT_STARTED = 127


def _call(name: str, *arguments: bytes | int | None) -> None:
    if getattr(ctypes.CDLL(None, use_errno=True), name)(*arguments):
        raise OSError(ctypes.get_errno(), name)


def _hide_the_others(node: bytes) -> None:
    _call("unshare", _NEW_MOUNTS)
    _call("mount", None, b"/", None, _RECURSIVE | _PRIVATE, None)  # or all would lose them
    place = os.open(node, os.O_PATH)
    _call("mount", b"tmpfs", os.path.dirname(node), b"tmpfs", 0, None)
    os.mknod(node)
    _call("mount", b"/proc/self/fd/%d" % place, node, None, _BIND, None)


if __name__ == "__main__":
    with suppress(OSError):  # a user who may not mount can still load
        _hide_the_others(os.fsencode(sys.argv[1]))
    try:
        os.execvp(sys.argv[2], sys.argv[2:])
    except OSError as error:
        print(f"{sys.argv[2]}: {error.strerror}", file=sys.stderr)
        sys.exit(_NOT_STARTED)
