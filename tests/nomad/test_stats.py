from contextlib import closing

import pytest

from fpgaplugin.cache import CardReadings, Discovery, Quantity, Reading, Sensors, scan
from fpgaplugin.frontends.nomad.stats import report


async def devices_on(node, readings=None):
    snapshot = await scan(Discovery(sysfs_root=node.sysfs, dev_root=node.dev))
    with closing(Sensors(patience=30)) as sensors:
        cards = await sensors.read(snapshot.inventory.values())
    (group,) = report(snapshot, dict.fromkeys(cards, readings) if readings else cards).groups
    return group.devices


def shown(figure):
    parts = (value for _, value in figure.ListFields())
    return tuple(getattr(part, "value", part) for part in parts)


def flattened(tree, prefix=""):
    found = {prefix + name: shown(figure) for name, figure in tree.figures.items()}
    for name, branch in tree.branches.items():
        found |= flattened(branch, f"{prefix}{name}.")
    return found


async def test_a_port_has_its_cards_sensors_and_only_its_own_errors(node):
    address = node.plug(ports=2, fault="slow-link")
    stats = (await devices_on(node))["dfl-port.1"]
    figures = flattened(stats.tree)
    assert shown(stats.summary) == (45, 95, "C")
    assert figures.items() >= {
        ("temperature.dfl_fme_thermal.temp1", (45, 95, "C")),
        ("power.dfl_fme_power.power1", (25, 66, "W")),
        (f"link-speed.{address}.link_speed", (2.5, 8, "GT/s")),
        (f"link-width.{address}.link_width", (4, 8, "lanes")),
        (f"aer-count.{address}.correctable", (7,)),
        (f"aer-count.{address}.fatal", (0,)),
        ("error-bits.dfl-port.1.port_errors", ("0x0",)),
        ("sensors-up", (True,)),
    }
    assert not [name for name in figures if "dfl-port.0" in name]


async def test_a_card_with_no_readings_still_has_a_time_and_a_tree(node):
    node.plug()
    stats = (await devices_on(node, CardReadings()))["dfl-port.0"]
    assert stats.taken_at.seconds
    assert flattened(stats.tree) == {"sensors-up": (False,)}
    assert shown(stats.summary) == ("no temperature",)


async def test_the_summary_is_the_hottest_sensor(node):
    node.plug()
    readings = tuple(Reading(Quantity.TEMPERATURE, "bmc", str(n), n) for n in (40, 71, 55))
    stats = (await devices_on(node, CardReadings(readings)))["dfl-port.0"]
    assert shown(stats.summary) == (71, "C")


@pytest.mark.parametrize("quantity", Quantity)
async def test_any_reading_can_be_sent(node, quantity):
    node.plug()
    readings = CardReadings((Reading(quantity, "\udc80", "\x1b", 2**64 - 1),))
    stats = (await devices_on(node, readings))["dfl-port.0"]
    assert flattened(stats.tree).keys() == {"sensors-up", f"{quantity}.\\udc80.\\x1b"}
