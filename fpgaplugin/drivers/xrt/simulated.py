"""The files of a simulated Alveo U55C under XRT."""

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

SHELL = "xilinx_u55c_gen3x16_xdma_base_3"


def numbering(driver: str, ports: int) -> dict[str, tuple[str, int]]:
    """Render nodes start at 128, so this is how far above that the card's is."""
    return {"render": ("sys/simulated/render.", 1)}


def port_names(card: SimulatedCard) -> list[str]:
    """The user function's address, which is the card's ID."""
    return [f"{card.address[:-1]}1"]


def _subdevices(card: SimulatedCard, function: str, side: str) -> Tree:
    """What both functions have. ``side`` is ``m`` for management and ``u`` for user."""
    shell = "../\x1b[31m?" if card.fault == "garbled" else card.shell or SHELL
    degrees = 99 if card.fault == "hot" else 45 + card.slot % 8
    return (
        attributes(f"{function}/rom.{side}.0", VBNV=shell, timestamp=0)
        | attributes(f"{function}/firewall.{side}.1", status=0x80004 * (card.fault == "firewall"))
        | attributes(
            f"{function}/xmc.{side}.2", serial_num=f"XFL1SIM{card.slot:05}", xmc_fpga_temp=degrees
        )
        | attributes(
            f"{function}/hwmon/hwmon{2 * card.slot + (side == 'u')}",
            name=f"{shell}_{'user' if side == 'u' else 'mgmt'}",
            temp4_label="FPGA TEMP",
            temp4_input=degrees * 1000,
            temp10_label="HBM TEMP",
            temp10_input=41_000,
            power1_label="POWER",
            power1_input=32_000_000,
            in0_label="12V PEX",
            in0_input=12_100,
            curr1_label="12V PEX Current",
            curr1_input=2_640,
        )
    )


def _user_driver(card: SimulatedCard, user: str, render: str) -> Tree:
    """What xocl adds to the user function."""
    tree = attributes(user, user_pf="", shutdown=0)
    if card.fault == "resetting":
        return tree
    tree |= _subdevices(card, user, "u") | attributes(
        f"{user}/drm/{render}", uevent=f"DEVNAME=dri/{render}"
    )
    # As in the kernel, last: a card that has `ready` has everything else.
    tree |= attributes(user, dev_offline=0, device_bad_state=0, ready="0x1")
    if card.fault == "hung":
        tree[f"{user}/ready"] = Blocking()
    return tree


def render(card: SimulatedCard) -> Tree:
    management, user = card.pci_path, f"{card.pci_path[:-1]}1"
    (number,), (address,) = card.numbers["render"], port_names(card)
    node = f"renderD{128 + number}"
    domain, bus = (int(part, 16) for part in address.split(":")[:2])
    instance = domain << 16 | bus << 8

    tree = pci_function(card, management, 0x10EE, 0x505C, "xclmgmt")
    tree |= attributes(management, mgmt_pf="", instance=instance, ready=1, mfg=0, recovery=0)
    tree |= _subdevices(card, management, "m") | pci_function(card, user, 0x10EE, 0x505D, "xocl")
    tree[f"{user}/config"] = b"\xff" * 64 if card.fault == "dead" else bytes(64)
    tree[f"sys/simulated/render.{number}"] = Link(user)  # keeps the number through a reset
    if card.fault == "unbound":
        del tree[f"{user}/driver"]
    else:
        tree |= _user_driver(card, user, node)
    if card.fault not in ("no-node", "resetting", "unbound"):
        tree[f"dev/dri/{node}"] = DeviceNode(8 * card.slot)
    tree[f"sys/bus/pci/devices/{card.address}"] = Link(management)
    tree[f"sys/bus/pci/devices/{address}"] = Link(user)
    if card.fault != "no-node":  # last, since only the top of /dev sends an event
        tree[f"dev/xclmgmt{instance}"] = DeviceNode(8 * card.slot + 1)
    return tree


ALVEO = Simulation(
    noun="an Alveo",
    render=render,
    numbering=numbering,
    port_names=port_names,
    own_faults={
        "firewall": "its AXI firewall has tripped (Alveo)",
        "resetting": "it is being reset, without end (Alveo)",
    },
    whole=True,
)
