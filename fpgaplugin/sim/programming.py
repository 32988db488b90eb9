"""Programming simulated cards.

A simulated port takes the first 16 bytes of a payload as its function ID, and a simulated Alveo
an xclbin's UUID.
"""

import fcntl
import io
from collections.abc import Iterator
from contextlib import contextmanager

from attrs import frozen

from fpgaplugin.bitstreams import formats
from fpgaplugin.drivers.operations import Engine, InUse, OperationError, Rejected
from fpgaplugin.drivers.simulation import SimulationError
from fpgaplugin.hardware import Card, Port
from fpgaplugin.sim.node import NOTHING, SimulatedNode

#: A simulated card rejects a payload in which this follows the function ID.
CORRUPT = b"corrupt"


@contextmanager
def opened(node: SimulatedNode, name: str, how: int = fcntl.LOCK_SH) -> Iterator[None]:
    """Have a port open, as a workload would. Its node has no driver to keep count."""
    with open(node.sysfs / "simulated" / f"open-{name}", "a") as file:
        fcntl.flock(file, how)
        yield


@frozen
class SimulatedEngine(Engine):
    node: SimulatedNode
    card: Card

    @contextmanager
    def hold(self, port: Port) -> Iterator[None]:
        try:
            with opened(self.node, port.name, fcntl.LOCK_EX | fcntl.LOCK_NB):
                yield
        except BlockingIOError:
            raise InUse(port) from None

    def program(self, port: Port, payload: memoryview) -> None:
        try:
            if self.card.whole:
                self._load_whole(port, bytes(payload))
            elif len(payload) < 16 or payload[16 : 16 + len(CORRUPT)] == CORRUPT:
                self.node.fault(port.name, "busy")
                raise Rejected("reconfig CRC error")
            else:
                self.node.program(port.name, payload[:16].hex())
        except (OSError, SimulationError) as error:
            raise OperationError(f"cannot program simulated card {self.card.id}: {error}") from None

    def _load_whole(self, port: Port, image: bytes) -> None:
        if CORRUPT in image:
            self.node.program(port.name, NOTHING)
            raise Rejected("the download failed")
        self.node.program(port.name, formats.parse(io.BytesIO(image))[0].function_id)
