"""The trees in testdata/sysfs, most of them recorded from Linux's own DFL drivers."""

from pathlib import Path

import pytest

from fpgaplugin.sim import manifest
from tests.support.names import AF0, AF3, REGION
from tests.support.trees import look, summary

TREES = Path(__file__).parents[2] / "testdata/sysfs"
U55C = {
    "amd.com/xilinx_u55c_gen3x16_xdma_base_3-0": {"0000:13:00.1": None, "0000:22:00.1": "firewall"}
}
V80 = {None: {"0000:12:00.0": "management-only", "0000:13:00.0": "bad-state"}}


def ports(*reasons):
    return {AF0: {f"dfl-port.{n}": reason for n, reason in enumerate(reasons)}}


def regions(*reasons):
    return {REGION: {f"dfl-fme.{n}": reason for n, reason in enumerate(reasons)}}


OTHER_PORT, OTHER_REGION = {AF0: {"dfl-port.1": None}}, {REGION: {"dfl-fme.1": None}}
UNBOUND_PORT = OTHER_PORT | {None: {"dfl-port.0": "incomplete"}}, regions("incomplete", None)

#: What af mode and region mode make of each tree at first sight.
EXPECTED = {
    "dfl-no-cards": ({}, {}),
    "dfl-2cards": (ports(None, None), regions(None, None)),
    "dfl-2cards-renumbered": (ports(None, None), regions(None, None)),
    "dfl-2cards-2ports-numa": (ports(None, None, None, None), regions(None, None)),
    "dfl-2cards-programmed": (OTHER_PORT | {AF3: {"dfl-port.0": None}}, regions(None, None)),
    "dfl-2cards-pr-failed": (
        OTHER_PORT | {None: {"dfl-port.0": "stuck"}},
        regions("stuck", None),
    ),
    "dfl-2cards-faults": (ports("fatal-error", None), regions("fatal-error", None)),
    "dfl-2cards-dead": (OTHER_PORT | {None: {"dfl-port.0": "dead"}}, regions("dead", None)),
    "dfl-2cards-pci-unbound": (OTHER_PORT, OTHER_REGION),
    "dfl-2cards-fme-unbound": (
        ports(None, None),
        OTHER_REGION | {None: {"dfl-fme.0": "incomplete"}},
    ),
    "dfl-2cards-port-unbound": UNBOUND_PORT,
    "dfl-2cards-port-assigned": UNBOUND_PORT,
    "dfl-2cards-port-released": (
        OTHER_PORT | {None: {"0000:01:00.0": "incomplete"}},
        OTHER_REGION | {None: {"dfl-fme.0": "incomplete"}},
    ),
    "dfl-port-only": (ports(None), {None: {"0000:01:00.0": "no-region"}}),
    "synthetic-d5005": ({AF3: {"dfl-port.0": None}}, regions(None)),
    "synthetic-n6001": ({None: {"dfl-port.0": "no-vfio"}}, regions(None)),
    "synthetic-v80": (V80, V80),
    "synthetic-mixed": (
        U55C | {AF0: {"intel-fpga-port.0": None}},
        U55C | {REGION: {"intel-fpga-fme.0": None}},
    ),
}


def devices(name, root):
    manifest.load(TREES / f"{name}.txt", root)
    return {device.id: device for device in look(root).offer.devices()}


# Those of XRT have their tests in test_xrt_recorded.py.
NAMES = {path.stem for path in TREES.glob("*.txt") if not path.stem.startswith("xrt-")}


@pytest.mark.parametrize("name", sorted({*EXPECTED, *NAMES}))
def test_devices_and_their_reasons(name, root):
    manifest.load(TREES / f"{name}.txt", root)
    found = tuple(summary(look(root, mode=mode).offer) for mode in ("af", "region"))
    assert found == EXPECTED[name]


def test_a_port_keeps_its_key_when_the_kernel_renumbers_it(root):
    before = devices("dfl-2cards", root / "before")
    after = devices("dfl-2cards-renumbered", root / "after")
    assert before["dfl-port.0"].key == after["dfl-port.1"].key == "0000:01:00.0-port0"


def test_ports_have_their_card_s_place_and_their_own_number_on_it(root):
    found = devices("dfl-2cards-2ports-numa", root)
    assert {name: (device.key, device.pci.numa_node) for name, device in found.items()} == {
        "dfl-port.0": ("0000:82:00.0-port0", 1),
        "dfl-port.1": ("0000:82:00.0-port1", 1),
        "dfl-port.2": ("0000:42:00.0-port0", 0),
        "dfl-port.3": ("0000:42:00.0-port1", 0),
    }


def test_a_failed_programming_is_explained_in_the_card_s_words(root):
    fault = devices("dfl-2cards-pr-failed", root)["dfl-port.0"].fault
    assert "reconfig CRC error" in fault.detail
