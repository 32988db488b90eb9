import os
import re

import pytest

from fpgaplugin import drivers
from fpgaplugin.drivers import Probe, recordable
from fpgaplugin.drivers.linux import sysfs
from fpgaplugin.hardware import Quantity
from fpgaplugin.sim import DRIVERS, NLB3, SimulationError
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


def readings(root, card=USER):
    found = drivers.readings(survey(root).inventory[card])
    return {(r.source, r.sensor): (r.quantity, r.value, dict(r.limits)) for r in found}


@pytest.fixture
def opened(monkeypatch):
    """The path of every attribute that is read."""
    paths, read_bytes = [], sysfs.read_bytes

    def spy(path, *size):
        paths.append(path)
        return read_bytes(path, *size)

    monkeypatch.setattr(sysfs, "read_bytes", spy)
    return paths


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


def test_a_tripped_firewall_gives_the_reset_command(root):
    user(root, USER, 128, files={"firewall.u.1/status": "4"})
    assert f"xrt-smi reset --device {USER}" in only_device(survey(root)).fault.detail


def test_in_a_vm_the_mailbox_is_asked_for_heat_only_under_a_configured_limit(root, opened):
    user(root, USER, 128, files={"xmc.u.2/xmc_fpga_temp": "85"})
    assert only_device(survey(root)).healthy
    assert not [path for path in opened if "temp" in os.path.basename(path)]
    assert only_device(survey(root, temperature_limit=80)).fault.reason == "overheated"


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


@pytest.mark.parametrize(
    ("files", "reason", "words"),
    [
        ({"mfg": "1"}, "factory-image", "factory image"),
        ({"recovery": "1"}, "factory-image", "recovery image"),
        ({}, "incomplete", "no user function"),
    ],
)
def test_a_management_function_alone_is_listed_and_not_offered(root, files, reason, words):
    management(root, MANAGEMENT, 33024, files=files)
    device = only_device(survey(root))
    assert (device.id, device.resource, device.fault.reason) == (MANAGEMENT, None, reason)
    assert words in device.fault.detail


def test_a_user_function_without_its_driver_is_listed_once(root):
    management(root, MANAGEMENT, 33024)
    function(root, USER, "10ee:505d", None)
    assert summary(survey(root).offer) == {None: {USER: "incomplete"}}
    assert f"echo {USER} > /sys/bus/pci/drivers/xocl/bind" in only_device(survey(root)).fault.cure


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
    polled = {"ready", "config", "status", "device_bad_state", "dev_offline", "xmc_fpga_temp"}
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


def test_sensors_leave_out_targets_and_those_not_fitted(root):
    chip = {
        "temp4_label": "FPGA TEMP",
        "temp4_input": "51000",
        "temp6_label": "DIMM0 TEMP",
        "temp6_input": "0",
        "temp15_label": "CS_TARGET_TEMP",
        "temp15_input": "99000",
        "power1_label": "POWER",
        "power1_input": "32500000",
        "power2_label": "CS_TARGET_POWER",
        "power2_input": "150000000",
    }
    write(user(root, USER, 128) / "hwmon/hwmon5", chip)
    assert readings(root) == {
        (USER, "FPGA TEMP"): (Quantity.TEMPERATURE, 51, {"max": 88, "crit": 92}),
        (USER, "POWER"): (Quantity.POWER, 32.5, {}),
    }


def test_a_versal_card_has_its_own_units_and_limits(root):
    user(root, USER, 128, ids="10ee:5095")
    chip = management(root, MANAGEMENT, 33024) / "hwmon/hwmon2"
    write(chip, {"in0_label": "12v_pex", "in0_input": "12100", "in0_unitm": "-3"})
    heat = {"label": "device", "input": "70", "unitm": "0", "max": "75", "upper_critical": "100"}
    write(chip, {f"temp0_{name}": value for name, value in heat.items()})
    assert readings(root) == {
        (USER, "12v_pex"): (Quantity.VOLTAGE, 12.1, {}),
        (USER, "device"): (Quantity.TEMPERATURE, 70, {"crit": 100}),
    }
    assert only_device(survey(root)).healthy
    write(chip, {"temp0_input": "100"})
    assert only_device(survey(root)).fault.reason == "overheated"


@pytest.mark.parametrize(
    ("warn", "critical", "fatal", "limits"),
    [
        (97, 88, 15361, {"max": 88, "crit": 97}),  # as XRT shows a V70's
        (97, 88, 1, {"max": 88, "crit": 97}),
        (88, 97, 107, {"max": 88, "crit": 97, "emergency": 107}),
    ],
)
def test_a_v70_is_not_withheld_at_its_warning_level(root, warn, critical, fatal, limits):
    user(root, USER, 128, ids="10ee:5095")
    chip = management(root, MANAGEMENT, 33024) / "hwmon/hwmon2"
    files = {"label": "device", "input": 96, "unitm": 0}
    files |= {"upper_warn": warn, "upper_critical": critical, "upper_fatal": fatal}
    write(chip, {f"temp1_{name}": f"{value}\n" for name, value in files.items()})
    assert readings(root) == {(USER, "device"): (Quantity.TEMPERATURE, 96, limits)}
    assert only_device(survey(root)).healthy
    write(chip, {"temp1_input": "97"})
    assert only_device(survey(root)).fault.reason == "overheated"


@pytest.mark.parametrize(("degrees", "reason"), [(45, None), (105, "overheated")])
def test_a_u30_s_heat_is_asked_of_its_user_function(root, degrees, reason):
    for n, heat in enumerate((45, degrees)):
        u30_chip(root, f"0000:0{n}:00.1", 128 + n, files={"xmc.u.9/xmc_fpga_temp": str(heat)})
        management(root, f"0000:0{n}:00.0", n << 8, ids="10ee:513c", files={"xmc.m.9/status": "1"})
    assert summary(survey(root).offer) == {U30: {"0000:00:00.1": reason}}


def test_the_poll_leaves_three_seconds_between_two_messages(root, opened, monkeypatch):
    u30_chip(root, USER, 128, files={"xmc.u.9/xmc_fpga_temp": "45"})
    management(root, MANAGEMENT, 33024, ids="10ee:513c")
    probe, asked = Probe(discovery(root)), []
    monkeypatch.setattr("fpgaplugin.drivers.probe.monotonic", lambda: len(asked))
    drivers.read(probe, "bus/pci/devices", USER)
    for _ in range(7):
        opened.clear()
        assert not probe.changed()
        asked.append(sum(path.endswith("xmc_fpga_temp") for path in opened))
    assert asked == [0, 0, 0, 1, 0, 0, 1]


def test_the_mailbox_is_not_asked_for_heat_while_an_xclbin_is_loaded(root, opened):
    user(root, USER, 128, files={"xmc.u.2/xmc_fpga_temp": "45"})
    management(root, MANAGEMENT, 33024, files={"xmc.m.2/status": "1"})
    assert only_device(survey(root)).healthy
    assert not [path for path in opened if "xmc.u" in path]


def test_a_user_function_that_has_no_peer_is_asked_nothing(root, opened):
    asked = {"xmc.u.2/serial_num": "S", "hwmon/hwmon1/temp4_input": "45000"}
    path = user(root, USER, 128, files={"ready": "0x0"} | asked)
    assert readings(root) == {}
    assert not [p for p in (*opened, *recordable.of_device(str(path))) if p.endswith((*asked,))]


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


def test_a_u30_is_asked_for_its_serial_until_it_has_one(root):
    path, read = u30_chip(root, USER, 128, serial=""), watching(root, USER)
    assert read().serial is None
    write(path, {"xmc.u.9/serial_num": "LATE"})
    assert read().serial == "LATE"


@pytest.mark.parametrize(
    ("shell", "has_dma", "reason"),
    [
        ("xilinx_u250_gen3x16_base_4", False, "incomplete"),
        ("xilinx_u250_gen3x16_base_3", True, "incomplete"),
        ("xilinx_u200_gen3x16_base_1", False, "incomplete"),
        ("xilinx_u280_gen4x8_base_1", False, "incomplete"),
        ("xilinx_u280_gen4x8_base_1", True, None),
        ("xilinx_u250_gen3x16_xdma_shell_4_1", True, None),
        ("xilinx_u200_gen3x16_xdma_base_2", True, None),
        ("xilinx_u50_gen3x16_nodma_base_1", False, None),
    ],
)
def test_the_base_of_a_two_stage_shell_is_withheld(root, shell, has_dma, reason):
    user(root, USER, 128, shell=shell, files={"dma.xdma.u.5": None} if has_dma else {})
    assert summary(survey(root).offer) == {f"amd.com/{shell}-0": {USER: reason}}


@pytest.mark.parametrize(
    ("on_user", "driver", "on_management", "reason", "words"),
    [
        ({"ready": "0x0"}, None, {}, "not-ready", f"echo {MANAGEMENT} > .*/xclmgmt/bind"),
        ({"ready": "!ENOENT"}, None, {}, "not-ready", "modprobe -a xclmgmt"),
        ({"ready": "0x0"}, "vfio-pci", {}, "not-ready", "vfio-pci/unbind"),
        ({"ready": "0x0"}, "xclmgmt", {"ready": "0"}, "not-ready", "deployment package"),
        ({"ready": "0x0"}, "xclmgmt", {"ready": "0", "dev_offline": "1"}, "not-ready", "^if this"),
        ({"ready": "!ENOENT"}, "xclmgmt", {"firewall.m.1/status": "4"}, "firewall", "reboot"),
        ({}, "xclmgmt", {"firewall.m.1/status": "4"}, "firewall", "xrt-smi reset"),
        ({"shutdown": "1"}, "xclmgmt", {}, "offline", f"echo 0 > .*/{USER}/shutdown"),
    ],
)
def test_the_cure_goes_by_the_cause(root, on_user, driver, on_management, reason, words):
    user(root, USER, 128, files=on_user)
    if driver == "xclmgmt":
        management(root, MANAGEMENT, 33024, files=on_management)
    else:
        function(root, MANAGEMENT, "10ee:505c", driver)
    card = survey(root).inventory[USER]
    assert (card.fault.reason, card.functions) == (reason, (MANAGEMENT,))
    assert re.search(words, card.fault.cure)


@pytest.mark.parametrize(("ids", "beside"), [("1d0f:9048", "1d0f:9248"), ("10ee:505d",) * 2])
def test_what_is_beside_a_vm_s_user_function_is_no_management_function(root, ids, beside):
    user(root, USER, 128, ids=ids, files={"ready": "0x0"})
    function(root, MANAGEMENT, beside, None)
    assert "mpd" in survey(root).inventory[USER].fault.cure


@pytest.mark.parametrize("flag", ["ready", "dev_offline"])
def test_recovery_is_not_read_of_a_card_that_may_be_in_a_reset(root, opened, flag):
    path = management(root, MANAGEMENT, 33024, files={flag: "1"})
    survey(root)
    user(root, USER, 128, files={"ready": "0x0"})
    survey(root)
    assert f"{path}/mfg" in opened
    assert f"{path}/recovery" not in (*opened, *recordable.of_device(str(path)))


def test_half_a_u30_in_a_vm_is_not_sent_to_the_bios_of_that_vm(root):
    u30_chip(root, USER, 128)
    assert "pass both of its chips" in only_device(survey(root)).fault.cure


def test_each_chip_of_a_u30_has_its_own_readings(root):
    chips = "0000:00:1e.0", "0000:00:1f.0"
    for n, address in enumerate(chips):
        files = {"hwmon/hwmon1/temp1_input": f"4{n}000", "current_link_width": "4"}
        u30_chip(root, address, 128 + n, files=files)
    assert {key: value for key, (_, value, _) in readings(root, chips[0]).items()} == {
        (chips[0], "temp1"): 40,
        (chips[1], "temp1"): 41,
        (chips[0], "link_width"): 4,
        (chips[1], "link_width"): 4,
    }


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
        (lambda: node.program(alveo, NLB3), "loads its own design"),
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
