"""Chooses the workshop for a node. Neither is imported until a card may have to be changed."""

import os
from typing import TYPE_CHECKING

from fpgaplugin.config import Config

if TYPE_CHECKING:
    from fpgaplugin.drivers.workshop import Workshop


def workshop_for(config: Config) -> "Workshop":
    """The real drivers', unless the sysfs root is a simulated node's."""
    from fpgaplugin.drivers.simulation import MARKER
    from fpgaplugin.drivers.workshop import Workshop

    if not os.path.exists(config.sysfs_root / MARKER):
        return Workshop()
    from fpgaplugin.sim.node import SimulatedNode
    from fpgaplugin.sim.workshop import SimulatedWorkshop

    return SimulatedWorkshop(SimulatedNode(config.sysfs_root.parent))
