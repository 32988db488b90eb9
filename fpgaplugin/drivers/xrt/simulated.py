"""The files of a simulated Alveo U55C under XRT, as the real drivers make them."""

from uuid import UUID

from attrs import evolve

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
from fpgaplugin.drivers.xrt.resets import HOT_RESET, MGMT_STATE, USER_PROBE

SHELL = "xilinx_u55c_gen3x16_xdma_base_3"
SHELL_INTERFACE = "b7ac1abe1e3e1cb686d5a81232452676"

_OWN_FAULTS = {
    "firewall": "its AXI firewall has tripped, and XRT is about to reset it (Alveo)",
    "resetting": "it is being reset, without end (Alveo)",
    "returning": "it is back for the first of the two times in a reset (Alveo)",
    "jammed": "its firewall has tripped, and XRT's reset has failed (Alveo)",
    "recovery": "it runs its recovery image (Alveo)",
    "unmanaged": "xclmgmt is not bound to it (Alveo)",
}
# The faults in which xocl has taken the card away, and those in which it makes no files at all.
_AWAY, _UNBOUND = ("resetting", "jammed"), ("unbound", "recovery")
_IN_RESET = (*_AWAY, "returning")


def numbering(driver: str, ports: int) -> dict[str, tuple[str, int]]:
    """Render nodes start at 128, so this is how far above that the card's is."""
    return {"render": ("sys/simulated/render.", 1)}


def port_names(card: SimulatedCard) -> list[str]:
    """The user function's address, which is the card's ID."""
    return [f"{card.address[:-1]}1"]


def _mailbox(folder: str, received: dict[int, int]) -> Tree:
    counts = "".join(f"req[{n}] received: {received.get(n, 0)}\n" for n in range(13))
    return {f"{folder}/recv_metrics": f"raw bytes received: 0\n{counts}"}


def _subdevices(card: SimulatedCard, function: str, side: str) -> Tree:
    """What both functions have. ``side`` is ``m`` for management and ``u`` for user."""
    shell = "../\x1b[31m?" if card.fault == "garbled" else card.shell or SHELL
    degrees = 99 if card.fault == "hot" else 45 + card.slot % 8
    tripped = card.fault in ("firewall", "jammed")
    tree = attributes(f"{function}/firewall.{side}.1", status=0x80004 * tripped)
    if side == "u" and card.fault in _AWAY:
        return tree
    return (
        tree
        | attributes(f"{function}/rom.{side}.0", VBNV=shell, timestamp=0)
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


def _management_driver(card: SimulatedCard, management: str, instance: int) -> Tree:
    """What xclmgmt adds to the management function."""
    recovery = card.fault == "recovery"
    tree = attributes(management, mgmt_pf="", instance=instance, board_name="u55c", mfg=0)
    tree |= attributes(management, recovery=int(recovery), ready=int(not recovery))
    tree |= attributes(management, dev_offline=int(card.fault in _AWAY))
    if recovery:
        return tree | attributes(f"{management}/rom.m.0", VBNV="xilinx_u55c_recovery", timestamp=0)
    received = {HOT_RESET: card.resets + (card.fault in _IN_RESET), USER_PROBE: card.resets + 1}
    return (
        tree | _mailbox(f"{management}/mailbox.m.3", received) | _subdevices(card, management, "m")
    )


def _xclbin(card: SimulatedCard, user: str) -> Tree:
    loaded = "".join(f"{UUID(function)}\n" for function in card.functions if int(function, 16))
    counts = "outstanding execs:\t0\ntotal execs:\t\t0\ncontexts:\t\t0\nclient pid:\n"
    return {
        f"{user}/xclbinuuid": loaded,
        f"{user}/kdsstat": (loaded and f"xclbin:\t\t\t{loaded}") + counts,
    }


def _user_driver(card: SimulatedCard, user: str, render: str) -> Tree:
    """What xocl adds to the user function."""
    noticed = card.fault in ("returning", "unmanaged")
    tree = _mailbox(f"{user}/mailbox.u.3", {MGMT_STATE: int(noticed)}) | _subdevices(
        card, user, "u"
    )
    if card.fault not in _AWAY:
        tree |= attributes(user, dev_offline=int(card.fault == "firewall"), device_bad_state=0)
        tree |= attributes(user, ready="0x0" if card.fault == "unmanaged" else "0x1")
        tree |= attributes(user, interface_uuids=SHELL_INTERFACE) | _xclbin(card, user)
        tree |= attributes(f"{user}/rom.u.0", uuid="")
        tree |= attributes(f"{user}/drm/{render}", uevent=f"DEVNAME=dri/{render}")
    if card.fault == "hung":
        tree[f"{user}/ready"] = Blocking()
    # These come last in a bind, and outlast a reset.
    return tree | attributes(user, shutdown=0, user_pf="")


def passage(card: SimulatedCard, fault: str | None) -> list[SimulatedCard]:
    """The way out of a reset, or of a firewall trip, is to come back, go, and come back again."""
    if fault is not None or card.fault not in (*_IN_RESET, "firewall"):
        return [evolve(card, fault=fault)]
    steps = ["resetting", "returning", "resetting"]
    steps = steps[steps.index(card.fault) + 1 :] if card.fault in steps else steps
    card = evolve(card, functions=[UUID(int=0).hex])  # no xclbin outlasts a reset
    done = evolve(card, fault=None, resets=card.resets + 1)
    return [*(evolve(card, fault=step) for step in steps), done]


def render(card: SimulatedCard) -> Tree:
    management, user = card.pci_path, f"{card.pci_path[:-1]}1"
    (number,), (address,) = card.numbers["render"], port_names(card)
    node = f"renderD{128 + number}"
    domain, bus = (int(part, 16) for part in address.split(":")[:2])
    instance = domain << 16 | bus << 8

    tree = pci_function(card, management, 0x10EE, 0x505C, "xclmgmt")
    if card.fault == "unmanaged":
        del tree[f"{management}/driver"]
    else:
        tree |= _management_driver(card, management, instance)
    tree |= pci_function(card, user, 0x10EE, 0x505D, "xocl")
    tree[f"{user}/config"] = b"\xff" * 64 if card.fault == "dead" else bytes(64)
    tree[f"sys/simulated/render.{number}"] = Link(user)  # keeps the number through a reset
    if card.fault == "unbound":
        del tree[f"{user}/driver"]
    if card.fault not in _UNBOUND:
        tree |= _user_driver(card, user, node)
    if card.fault not in ("no-node", *_AWAY, *_UNBOUND):
        tree[f"dev/dri/{node}"] = DeviceNode(8 * card.slot)
    tree[f"sys/bus/pci/devices/{card.address}"] = Link(management)
    tree[f"sys/bus/pci/devices/{address}"] = Link(user)
    if card.fault not in (
        "no-node",
        "unmanaged",
    ):  # last, since only the top of /dev sends an event
        tree[f"dev/xclmgmt{instance}"] = DeviceNode(8 * card.slot + 1)
    return tree


ALVEO = Simulation(
    noun="an Alveo",
    render=render,
    numbering=numbering,
    port_names=port_names,
    own_faults=_OWN_FAULTS,
    passage=passage,
    whole=True,
)
