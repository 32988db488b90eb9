"""The files of a simulated N6001, whose three virtual functions are under VFIO."""

from attrs import evolve

from fpgaplugin.drivers.intel import simulated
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

_SUBSYSTEM = {"subsystem_vendor": "0x8086", "subsystem_device": "0x1771"}
_VIRTUAL_FUNCTIONS = 3
# Past the nodes of the last slot.
_VFIO = DeviceNode(8 * 1024, shared=True)


def _virtual_function(card: SimulatedCard, index: int) -> Tree:
    path, group = f"{card.pci_path[:-1]}{index + 1}", 8 * card.slot + index + 1
    address, members = path.rpartition("/")[2], f"sys/kernel/iommu_groups/{group}"
    tree = pci_function(card, path, 0x8086, 0xBCCF, "vfio-pci") | attributes(path, **_SUBSYSTEM)
    if card.fault == "no-vfio":
        del tree[f"{path}/driver"]
    elif card.fault != "no-node":
        tree = {"dev/vfio/vfio": _VFIO, f"dev/vfio/{group}": DeviceNode(group + 4), **tree}
    return tree | {
        f"{members}/devices/{address}": Link(path),
        f"{path}/iommu_group": Link(members),
        f"{path}/physfn": Link(card.pci_path),
        f"{card.pci_path}/virtfn{index}": Link(path),
        f"sys/bus/pci/devices/{address}": Link(path),
    }


def _render(card: SimulatedCard) -> Tree:
    interface = "../\x1b[31m?" if card.fault == "garbled" else card.interface
    older = simulated.render(evolve(card, driver="dfl", interface=interface))
    fatal_errors = next(path for path in older if path.endswith("/catfatal_errors"))
    fme, (number,) = fatal_errors.removesuffix("/errors/catfatal_errors"), card.numbers["fme"]
    manager = f"{fme}/dfl-fme-mgr.{number}/fpga_manager/fpga{number}"

    tree = attributes(manager, state="write" if card.fault == "busy" else "unknown")
    tree |= attributes(card.pci_path, sriov_totalvfs=_VIRTUAL_FUNCTIONS, **_SUBSYSTEM)
    for index in range(_VIRTUAL_FUNCTIONS):
        tree |= _virtual_function(card, index)
    tree |= {path: content for path, content in older.items() if not path.endswith("/afu_id")}
    if card.fault == "hung":
        tree[fatal_errors] = Blocking()
    return tree | attributes(card.pci_path, device="0xbcce")


N6001 = Simulation(
    noun="an Intel card",
    render=_render,
    numbering=lambda driver, ports: simulated.numbering("dfl", ports),
    port_names=lambda card: simulated.port_names(evolve(card, driver="dfl")),
    own_faults={
        **simulated.PAC.own_faults,
        "no-vfio": "its functions are not under vfio-pci (Open FPGA Stack)",
    },
)
