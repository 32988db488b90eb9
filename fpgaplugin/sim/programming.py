"""Programming simulated cards.

A simulated port takes the first 16 bytes of a payload as its function ID.
"""

import fcntl
import os
from collections.abc import Iterator
from contextlib import contextmanager

from attrs import frozen

from fpgaplugin.bitstreams.loader import through_driver
from fpgaplugin.config import Config
from fpgaplugin.drivers.intel.simulated import gbs
from fpgaplugin.drivers.operations import Engine, OpenEngine, ProgrammingError, Rejected, in_use
from fpgaplugin.drivers.simulation import SimulationError
from fpgaplugin.hardware import Card, Port, Region
from fpgaplugin.sim.node import MARKER, SimulatedNode

__all__ = ["CORRUPT", "SimulatedEngine", "engine_for", "gbs", "opened"]

#: A simulated card rejects a payload in which this follows the function ID.
CORRUPT = b"corrupt"


@contextmanager
def opened(node: SimulatedNode, name: str, how: int = fcntl.LOCK_SH) -> Iterator[None]:
    """Have a port open, as a workload would. Its node has no driver to keep count."""
    with open(node.sysfs / "simulated" / f"open-{name}", "a") as file:
        fcntl.flock(file, how)
        yield


@frozen
class SimulatedEngine:
    node: SimulatedNode

    @contextmanager
    def open(self, card: Card, region: Region) -> Iterator[Engine]:
        try:
            with opened(self.node, region.name, fcntl.LOCK_EX):
                yield self
        except (OSError, SimulationError) as error:
            raise ProgrammingError(f"cannot program simulated card {card.id}: {error}") from None

    @contextmanager
    def hold(self, port: Port) -> Iterator[None]:
        try:
            with opened(self.node, port.name, fcntl.LOCK_EX | fcntl.LOCK_NB):
                yield
        except BlockingIOError:
            raise in_use(port) from None

    def program(self, port: Port, payload: memoryview) -> None:
        if len(payload) < 16 or payload[16 : 16 + len(CORRUPT)] == CORRUPT:
            self.node.fault(port.name, "busy")
            raise Rejected("reconfig CRC error")
        self.node.program(port.name, payload[:16].hex())


def engine_for(config: Config) -> OpenEngine:
    """The real driver, unless the sysfs root is a simulated node's."""
    if os.path.exists(config.sysfs_root / MARKER):
        return SimulatedEngine(SimulatedNode(config.sysfs_root.parent)).open
    return through_driver(config.dev_root)
