"""Bitstream files, the store that holds them, and loading them onto cards.

    programmer = Programmer(config=live, cache=cache, registry=registry)
    await programmer.ensure("nlb3", device.ports, namespace="team-a", confirm=still_theirs)

docs/programming.md is the guide.
"""

from fpgaplugin.bitstreams.errors import ProgrammingError
from fpgaplugin.bitstreams.loader import disturbed_ports
from fpgaplugin.bitstreams.programmer import Confirm, Programmer
from fpgaplugin.drivers.operations import OpenEngine

__all__ = ["Confirm", "OpenEngine", "Programmer", "ProgrammingError", "disturbed_ports"]
