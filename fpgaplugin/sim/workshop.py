"""The way to a simulated card's operations."""

from contextlib import AbstractContextManager, nullcontext

from attrs import frozen

from fpgaplugin.drivers.linux.binding import Bus
from fpgaplugin.drivers.linux.host import Host
from fpgaplugin.drivers.operations import Engine, Upkeep
from fpgaplugin.drivers.workshop import Workshop
from fpgaplugin.hardware import Card
from fpgaplugin.sim.node import SimulatedNode
from fpgaplugin.sim.programming import SimulatedEngine
from fpgaplugin.sim.upkeep import SimulatedBus, SimulatedUpkeep


@frozen
class SimulatedWorkshop(Workshop):
    node: SimulatedNode

    def engine(self, host: Host, card: Card) -> AbstractContextManager[Engine]:
        return nullcontext(SimulatedEngine(self.node, card))

    def upkeep(self, host: Host, card: Card) -> Upkeep:
        return SimulatedUpkeep(self.node, card)

    def bus(self, host: Host) -> Bus:
        return SimulatedBus(self.node)
