"""Simulated cards in a folder, and a stand-in kubelet: for trying things out, and for tests."""

from fpgaplugin.drivers.intel.simulated import INTERFACE, NLB0, NLB3
from fpgaplugin.drivers.simulation import SimulatedCard, SimulationError
from fpgaplugin.drivers.xrt.simulated import SHELL
from fpgaplugin.sim.node import DRIVERS, FAULTS, SimulatedNode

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
