"""A card's management engine (FME), through the DFL or the OPAE driver. All of it blocks."""

import ctypes
import errno
import fcntl
import os
import struct
from collections.abc import Iterator
from contextlib import AbstractContextManager, contextmanager
from pathlib import Path

from attrs import evolve, frozen

from fpgaplugin.drivers.intel.card import IntelDriver, interpret_id
from fpgaplugin.drivers.linux import sysfs, vfio
from fpgaplugin.drivers.operations import Aftermath, Engine, ProgrammingError, Rejected, in_use
from fpgaplugin.drivers.probe import Discovery, Probe
from fpgaplugin.hardware import Card, Fault, Port, Reason, Region

# By bit of the status that the OPAE driver writes back.
_OPAE_CAUSES = (
    "operation error",
    "CRC error",
    "incompatible image",
    "protocol error",
    "FIFO overflow",
    "timeout",
    "secure load error",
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
    if isinstance(part, Port) and part.place:
        is_its_own = vfio.group_of(part.path) == part.group
    else:
        number = f"{os.major(node.st_rdev)}:{os.minor(node.st_rdev)}"
        is_its_own = sysfs.read(f"{part.path}/dev") == number
    if not is_its_own:
        raise ProgrammingError(
            f"the node {part.name} is not this card's, most likely because of a rescan; try again"
        )


@frozen
class _DriverEngine:
    dev_root: Path
    driver: IntelDriver
    region: Region
    node: int

    def hold(self, port: Port) -> AbstractContextManager[object]:
        # The driver itself would program a port that is in use. A VFIO group's node can be open
        # only once, and opening it does nothing to its functions.
        return _opened(self.dev_root, port, os.O_EXCL)

    def program(self, port: Port, payload: memoryview) -> None:
        number, layout = self.driver.port_pr[0], struct.Struct(self.driver.port_pr[1])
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
        return _opae_causes(request) or self.driver.programming_failure(self.region.path)


def _opae_causes(request: bytearray) -> str:
    status = struct.unpack_from("=Q", request, 24)[0] if len(request) > 24 else 0
    return ", ".join(cause for bit, cause in enumerate(_OPAE_CAUSES) if status >> bit & 1)


@frozen
class FmeProgramming:
    driver: IntelDriver

    @contextmanager
    def open(self, dev_root: Path, card: Card, region: Region) -> Iterator[Engine]:
        with _opened(dev_root, region) as node:
            # Not O_EXCL, which would shut out monitoring tools. A process that is killed keeps the
            # lock until its ioctl has ended, so its successor never looks too early.
            fcntl.flock(node, fcntl.LOCK_EX)
            yield _DriverEngine(dev_root, self.driver, region, node)

    def read_interface(self, discovery: Discovery, region: Region) -> str:
        interface = self.driver.read_interface(Probe(discovery), region.path)
        if isinstance(interface, Fault):
            raise ProgrammingError(f"{region.name} cannot be used: {interface.detail}")
        return interface

    def _opaque_fault(self, port: str, fme: str) -> Fault | None:
        if not os.path.lexists(f"{port}/id"):
            return Fault(Reason.INCOMPLETE, "its driver is not bound")
        return self.driver.manager_fault(fme)

    def read_port(self, card: Card, port: Port) -> Port:
        if port.place:
            return port
        if port.opaque and card.region:
            loaded = self._opaque_fault(port.path, card.region.path) or "0"
        else:
            loaded = interpret_id("afu_id", sysfs.read(f"{port.path}/afu_id"))
        if not isinstance(loaded, Fault):
            return evolve(port, function_id=loaded if int(loaded, 16) else None, fault=None)
        if loaded.reason is not Reason.PROGRAMMING:
            raise ProgrammingError(f"{port.name} cannot be used: {loaded.detail}")
        if failure := card.region and self.driver.programming_failure(card.region.path):
            raise ProgrammingError(
                f"{port.name} is stuck since the card rejected an image ({failure}); "
                f"drain {card.id} and bind its PCI driver again"
            )
        raise ProgrammingError(f"{port.name} is being programmed, or is stuck after a failure")

    def aftermath(self, port: str, region: str) -> Aftermath | None:
        if not self.driver.port_name.fullmatch(os.path.basename(port)):
            return None
        loaded = sysfs.read(f"{port}/afu_id")
        if loaded == errno.EBUSY or (loaded == errno.ENOENT and self.driver.manager_fault(region)):
            return Aftermath(busy=True, failure=self.driver.programming_failure(region))
        return Aftermath(function_id=loaded if isinstance(loaded, str) else None)
