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

from fpgaplugin.drivers.images import Clocks, Platform
from fpgaplugin.drivers.intel import user_clocks
from fpgaplugin.drivers.intel.card import IntelDriver, interpret_id
from fpgaplugin.drivers.intel.formats import platform_of
from fpgaplugin.drivers.linux import nodes, sysfs
from fpgaplugin.drivers.linux.host import Host
from fpgaplugin.drivers.operations import Aftermath, Engine, OperationError, Rejected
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


@frozen
class _DriverEngine(Engine):
    dev_root: Path
    driver: IntelDriver
    region: Region
    node: int

    def hold(self, port: Port) -> AbstractContextManager[object]:
        # The driver itself would program a port that is in use. A VFIO group's node can be open
        # only once, and opening it does nothing to its functions.
        return nodes.held(self.dev_root, port)

    def program(self, port: Port, payload: memoryview) -> None:
        number, layout = self.driver.port_pr[0], struct.Struct(self.driver.port_pr[1])
        address = ctypes.addressof(ctypes.c_char.from_buffer(payload))
        request = bytearray(layout.pack(layout.size, 0, port.index, len(payload), address))
        try:
            fcntl.ioctl(self.node, number, request)
        except OSError as error:
            if error.errno in (errno.EIO, errno.ETIMEDOUT):
                raise Rejected(self._reason(request) or error.strerror) from None
            raise OperationError(
                f"the driver refused to program {port.name}: {error.strerror}"
            ) from None
        if causes := _opae_causes(request):
            raise Rejected(causes)

    def set_clocks(self, port: Port, clocks: Clocks) -> None:
        # The design has begun on the old clocks, and is reset when the port is let go.
        user_clocks.set_to(self.dev_root, port, clocks)

    def _reason(self, request: bytearray) -> str | None:
        return _opae_causes(request) or self.driver.programming_failure(self.region.path)


def _opae_causes(request: bytearray) -> str:
    status = struct.unpack_from("=Q", request, 24)[0] if len(request) > 24 else 0
    return ", ".join(cause for bit, cause in enumerate(_OPAE_CAUSES) if status >> bit & 1)


@frozen
class FmeProgramming:
    driver: IntelDriver

    def obstacle(self, card: Card) -> str | None:
        if card.region is None or card.region.fixed:
            return "it has no management engine, or its shell has no partial reconfiguration"
        return None

    @contextmanager
    def open(self, host: Host, card: Card) -> Iterator[Engine]:
        assert card.region
        dev_root, region = host.discovery.dev_root, card.region
        with nodes.opened(dev_root, region) as node:
            # Not O_EXCL, which would shut out monitoring tools. A process that is killed keeps the
            # lock until its ioctl has ended, so its successor never looks too early.
            fcntl.flock(node, fcntl.LOCK_EX)
            yield _DriverEngine(dev_root, self.driver, region, node)

    def read_platform(self, discovery: Discovery, card: Card) -> Platform:
        assert card.region
        interface = self.driver.read_interface(Probe(discovery), card.region.path)
        if isinstance(interface, Fault):
            raise OperationError(f"{card.region.name} cannot be used: {interface.detail}")
        return platform_of(interface)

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
            raise OperationError(f"{port.name} cannot be used: {loaded.detail}")
        if failure := card.region and self.driver.programming_failure(card.region.path):
            raise OperationError(
                f"{port.name} is stuck since the card rejected an image ({failure}); "
                f"drain {card.id} and bind its PCI driver again"
            )
        raise OperationError(f"{port.name} is being programmed, or is stuck after a failure")

    def aftermath(self, port: str, region: str) -> Aftermath | None:
        if not self.driver.port_name.fullmatch(os.path.basename(port)):
            return None
        loaded = sysfs.read(f"{port}/afu_id")
        if loaded == errno.EBUSY or (loaded == errno.ENOENT and self.driver.manager_fault(region)):
            return Aftermath(busy=True, failure=self.driver.programming_failure(region))
        return Aftermath(function_id=loaded if isinstance(loaded, str) else None)
