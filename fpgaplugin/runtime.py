"""Settings for the whole process, to be made before gRPC is loaded or a thread starts."""

import ctypes
import gc
import io
import linecache
import os
import sys
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from types import ModuleType
from typing import NoReturn

_M_ARENA_MAX = -8


def prepare() -> None:
    os.environ.setdefault("GRPC_VERBOSITY", "NONE")  # its C core would write past our logging
    os.environ.setdefault("GRPC_ENABLE_FORK_SUPPORT", "0")
    for stream in sys.stdout, sys.stderr:
        if isinstance(stream, io.TextIOWrapper):  # a locale may lack a character, such as °
            stream.reconfigure(errors="backslashreplace")
    # glibc gives threads heaps of their own. Ours come and go, and take turns under the GIL, so
    # all that those heaps do is fragment: by 7 MiB over 100,000 events.
    with suppress(AttributeError):  # another C library
        ctypes.CDLL(None).mallopt(_M_ARENA_MAX, 1)


@contextmanager
def loading() -> Iterator[None]:
    """What imports make lasts as long as the process, so no collection need search it."""
    gc.disable()
    try:
        yield
    finally:
        linecache.clearcache()  # attrs keeps the source of the methods that it generates there
        gc.freeze()
        gc.enable()


def leave_out(name: str) -> None:
    """Keep a module from loading with its package. Whatever is taken from it raises if called."""

    def refuse(*arguments: object, **keywords: object) -> NoReturn:
        raise RuntimeError(f"{name} was left out of this process")

    class Absent(ModuleType):
        def __getattr__(self, attribute: str) -> object:
            if attribute.startswith("__"):
                raise AttributeError(attribute)
            return refuse

    sys.modules.setdefault(name, Absent(name))
