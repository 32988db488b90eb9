"""The features of a port or an FME that have drivers of their own."""

import os

from fpgaplugin.drivers.linux import sysfs

MEMORY, USER_CLOCK = 0x9, 0x14


def folders(part: str, feature: int) -> list[str]:
    """Their names differ by driver, so they are told by their ID."""
    children = (f"{part}/{name}" for name in sorted(sysfs.listing(part), key=sysfs.natural))
    own = (child for child in children if not os.path.islink(child))
    return [child for child in own if sysfs.number(f"{child}/feature_id", 16) == feature]
