"""The files of a simulated PAC Arria 10, under either driver, and bitstreams for it."""

import json
import os
import uuid

from fpgaplugin.drivers.intel.formats import GBS_MAGIC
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

#: The IDs of a PAC Arria 10's DCP 1.2 shell, and of two of Intel's sample functions.
INTERFACE = "69528db6eb31577a8c3668f9faa081f6"
NLB0 = "d8424dc4a4a3c413f89e433683f9040b"
NLB3 = "f7df405cbd7acf7222f144b0b93acd18"

_ALL_ONES = "0xffffffffffffffff"
_PREFIXES = {"dfl": "dfl", "opae": "intel-fpga"}
_PLATFORM = "sys/bus/platform/devices"


def numbering(driver: str, ports: int) -> dict[str, tuple[str, int]]:
    prefix = _PREFIXES[driver]
    parts = {
        "fme": (f"{_PLATFORM}/{prefix}-fme.", 1),
        "port": (f"{_PLATFORM}/{prefix}-port.", ports),
    }
    if driver == "dfl":  # the card's own region, then one per port
        return parts | {"region": ("sys/class/fpga_region/region", 1 + ports)}
    return parts


def port_names(card: SimulatedCard) -> list[str]:
    return [f"{_PREFIXES[card.driver]}-port.{number}" for number in card.numbers["port"]]


def _degrees(card: SimulatedCard) -> int:
    return {"dead": 127, "hot": 97}.get(card.fault or "", 45 + card.slot % 8)


def _port(card: SimulatedCard, folder: str, index: int) -> Tree:
    tree = attributes(folder, uevent=f"DEVNAME={os.path.basename(folder)}")
    if card.fault == "unbound":
        return tree
    dead = card.fault == "dead"
    afu_id = {"dead": "f" * 32, "garbled": "../\x1b[31m?"}.get(
        card.fault or "", card.functions[index]
    )
    tree |= attributes(folder, id=3 if dead else index, power_state="0xf" if dead else "0x0")
    tree |= attributes(f"{folder}/errors", errors=_ALL_ONES if dead else "0x0")
    tree |= attributes(folder, afu_id="!EBUSY" if card.fault == "busy" and index == 0 else afu_id)
    if card.fault == "hung":
        tree[f"{folder}/afu_id"] = Blocking()
    return tree


def _fme(card: SimulatedCard, folder: str) -> Tree:
    clean = _ALL_ONES if card.fault == "dead" else "0x0"
    tree = attributes(folder, ports_num=len(card.functions)) | attributes(
        f"{folder}/errors",
        catfatal_errors="0x40" if card.fault == "fatal" else clean,
        nonfatal_errors=clean,
        pcie0_errors=clean,
        pcie1_errors=clean,
    )
    if card.driver == "opae":
        return (
            tree
            | attributes(f"{folder}/pr", interface_id=card.interface)
            | attributes(f"{folder}/errors/fme-errors", errors=clean)
            | attributes(f"{folder}/thermal_mgmt", temperature=_degrees(card))
            | attributes(f"{folder}/thermal_mgmt", threshold1=90, threshold2=95, threshold_trip=100)
            | attributes(
                f"{folder}/power_mgmt", consumed="0x19", threshold1="0x3c", threshold2="0x42"
            )
        )
    return (
        tree
        | attributes(f"{folder}/errors", fme_errors=clean)
        | attributes(
            f"{folder}/hwmon/hwmon{2 * card.slot}",
            name="dfl_fme_thermal",
            temp1_input=_degrees(card) * 1000,
            temp1_max=90_000,
            temp1_crit=95_000,
            temp1_emergency=100_000,
        )
        | attributes(
            f"{folder}/hwmon/hwmon{2 * card.slot + 1}",
            name="dfl_fme_power",
            power1_input=25_000_000,
            power1_max=60_000_000,
            power1_crit=66_000_000,
        )
    )


def render(card: SimulatedCard) -> Tree:
    prefix, (number,) = _PREFIXES[card.driver], card.numbers["fme"]
    dfl = card.driver == "dfl"
    top = f"fpga_region/region{card.numbers['region'][0]}" if dfl else f"fpga/{prefix}-dev.{number}"
    folder = f"{card.pci_path}/{top}"
    fme = f"{folder}/{prefix}-fme.{number}"
    ports = [f"{folder}/{name}" for name in port_names(card)]

    tree = pci_function(card, card.pci_path, 0x8086, 0x09C4, f"{prefix}-pci") | _fme(card, fme)
    for index, port in enumerate(ports):
        tree |= _port(card, port, index)
    for port_number, region in zip(
        card.numbers["port"], card.numbers.get("region", [])[1:], strict=dfl
    ):
        inner = f"{fme}/dfl-fme-region.{port_number}/fpga_region/region{region}"
        tree |= attributes(inner, compat_id=card.interface)
        tree[f"sys/class/fpga_region/region{region}"] = Link(inner)
    tree[f"{folder}/device"] = tree[f"sys/bus/pci/devices/{card.address}"] = Link(card.pci_path)
    tree |= {f"{_PLATFORM}/{os.path.basename(part)}": Link(part) for part in (fme, *ports)}
    tree[f"sys/class/{top}"] = Link(folder)
    if card.fault != "no-node":
        # The ports' nodes first, so that the first event finds the card usable.
        for index, part in enumerate((*ports, fme)):
            tree[f"dev/{os.path.basename(part)}"] = DeviceNode(8 * card.slot + index)
    return tree


def gbs(
    function: str, name: str, *, interface: str = INTERFACE, body: bytes = b"", **clocks: object
) -> bytes:
    """A GBS file that only a simulated or emulated card will take. Clocks are high and low."""
    cluster = {"name": name, "accelerator-type-uuid": str(uuid.UUID(function))}
    image = {"interface-uuid": str(uuid.UUID(interface)), "accelerator-clusters": [cluster]}
    wishes = {f"clock-frequency-{clock}": value for clock, value in clocks.items()}
    metadata = json.dumps({"version": 1, "afu-image": image | wishes}).encode()
    length = len(metadata).to_bytes(4, "little")
    return GBS_MAGIC + length + metadata + uuid.UUID(function).bytes + body


PAC = Simulation(
    noun="an Intel card",
    render=render,
    numbering=numbering,
    port_names=port_names,
    own_faults={
        "fatal": "a fatal error is latched (Intel)",
        "busy": "its first port is being programmed, without end (Intel)",
    },
)
