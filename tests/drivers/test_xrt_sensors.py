"""An Alveo's sensors and limits, and which function is asked for them."""

import asyncio
import os

import pytest

from fpgaplugin import drivers
from fpgaplugin.cache import DeviceCache, SensorRule, scan
from fpgaplugin.drivers import Probe, recordable
from fpgaplugin.hardware import Quantity
from tests.support.pci_trees import (
    U30,
    management,
    only_device,
    survey,
    u30_chip,
    user,
)
from tests.support.trees import discovery, summary, write
from tests.support.waiting import eventually

USER, MANAGEMENT = "0000:81:00.1", "0000:81:00.0"


def readings(root, card=USER):
    found = drivers.readings(survey(root).inventory[card])
    return {(r.source, r.sensor): (r.quantity, r.value, dict(r.limits)) for r in found}


def test_in_a_vm_the_mailbox_is_asked_for_heat_only_under_a_configured_limit(root, opened):
    user(root, USER, 128, files={"xmc.u.2/xmc_fpga_temp": "85"})
    assert only_device(survey(root)).healthy
    assert not [path for path in opened if "temp" in os.path.basename(path)]
    assert only_device(survey(root, temperature_limit=80)).fault.reason == "overheated"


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


@pytest.mark.parametrize("named", ["0000:00:1e.0", "00:1f.0"])
def test_a_rule_that_names_either_chip_of_a_u30_is_for_both(root, named):
    for address, render, degrees in (("0000:00:1e.0", 128, 45), ("0000:00:1f.0", 129, 85)):
        u30_chip(root, address, render, files={"xmc.u.9/xmc_fpga_temp": f"{degrees}"})
    rule = SensorRule(sensor="FPGA TEMP", limit=70, cards=(named,))

    snapshot = asyncio.run(scan(discovery(root, sensors=(rule,))))

    assert only_device(snapshot).fault.reason == "overheated"


async def test_a_passing_fault_does_not_clear_a_hot_card_whose_sensor_has_gone_silent(root):
    async def until(reason, words=""):
        def fault():
            found = only_device(cache.snapshot).fault
            return found and found.reason == reason and words in found.detail and found

        return await eventually(fault)

    ours = user(root, USER, 128)
    theirs = management(root, MANAGEMENT, 33024, files={"xmc.m.3/xmc_fpga_temp": "96"})
    async with DeviceCache(discovery(root), poll_interval=0.01, hold_down=0) as cache:
        await cache.settle()
        await until("overheated")
        write(theirs, {"xmc.m.3/xmc_fpga_temp": "0"})
        write(ours, {"device_bad_state": "1"})
        await until("bad-state")
        write(ours, {"device_bad_state": "0"})
        assert "sensors rule" in (await until("overheated", "not been believed")).cure

        write(theirs, {"xmc.m.3/xmc_fpga_temp": "45"})
        await eventually(lambda: only_device(cache.snapshot).healthy)
