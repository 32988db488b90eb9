"""Simulated cards in a folder, and a stand-in kubelet: for trying things out, and for tests."""

from fpgaplugin.sim.alveo import SHELL
from fpgaplugin.sim.cards import FAULTS, INTERFACE, NLB0, NLB3, SimulatedCard, SimulationError
from fpgaplugin.sim.node import DRIVERS, SimulatedNode

__all__ = [
    "DRIVERS",
    "FAULTS",
    "INTERFACE",
    "NLB0",
    "NLB3",
    "SHELL",
    "SimulatedCard",
    "SimulatedNode",
    "SimulationError",
]
