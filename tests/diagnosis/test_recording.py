import os
import re

import pytest

from fpgaplugin.cache import CardRule, Mode
from fpgaplugin.cli.snapshot import looking_at
from fpgaplugin.control.descriptions import describe
from fpgaplugin.diagnosis.cards import examine_cards
from fpgaplugin.diagnosis.recording import record
from fpgaplugin.drivers.linux import sysfs
from fpgaplugin.sim import DRIVERS, NLB0, manifest
from tests.support.service import status_of
from tests.support.trees import attribute, write

# They block while the card is programmed, so a snapshot has no readings of them.
LOCKED = {"fme_errors", "pcie0_errors", "pcie1_errors"}


async def snapshot(config):
    return manifest.render(await record(config.discovery), "a test")


async def account(config):
    """All that `list` and `doctor` draw on, but for serial numbers."""
    node = await status_of(config)
    readings = {
        card: [reading for reading in taken.readings if reading.sensor not in LOCKED]
        for card, taken in node.readings.items()
    }
    devices = [describe(device) | {"serial": bool(device.serial)} for device in node.devices()]
    return devices, readings, await examine_cards(node, config)


async def replayed(root, config):
    """The devices of a snapshot, once it has been seen to say what the node says."""
    (root / "snapshot").write_text(await snapshot(config))
    with looking_at(root / "snapshot", config) as loaded:
        found = await account(loaded)
    assert found == await account(config)
    return found[0]


@pytest.mark.parametrize("driver", DRIVERS)
async def test_a_snapshot_says_what_the_node_says(root, node, config, driver):
    faults = DRIVERS[driver].faults
    cards = [node.plug(driver, fault=fault) for fault in (None, *sorted(faults - {"hung"}))]
    for mode in (Mode.AF, Mode.REGION_DEVEL):
        assert {device["card"] for device in await replayed(root, config(mode=mode))} == {*cards}


async def test_a_tree_that_was_copied_from_sysfs_can_be_recorded(root, node, config):
    node.plug("opae")
    port = attribute(node, "afu_id").parent
    write(port, {"afu_id": NLB0.upper() + "\0" * 4000 + "\n"})
    (port / "driver").symlink_to(".")
    (port.parent / "intel-fpga-fme.0/driver").symlink_to(root)
    assert [device["function_id"] for device in await replayed(root, config())] == [NLB0]
    assert "u0000" not in (root / "snapshot").read_text()


async def test_custom_cards_and_their_iommu_groups_are_recorded(root, node, config, pci_function):
    files = {"xdma/xdma0_user/uevent": "MAJOR=240\nDEVNAME=xdma0_user\n"}
    pci_function("0000:00:01.0", 0x1234, 1, kind=0x58000, driver="xdma", files=files)
    group = node.sysfs / "kernel/iommu_groups/7"
    write(group, {"devices": None})
    for member in (
        pci_function("0000:00:02.0", 0x1234, 1, driver="vfio-pci"),
        pci_function("0000:00:02.1", 0x15B3, 1, kind=0x20000, driver="mlx5_core"),
    ):
        (member / "iommu_group").symlink_to(group)
        (group / "devices" / member.name).symlink_to(member)
    write(node.dev, {"xdma0_user": "", "vfio/7": "", "vfio/vfio": "", "sda": ""})
    settings = config(custom_cards=(CardRule(resource="example.com/a", vendor=0x1234, device=1),))
    assert [device["reason"] for device in await replayed(root, settings)] == [None, "conflict"]
    assert not re.search("sda|0x15b3", (root / "snapshot").read_text())


async def test_serial_numbers_are_masked_and_still_pair_a_u30_s_chips(root, node, config):
    for _ in range(4):
        node.plug("xrt")
    chips = sorted((node.sysfs / "devices").glob("**/xmc.*"))
    for n, chip in enumerate(chips):  # each has a management and a user function
        write(chip, {"serial_num": f"SECRET{n // 4}\n"})
        write(next(chip.parent.glob("rom.*")), {"VBNV": "xilinx_u30_gen3x4_base_2\n"})
    assert [device["healthy"] for device in await replayed(root, config())] == [True, True]
    assert "SECRET" not in (root / "snapshot").read_text()


async def test_nothing_is_read_that_blocks_clears_or_is_private(node, config, monkeypatch):
    node.plug("dfl")
    node.plug("opae")
    node.plug("xrt")
    unsafe = ["error", "vpd", "rom", "resource0", "net/eth0/address", "flash.m.3/flash"]
    write(attribute(node, "mgmt_pf").parent, dict.fromkeys(unsafe, "1"))
    write(attribute(node, "dfl-fme.0"), {"errors/first_error": "1", "errors/next_error": "1"})
    read, read_bytes = set(), sysfs.read_bytes
    monkeypatch.setattr(sysfs, "read_bytes", lambda p, *n: read.add(p) or read_bytes(p, *n))
    await snapshot(config())
    endings = (*unsafe, *LOCKED, "first_error", "next_error", "fme-errors/errors")
    assert any(path.endswith("/catfatal_errors") for path in read)
    assert [path for path in read if path.endswith(tuple(f"/{end}" for end in endings))] == []
    # The user function would get these through the mailbox.
    assert [path for path in read if re.search(r"\.1/(hwmon|xmc|firewall)", path)] == []


async def test_a_hung_card_is_recorded_as_hung_and_costs_no_other(root, node, config):
    hung = node.plug(fault="hung")
    node.plug()
    (root / "snapshot").write_text(await snapshot(config()))
    node.heal(hung)  # lets the blocked threads go
    with looking_at(root / "snapshot", config()) as loaded:
        devices = (await status_of(loaded)).devices()
        (pipe,) = (loaded.sysfs_root / "devices").glob(f"**/{hung}/**/afu_id")
        os.close(os.open(pipe, os.O_RDWR))
    assert [device.fault and device.fault.reason for device in devices] == ["hung", None]


async def test_a_snapshot_has_an_alveos_xclbin_and_never_asks_xclmgmt_for_its_interfaces(
    node, config
):
    card = node.plug("xrt")
    node.program(card, "c0" * 16)
    write(node.root / node.find(card).pci_path, {"interface_uuids": "asked"})
    taken = await snapshot(config())
    assert "c0c0c0c0-c0c0" in taken
    assert re.findall(r"(\.\d)/interface_uuids", taken) == [".1"]
