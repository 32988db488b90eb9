"""The files of a simulated Alveo V80, as the source of ``ami`` makes them, with few sensors."""

from collections.abc import Sequence

from fpgaplugin.drivers.ami.card import VERSION
from fpgaplugin.drivers.ami.nodes import TABLE
from fpgaplugin.drivers.simulation import (
    Blocking,
    DeviceNode,
    Link,
    SimulatedCard,
    Simulation,
    Tree,
    attributes,
    pci_function,
)

LOGIC_UUID = "7c9d1e0a5b3f4c28a6e2d4f8091b3c57"

_OWN_FAULTS = {
    "no-amc": "its management controller does not answer (V80)",
    "compat": "its controller's firmware does not go with the driver (V80)",
}
_STATES = {"no-amc": "NO_AMC", "compat": "COMPAT", "garbled": "\x1b[31m?"}


def _node(card: SimulatedCard) -> int:
    return card.numbers["ami"][0] + 1


def _hwmon(card: SimulatedCard) -> int:
    return -1 if card.fault in _OWN_FAULTS else 2 * card.slot


def _channel(stem: str, label: str, value: int, limits: tuple[int, ...] = ()) -> dict[str, object]:
    peak = "input_highest" if stem.startswith("power") else "highest"
    files: dict[str, object] = {"label": label, "input": value, peak: value, "average": value}
    for name, limit in zip(("max", "lcrit", "crit"), limits, strict=False):
        files |= {name: limit, f"{name}_alarm": int(value >= limit)}
    files["status"] = "Sensor Present and Valid"
    return {f"{stem}_{name}": content for name, content in files.items()}


def _sensors(card: SimulatedCard) -> Tree:
    degrees = 101 if card.fault == "hot" else 45 + card.slot % 8
    return attributes(
        f"{card.pci_path}/hwmon/hwmon{_hwmon(card)}",
        name="Alveo",
        update_interval=1000,
        **_channel("temp1", "PCB", 38_000, (80_000, 85_000, 95_000)),
        **_channel("temp2", "Device", degrees * 1000, (92_000, 100_000, 105_000)),
        **_channel("in0", "12V_PEX", 12_100),
        **_channel("curr1", "12V_PEX", 2_640),
        **_channel("power1", "Total_Power", 62_000_000),
    )


def _bound(card: SimulatedCard) -> Tree:
    """What a bind adds."""
    path, node = card.pci_path, f"ami{_node(card)}"
    tree = attributes(
        path,
        dev_state=_STATES.get(card.fault or "", "READY"),
        logic_uuid=card.shell or LOGIC_UUID,
        link_speed_current=3,
        link_width_current=8,
    )
    if card.fault not in _OWN_FAULTS:
        tree |= attributes(path, product_name="ALVEO V80 PQ", board_serial=f"XFL1SIM{card.slot:05}")
        tree |= attributes(path, amc_version="2.3.0 +0 *0", mac_addr="00:0a:35:00:00:00")
        tree |= _sensors(card)
    if card.fault == "hung":
        tree[f"{path}/dev_state"] = Blocking()
    tree |= attributes(f"sys/devices/virtual/ami/{node}", uevent=f"DEVNAME={node}")
    return tree | {f"sys/bus/pci/drivers/ami/{card.address}": Link(path)}


def render(card: SimulatedCard) -> Tree:
    path = card.pci_path
    tree = pci_function(card, path, 0x10EE, 0x50B4, "ami")
    tree[f"{path}/config"] = b"\xff" * 64 if card.fault == "dead" else bytes(64)
    tree[f"sys/simulated/ami.{card.numbers['ami'][0]}"] = Link(path)
    if card.fault == "unbound":
        del tree[f"{path}/driver"]
    else:
        tree |= _bound(card)
    tree[f"sys/bus/pci/devices/{card.address}"] = Link(path)
    tree["dev/ami0"] = DeviceNode(7, shared=True)
    if card.fault not in ("no-node", "unbound"):
        tree[f"dev/ami{_node(card)}"] = DeviceNode(8 * card.slot)
    return tree


def listings(cards: Sequence[SimulatedCard]) -> Tree:
    bound = [card for card in cards if card.fault != "unbound"]
    lines = [f"{card.address.partition(':')[2]} {_node(card)} {_hwmon(card)}\n" for card in bound]
    return {f"sys/{TABLE}": f"{len(lines)}\n{''.join(lines)}", f"sys/{VERSION}": "2.3.0 +0 *0\n"}


V80 = Simulation(
    noun="a V80",
    render=render,
    numbering=lambda driver, ports: {"ami": ("sys/simulated/ami.", 1)},
    port_names=lambda card: [card.address],
    own_faults=_OWN_FAULTS,
    whole=True,
    programmable=False,
    listings=listings,
)
