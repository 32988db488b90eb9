"""Programming simulated cards, and synthetic bitstreams for them.

A simulated port takes the first 16 bytes of a payload as its function ID.
"""

import fcntl
import json
import os
import uuid
from collections.abc import Iterator
from contextlib import contextmanager

from attrs import frozen

from fpgaplugin.bitstreams.engine import Engine, OpenEngine, in_use, through_driver
from fpgaplugin.bitstreams.errors import ProgrammingError, Rejected
from fpgaplugin.bitstreams.formats import GBS_MAGIC
from fpgaplugin.config import Config
from fpgaplugin.hardware import Card, Port, Region
from fpgaplugin.sim.cards import INTERFACE, SimulationError
from fpgaplugin.sim.node import MARKER, SimulatedNode

#: A simulated card rejects a payload in which this follows the function ID.
CORRUPT = b"corrupt"


def gbs(function: str, name: str, *, interface: str = INTERFACE, body: bytes = b"") -> bytes:
    """A GBS file that only a simulated or emulated card will take."""
    cluster = {"name": name, "accelerator-type-uuid": str(uuid.UUID(function))}
    image = {"interface-uuid": str(uuid.UUID(interface)), "accelerator-clusters": [cluster]}
    metadata = json.dumps({"version": 1, "afu-image": image}).encode()
    length = len(metadata).to_bytes(4, "little")
    return GBS_MAGIC + length + metadata + uuid.UUID(function).bytes + body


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
