"""Settings for the whole process, to be made before gRPC is loaded or a thread starts."""

import ctypes
import os
from contextlib import suppress

_M_ARENA_MAX = -8


def prepare() -> None:
    os.environ.setdefault("GRPC_VERBOSITY", "NONE")  # its C core would write past our logging
    os.environ.setdefault("GRPC_ENABLE_FORK_SUPPORT", "0")
    # glibc gives threads heaps of their own. Ours come and go, and take turns under the GIL, so
    # all that those heaps do is fragment: by 7 MiB over 100,000 events.
    with suppress(AttributeError):  # another C library
        ctypes.CDLL(None).mallopt(_M_ARENA_MAX, 1)
