import os

import pytest

from fpgaplugin import drivers
from fpgaplugin.drivers import Probe
from fpgaplugin.sim import DRIVERS, SimulationError
from tests.support.pci_trees import (
    U30,
    U55C,
    function,
    management,
    node_names,
    only_device,
    survey,
    u30_chip,
    user,
    watching,
)
from tests.support.trees import attribute, discovery, look, summary, write

USER, MANAGEMENT = "0000:81:00.1", "0000:81:00.0"


@pytest.mark.parametrize(("user_at", "management_at"), [(USER, MANAGEMENT), (MANAGEMENT, USER)])
def test_the_two_functions_are_one_card_whichever_comes_first(root, user_at, management_at):
    user(root, user_at, 134)
    management(root, management_at, 33024, files={"xmc.m.3/serial_num": "XFL1ABCD\n"})
    write(root, {"sys/module/xocl/version": "2.16.204, fa4c0045\n"})
    device = only_device(survey(root, mode="region-devel"))
    assert (device.resource, device.id, device.fault) == (U55C, user_at, None)
    assert (device.vendor, device.model, device.serial) == ("amd", "Alveo U55C", "XFL1ABCD")
    assert (device.pci.numa_node, device.driver_version) == (1, "2.16.204")
    assert node_names(device) == ["dri/renderD134", "xclmgmt33024"]


def test_an_f1_slot_has_no_management_function_and_no_serial(root):
    shell = "xilinx_aws-vu9p-f1_shell-v04261818_201920_3"
    for n, slot in enumerate(("0000:00:1b.0", "0000:00:1d.0")):
        user(
            root, slot, 128 + n, shell=shell, ids="1d0f:f010", files={"rom.u.7/timestamp": "43981"}
        )
    function(root, "0000:00:1e.0", "1d0f:1041", None)  # the mailbox function
    offer = survey(root, mode="region-devel").offer
    assert summary(offer) == {
        f"amd.com/{shell}-43981": {"0000:00:1b.0": None, "0000:00:1d.0": None}
    }
    assert {(d.vendor, d.model, d.manages) for d in offer.devices()} == {("aws", "AWS F1", False)}


@pytest.mark.parametrize(
    ("files", "granted", "reason"),
    [
        ({"dev/xfpga/dma.qdma.u33025.0": ""}, True, None),
        ({}, False, None),  # this XRT makes no node
        ({f"sys/devices/pci0000:00/{USER}/dma.qdma.u.5/xrt_user": None}, True, "no-node"),
    ],
)
def test_the_qdma_node_is_granted_where_the_driver_makes_one(root, files, granted, reason):
    user(root, USER, 128, files={"dma.qdma.u.5": None})
    write(root, files)
    device = only_device(survey(root))
    assert node_names(device) == ["dri/renderD128", *["xfpga/dma.qdma.u33025.0"] * granted]
    assert (device.fault and device.fault.reason) == reason


@pytest.mark.parametrize(
    ("on_user", "on_management", "reason"),
    [
        ({"ready": "0x0"}, {}, "not-ready"),
        ({"ready": "0x0"}, {"recovery": "1"}, "factory-image"),
        ({"ready": "!ENOENT"}, {}, "resetting"),
        ({"ready": "!EIO"}, {}, "unreadable"),
        ({"ready": "!ENOENT", "shutdown": "1"}, {}, "offline"),
        ({"dev_offline": "1"}, {}, "offline"),
        ({"dev_offline": "-19"}, {}, "offline"),
        ({"device_bad_state": "1"}, {}, "bad-state"),
        ({"config": b"\xff" * 64}, {}, "dead"),
        ({}, {"firewall.m.1/status": "524292"}, "firewall"),
        ({"firewall.u.1/status": "4"}, {}, "firewall"),
        ({"firewall.u.1/status": "4"}, {"firewall.m.1/status": "0"}, None),
        ({}, {"firewall.m.1/status": "0", "firewall.m.1/detected_status": "4"}, None),
        ({}, {"xmc.m.2/xmc_fpga_temp": "91"}, None),
        ({}, {"xmc.m.2/xmc_fpga_temp": "92"}, "overheated"),
    ],
)
def test_health(root, on_user, on_management, reason):
    user(root, USER, 128, files=on_user)
    management(root, MANAGEMENT, 33024, files=on_management)
    assert summary(survey(root).offer) == {U55C: {USER: reason}}


@pytest.mark.parametrize("shell", ["", "\0\0", "xilinx_u50_Recovery BLP", "a/../b", "x" * 5000])
def test_an_empty_or_odd_shell_name_costs_only_that_card(root, shell):
    user(root, USER, 128)
    user(root, "0000:82:00.1", 129, shell=shell)
    user(root, "0000:83:00.1", 130, shell="emb-plus")
    assert summary(survey(root).offer) == {
        U55C: {USER: None},
        None: {"0000:82:00.1": "bad-id"},
        "amd.com/emb-plus-0": {"0000:83:00.1": None},
    }


def test_other_functions_are_no_cards_and_are_not_polled(root):
    function(root, "0000:01:00.0", "10de:20b0", "nvidia", {"drm/renderD128": None})
    function(root, "0000:02:00.0", "10ee:9038", "xdma")
    function(root, "0000:03:00.0", "1d0f:ec20", None)
    for entry in drivers.entries(discovery(root), "bus/pci/devices"):
        probe = Probe(discovery(root))
        assert drivers.read(probe, "bus/pci/devices", entry) is None
        assert not probe.watching
    assert entry


def test_the_poll_reads_a_few_files_and_none_that_clears_or_uses_the_mailbox(root, node, opened):
    card, probe = node.plug("xrt"), Probe(discovery(root))
    found = drivers.read(probe, "bus/pci/devices", card)
    assert list(drivers.readings(found))
    assert not [path for path in opened if path.endswith("/error")]
    assert not [path for path in opened if f"{card}/xmc" in path or f"{card}/hwmon" in path]
    opened.clear()
    assert not probe.changed()
    polled = [
        "ready",
        "config",
        "status",
        "device_bad_state",
        "xmc_fpga_temp",
        *["dev_offline"] * 2,
    ]
    assert sorted(map(os.path.basename, opened)) == sorted(polled)


def test_a_u30_is_one_device_under_its_lower_address(root):
    for bus, serial in ((0x12, "A"), (0x13, "B"), (0x14, "A"), (0x15, "B")):
        u30_chip(root, f"0000:{bus:x}:00.1", 110 + bus, serial)
        management(root, f"0000:{bus:x}:00.0", bus << 8, ids="10ee:513c")
    offer = survey(root, mode="region-devel").offer
    assert summary(offer) == {U30: {"0000:12:00.1": None, "0000:13:00.1": None}}
    nodes = node_names(offer.resources[U30].devices["0000:12:00.1"])
    assert nodes == ["dri/renderD128", "dri/renderD130", "xclmgmt4608", "xclmgmt5120"]


@pytest.mark.parametrize(
    ("serials", "reasons"),
    [("A", ["incomplete"]), (["", ""], ["incomplete"] * 2), ("AAA", ["conflict"])],
)
def test_a_u30_needs_exactly_two_chips(root, serials, reasons):
    for n, serial in enumerate(serials):
        u30_chip(root, f"0000:00:1{n}.0", 128 + n, serial)
    assert [*summary(survey(root).offer)[U30].values()] == reasons


def test_a_u30_fails_with_either_chip(root):
    u30_chip(root, "0000:00:1e.0", 128)
    u30_chip(root, "0000:00:1f.0", 129, files={"device_bad_state": "1"})
    device = only_device(survey(root))
    assert (device.id, device.fault.reason) == ("0000:00:1e.0", "bad-state")
    assert device.fault.detail.startswith("0000:00:1f.0: ")


def test_only_a_u30_is_grouped_by_serial_and_other_cards_pass_through_join(root):
    for n in (1, 2):
        user(root, f"0000:8{n}:00.1", 128 + n, files={"xmc.u.9/serial_num": "SAME"})
    cards = [*survey(root).inventory.values()]
    assert len(cards) == 2
    assert all(drivers.join(cards)[card.id] is card for card in cards)


@pytest.mark.parametrize("serial", ["XFL1ABCD", ""])
def test_the_serial_is_read_once_for_each_binding(root, opened, serial):
    path = user(root, USER, 128)
    management(root, MANAGEMENT, 33024, files={"xmc.m.3/serial_num": f"{serial}\n"})
    read = watching(root, USER)

    def serials():
        opened.clear()
        return {read().serial for _ in range(3)}, sum(p.endswith("serial_num") for p in opened)

    assert serials() == ({serial or None}, 1)
    assert serials() == ({serial or None}, 0)
    write(root, {f"sys/devices/pci0000:00/{MANAGEMENT}/xmc.m.3/serial_num": "OTHER", "new": ""})
    (root / "new").replace(path / "user_pf")
    assert serials() == ({"OTHER"}, 1)


def test_an_empty_serial_is_asked_for_again_after_a_rest(root, monkeypatch):
    monkeypatch.setattr("fpgaplugin.drivers.xrt.card._EMPTY_SERIAL_REST", 0)
    path, read = user(root, USER, 128, files={"xmc.u.9/serial_num": ""}), watching(root, USER)
    assert read().serial_unread
    write(path, {"xmc.u.9/serial_num": "LATE"})
    assert (read().serial, read().serial_unread) == ("LATE", False)


def test_a_card_is_withheld_while_its_management_function_alone_is_offline(root):
    user(root, USER, 128)
    management(root, MANAGEMENT, 33024, files={"ready": "0", "dev_offline": "1"})
    assert only_device(survey(root)).fault.reason == "resetting"


def test_a_u30_is_asked_for_its_serial_until_it_has_one(root):
    path, read = u30_chip(root, USER, 128, serial=""), watching(root, USER)
    assert read().serial is None
    write(path, {"xmc.u.9/serial_num": "LATE"})
    assert read().serial == "LATE"


SIMULATED = {
    "dead": "dead",
    "hot": "overheated",
    "garbled": "bad-id",
    "no-node": "no-node",
    "unbound": "incomplete",
    "slow-link": None,
    "firewall": "firewall",
    "resetting": "resetting",
    "returning": "resetting",
    "jammed": "firewall",
    "recovery": "factory-image",
    "unmanaged": "not-ready",
}


@pytest.mark.parametrize("fault", sorted(DRIVERS["xrt"].faults - {"hung"}))
def test_each_simulated_fault_is_seen_and_heals(root, node, fault):
    card = node.plug("xrt", fault=fault)
    device = only_device(survey(root))
    assert (device.id, device.fault and device.fault.reason) == (card, SIMULATED[fault])
    node.heal(card)
    assert summary(survey(root).offer) == {U55C: {card: None}}
    node.unplug(card)
    assert not survey(root).inventory


def test_the_simulator_refuses_what_does_not_apply_to_a_card(root, node):
    alveo, intel = node.plug("xrt"), node.plug("dfl")
    before = node.cards()
    for change, words in (
        (lambda: node.fault(alveo, "busy"), "faults of xrt cards"),
        (lambda: node.fault(intel, "firewall"), "faults of dfl cards"),
        (lambda: node.plug("xrt", ports=2), "no ports"),
        (lambda: node.plug("dfl", shell="x"), "no shell"),
    ):
        with pytest.raises(SimulationError, match=words):
            change()
    assert node.cards() == before


@pytest.mark.parametrize("flag", ["firewall.m.*/status", "device_bad_state", "*.1/dev_offline"])
def test_a_health_flag_that_cannot_be_read_is_not_taken_for_clear(root, node, flag):
    card = node.plug("xrt")
    attribute(node, flag).write_text("!EIO")

    assert look(root).inventory[card].fault.reason == "unreadable"
