"""Synthetic sysfs trees of Alveo and custom cards, written apart from the simulator's."""

import asyncio
import os
import shutil

from fpgaplugin import drivers
from fpgaplugin.cache import Policy, scan
from tests.support.trees import discovery, write

U55C_SHELL = "xilinx_u55c_gen3x16_xdma_base_3"
U55C = f"amd.com/{U55C_SHELL}-0"
U30 = "amd.com/ama_u30"
U250 = "amd.com/xilinx_u250_xdma_201830_2-1561656294"


def folder(root, address):
    return root / "sys/devices/pci0000:00" / address


def link(path, target):
    path.parent.mkdir(parents=True, exist_ok=True)
    draft = path.with_name(".draft")
    draft.symlink_to(os.path.relpath(target, path.parent))
    draft.replace(path)


def bind(root, address, driver):
    link(folder(root, address) / "driver", root / "sys/bus/pci/drivers" / driver)


def function(root, address, ids, driver, files=None, nodes=(), group=None, physfn=None):
    """One PCI function, which joins the bus only when it is complete."""
    path = folder(root, address)
    names = "vendor", "device", "subsystem_vendor", "subsystem_device"
    write(path, {name: f"0x{id_}\n" for name, id_ in zip(names, ids.split(":"), strict=False)})
    write(path, {"numa_node": "1\n"} | (files or {}))
    write(root / "dev", dict.fromkeys(nodes, ""))
    if driver:
        bind(root, address, driver)
    if group is not None:
        link(root / f"sys/kernel/iommu_groups/{group}/devices/{address}", path)
        link(path / "iommu_group", root / f"sys/kernel/iommu_groups/{group}")
    if physfn:
        link(path / "physfn", physfn)
    link(root / "sys/bus/pci/devices" / address, path)
    return path


def remove(root, address):
    (root / "sys/bus/pci/devices" / address).unlink()
    shutil.rmtree(folder(root, address))


def user(root, address, render, *, shell=U55C_SHELL, ids="10ee:505d", files=None):
    usual = {
        "user_pf": "",
        "ready": "0x1\n",
        "shutdown": "0\n",
        "dev_offline": "0\n",
        "device_bad_state": "0\n",
        "rom": "the expansion ROM, which is not the sub-device",
        "rom.u.7/VBNV": f"{shell}\n",
        "rom.u.7/timestamp": "0\n",
        "drm/card1": None,
        f"drm/renderD{render}": None,
    }
    return function(root, address, ids, "xocl", usual | (files or {}), [f"dri/renderD{render}"])


def management(root, address, instance, *, ids="10ee:505c", files=None):
    usual = {"mgmt_pf": "", "instance": f"{instance}\n", "mfg": "0\n", "recovery": "0\n"}
    return function(root, address, ids, "xclmgmt", usual | (files or {}), [f"xclmgmt{instance}"])


def u30_chip(root, address, render, serial="XFL1U30A", files=None):
    files = {"xmc.u.9/serial_num": f"{serial}\n"} | (files or {})
    return user(
        root, address, render, shell="xilinx_u30_gen3x4_base_2", ids="10ee:513d", files=files
    )


def received(side, *, resets=0, greetings=0, notices=0):
    """The counts of a mailbox. ``side`` is ``m`` for management and ``u`` for user."""
    counts = dict.fromkeys(range(20), 0) | {5: resets, 11: greetings, 12: notices}
    lines = "".join(f"req[{request}] received: {count}\n" for request, count in counts.items())
    return {f"mailbox.{side}.9437184/recv_metrics": f"raw bytes received: 1216\n{lines}"}


def renumber(root, *moves):
    """Give each (address, old, new) another render node, as a reset can."""
    for address, old, new in moves:
        (root / f"dev/dri/renderD{new}").touch()
        drm = folder(root, address) / "drm"
        (drm / f"renderD{old}").rename(drm / f"renderD{new}")


def vfio(root, address, group, ids="8086:bccf", **more):
    return function(
        root, address, ids, "vfio-pci", nodes=[f"vfio/{group}", "vfio/vfio"], group=group, **more
    )


def watching(root, address):
    """Return a function that reads one entry again and again, as the daemon does."""
    memory = {}
    return lambda: drivers.read(drivers.Probe(discovery(root), memory), "bus/pci/devices", address)


def survey(root, *rules, temperature_limit=None, **policy):
    where = discovery(root, custom_cards=rules, temperature_limit=temperature_limit)
    return asyncio.run(scan(where, Policy(**policy)))


def only_device(snapshot):
    (device,) = snapshot.offer.devices()
    return device


def node_names(device):
    return [node.name for node in device.nodes]
