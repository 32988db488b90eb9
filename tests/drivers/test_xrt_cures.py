"""Why an Alveo is not fit for use, and what mends each cause."""

import re

import pytest

from fpgaplugin.drivers import recordable
from tests.support.pci_trees import (
    function,
    management,
    only_device,
    survey,
    u30_chip,
    user,
)
from tests.support.trees import summary

USER, MANAGEMENT = "0000:81:00.1", "0000:81:00.0"


def test_a_tripped_firewall_gives_the_reset_command(root):
    user(root, USER, 128, files={"firewall.u.1/status": "4"})
    assert f"xrt-smi reset --device {USER}" in only_device(survey(root)).fault.detail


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
