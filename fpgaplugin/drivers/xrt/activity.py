"""Whether an Alveo is being used, from the books of XRT's scheduler. The card is not asked."""

import re

from fpgaplugin.drivers.linux import sysfs
from fpgaplugin.drivers.xrt import occupancy
from fpgaplugin.hardware import Activity, Card

# A line to a compute unit, which ends with its status and its count. What comes first varies.
_RUNS = re.compile(r",0x[0-9a-f]+,([0-9]{1,20})$", re.MULTILINE)


def _runs(user: str) -> list[int]:
    units = sysfs.read(f"{user}/kds_custat_raw")
    return [*map(int, _RUNS.findall(units))] if isinstance(units, str) else []


def read(card: Card) -> Activity | None:
    """None unless each of its user functions tells. One that is being reset is left alone."""
    if card.fault or not card.ports or any(port.fault for port in card.ports):
        return None
    contexts = [occupancy.contexts(port.path) for port in card.ports]
    if None in contexts:
        return None
    runs = [count for port in card.ports for count in _runs(port.path)]
    return Activity(contexts=sum(filter(None, contexts)), runs=sum(runs) if runs else None)
