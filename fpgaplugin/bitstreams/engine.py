"""A card's management engine (FME), through the DFL or the OPAE driver. All of it blocks."""

import ctypes
import errno
import fcntl
import os
import struct
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, contextmanager
from pathlib import Path
from typing import Protocol

from attrs import frozen

from fpgaplugin.bitstreams.errors import ProgrammingError, Rejected
from fpgaplugin.drivers import dfl, sysfs
from fpgaplugin.hardware import Card, Port, Region

# argsz, flags, port_id, buffer_size, buffer_address, and for OPAE the status that it writes back.
_PORT_PR = {"dfl": (0xB680, struct.Struct("=IIIIQ")), "opae": (0xB580, struct.Struct("=IIIIQ8x"))}
# By bit of that status.
_OPAE_CAUSES = (
    "operation error",
    "CRC error",
    "incompatible image",
    "protocol error",
    "FIFO overflow",
    "timeout",
    "secure load error",
)


class Engine(Protocol):
    def hold(self, port: Port) -> AbstractContextManager[object]:
        """Keep everyone else off a port, or raise ProgrammingError if anyone has it open."""

    def program(self, port: Port, payload: memoryview) -> None:
        """Raises Rejected if the card saw the payload, and ProgrammingError if it did not."""


#: Opens a card's engine, waiting for any other fpgaplugin process that has it.
OpenEngine = Callable[[Card, Region], AbstractContextManager[Engine]]


def in_use(part: Port | Region) -> ProgrammingError:
    return ProgrammingError(
        f"{part.name} is open in another process, so it was left as it is; "
        "stop that process, which may belong to a pod that was force-deleted"
    )


@contextmanager
def _opened(dev_root: Path, part: Port | Region, flags: int = 0) -> Iterator[int]:
    path = dev_root / part.nodes[0].name
    try:
        _check_identity(part, os.stat(path))  # first, since opening the wrong port would reset it
        node = os.open(path, os.O_RDWR | flags)
    except OSError as error:
        if error.errno == errno.EBUSY:
            raise in_use(part) from None
        denied = "; this takes root, and in a pod privilege" * isinstance(error, PermissionError)
        raise ProgrammingError(f"cannot open {path}: {error.strerror}{denied}") from None
    try:
        _check_identity(part, os.fstat(node))
        yield node
    finally:
        os.close(node)


def _check_identity(part: Port | Region, node: os.stat_result) -> None:
    """A rescan can give a node's name to another card. The sysfs path has the PCI address in it."""
    if sysfs.read(f"{part.path}/dev") != f"{os.major(node.st_rdev)}:{os.minor(node.st_rdev)}":
        raise ProgrammingError(
            f"the node {part.name} is not this card's, most likely because of a rescan; try again"
        )


@frozen
class _DriverEngine:
    dev_root: Path
    driver: str
    region: Region
    node: int

    def hold(self, port: Port) -> AbstractContextManager[object]:
        # The driver itself would program a port that is in use.
        return _opened(self.dev_root, port, os.O_EXCL)

    def program(self, port: Port, payload: memoryview) -> None:
        number, layout = _PORT_PR[self.driver]
        address = ctypes.addressof(ctypes.c_char.from_buffer(payload))
        request = bytearray(layout.pack(layout.size, 0, port.index, len(payload), address))
        try:
            fcntl.ioctl(self.node, number, request)
        except OSError as error:
            if error.errno in (errno.EIO, errno.ETIMEDOUT):
                raise Rejected(self._reason(request) or error.strerror) from None
            raise ProgrammingError(
                f"the driver refused to program {port.name}: {error.strerror}"
            ) from None
        if causes := _opae_causes(request):
            raise Rejected(causes)

    def _reason(self, request: bytearray) -> str | None:
        return _opae_causes(request) or dfl.programming_failure(self.region.path)


def _opae_causes(request: bytearray) -> str:
    status = struct.unpack_from("=Q", request, 24)[0] if len(request) > 24 else 0
    return ", ".join(cause for bit, cause in enumerate(_OPAE_CAUSES) if status >> bit & 1)


def through_driver(dev_root: Path) -> OpenEngine:
    @contextmanager
    def open_engine(card: Card, region: Region) -> Iterator[Engine]:
        with _opened(dev_root, region) as node:
            # Not O_EXCL, which would shut out monitoring tools. A process that is killed keeps the
            # lock until its ioctl has ended, so its successor never looks too early.
            fcntl.flock(node, fcntl.LOCK_EX)
            yield _DriverEngine(dev_root, card.driver, region, node)

    return open_engine
