"""The trees in testdata/sysfs that were recorded from XRT's own drivers."""

import json
from pathlib import Path

import pytest

from fpgaplugin.sim import manifest
from tests.e2e.xrt.cards import CHIPS
from tests.support.alveo_models import assert_diagnosed
from tests.support.pci_trees import U30, only_device
from tests.support.trees import look, summary

TREES = Path(__file__).parents[2] / "testdata/sysfs"
EVERY_MODEL = TREES / "xrt-every-model.txt"


def diagnosis(cli, snapshot):
    devices, findings = (
        json.loads(cli(command, "--snapshot", snapshot, "-o", "json").stdout)[key]
        for command, key in (("list", "devices"), ("doctor", "findings"))
    )
    return devices, [finding for finding in findings if finding["subject"] != "node"]


def test_every_model_is_diagnosed_and_a_snapshot_of_it_reads_the_same(root, cli):
    manifest.load(EVERY_MODEL, root / "node")
    roots = f"--sysfs-root={root}/node/sys", f"--dev-root={root}/node/dev"
    assert cli("snapshot", *roots, root / "again.txt").returncode == 0

    recorded = diagnosis(cli, EVERY_MODEL)

    assert_diagnosed(*recorded)
    assert diagnosis(cli, root / "again.txt") == recorded


@pytest.mark.parametrize("chip", CHIPS["u30"], ids=lambda chip: chip.id)
def test_a_u30_is_too_hot_if_either_chip_is(root, chip):
    manifest.load(EVERY_MODEL, root)
    (die,) = (root / "sys/bus/pci/devices" / chip.user).glob("xmc.*/xmc_fpga_temp")
    die.write_text("105\n")

    assert summary(look(root).offer)[U30][CHIPS["u30"][0].id] == "overheated"


def test_a_firewall_that_outlasted_its_reset_is_not_taken_for_a_reset(root):
    manifest.load(TREES / "xrt-u55c-firewall-stuck.txt", root)
    fault = only_device(look(root)).fault

    assert (fault.reason, "reboot the node" in fault.cure) == ("firewall", True)
