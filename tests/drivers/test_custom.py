import pytest

from fpgaplugin import drivers
from fpgaplugin.drivers import CardRule, Probe
from tests.support.pci_trees import (
    U55C,
    function,
    node_names,
    only_device,
    survey,
    user,
    vfio,
)
from tests.support.trees import discovery, summary, write

CARD = "0000:3b:00.0"
MINE, AGILEX = "example.com/mine", "example.com/agilex"
XDMA = CardRule(resource=MINE, vendor=0x10EE, device=0x9038)
VFIO = CardRule(resource=AGILEX, vendor=0x8086, device=0xBCCF)


def xdma(root, address=CARD, number=0, ids="10ee:9038", files=None):
    names = [f"xdma{number}_{name}" for name in ("user", "events_10", "events_2")]
    devices = {f"xdma/{name}/uevent": f"MAJOR=240\nDEVNAME={name}\n" for name in names}
    return function(root, address, ids, "xdma", devices | (files or {}), names)


def test_a_card_gets_the_nodes_beneath_its_own_function(root):
    xdma(root, files={"0000:3c:00.0/misc/other/uevent": "DEVNAME=other"})
    xdma(root, "0000:5e:00.0", 1)
    write(root, {"sys/bus/pci/drivers/xdma/module/version": "2020.2.2\n"})
    device = survey(root, XDMA).offer.resources[MINE].devices[CARD]
    assert node_names(device) == ["xdma0_events_2", "xdma0_events_10", "xdma0_user"]
    assert (device.fault, device.pci.numa_node, device.model) == (None, 1, "10ee:9038")
    assert (device.driver, device.driver_version) == ("custom", "2020.2.2")


@pytest.mark.parametrize(
    ("files", "name"),
    [
        ({"uio/uio3/uevent": "DEVNAME=uio3\r\n", "uio/uio3/maps/map0/addr": "0x0"}, "uio3"),
        ({"misc/acme!card0/dev": "10:58\n"}, "acme/card0"),
    ],
)
def test_uio_and_in_house_drivers(root, files, name):
    function(root, CARD, "10ee:9038", "acme", files, [name])
    device = only_device(survey(root, XDMA))
    assert (node_names(device), device.fault) == ([name], None)


@pytest.mark.parametrize("name", ["../etc/passwd", "/mem", "a/../mem", "a,b", "a\x1b[0m"])
def test_a_node_name_stays_a_plain_path_below_dev(root, name):
    function(root, CARD, "10ee:9038", "acme", {"misc/x/uevent": f"DEVNAME={name}\n"})
    device = only_device(survey(root, XDMA))
    assert (device.nodes, device.fault.reason) == ((), "no-node")


def test_the_first_rule_whose_ids_all_match_wins(root):
    xdma(root, "0000:01:00.0", 0, "10ee:9038:10ee:0007")
    xdma(root, "0000:02:00.0", 1, "10ee:9038:10ee:0000")
    xdma(root, "0000:03:00.0", 2, "10ee:9039:10ee:0000")
    narrow = CardRule(
        resource="example.com/zero", vendor=0x10EE, device=0x9038, subsystem_device=0, model="Zero"
    )
    snapshot = survey(root, narrow, XDMA)
    assert summary(snapshot.offer) == {
        MINE: {"0000:01:00.0": None},
        "example.com/zero": {"0000:02:00.0": None},
    }
    assert snapshot.inventory["0000:02:00.0"].model == "Zero"


def test_a_function_that_no_rule_matches_is_not_polled(root):
    xdma(root, ids="10ee:9039")
    probe = Probe(discovery(root, custom_cards=(XDMA,)))
    assert drivers.read(probe, "bus/pci/devices", CARD) is None
    assert not probe.watching


@pytest.mark.parametrize("driver", ["dfl-pci", "intel-fpga-pci", "xocl", "xclmgmt"])
def test_a_rule_never_claims_a_built_in_drivers_function(root, driver):
    function(root, CARD, "10ee:9038", driver)
    assert not survey(root, XDMA).inventory


def test_an_alveo_is_a_custom_card_only_under_another_driver(root):
    user(root, "0000:01:00.1", 128)
    xdma(root, "0000:02:00.1", ids="10ee:505d")
    function(root, "0000:03:00.1", "10ee:505d", None)
    assert summary(survey(root, CardRule(resource=MINE, vendor=0x10EE, device=0x505D)).offer) == {
        U55C: {"0000:01:00.1": None},
        MINE: {"0000:02:00.1": None, "0000:03:00.1": "incomplete"},
    }


@pytest.mark.parametrize(
    ("files", "reason"),
    [
        ({"config": b"\xff" * 64}, "dead"),
        ({"config": b"\xff" * 4 + bytes(60)}, None),  # a virtual function
        ({"xdma/late/uevent": "DEVNAME=late"}, "no-node"),
        ({"hwmon/hwmon1/temp1_input": "90000", "hwmon/hwmon1/temp1_crit": "90000"}, "overheated"),
    ],
)
def test_health(root, files, reason):
    xdma(root, files=files)
    assert summary(survey(root, XDMA).offer) == {MINE: {CARD: reason}}


def test_vfio_functions_are_one_device_per_iommu_group(root):
    for number, group in ((3, 70), (2, 70), (4, 71)):
        vfio(root, f"0000:3b:00.{number}", group, "8086:bccf:8086:1771")
    devices = survey(root, VFIO).offer.resources[AGILEX].devices
    assert {id_: (node_names(d), len(d.ports), d.fault) for id_, d in devices.items()} == {
        "0000:3b:00.2": (["vfio/70", "vfio/vfio"], 2, None),
        "0000:3b:00.4": (["vfio/71", "vfio/vfio"], 1, None),
    }
    assert {device.model for device in devices.values()} == {"N6001"}


def test_vfio_without_an_iommu(root):
    function(root, CARD, "8086:bccf", "vfio-pci", nodes=["vfio/noiommu-0", "vfio/vfio"], group=0)
    device = only_device(survey(root, VFIO))
    assert (node_names(device), device.fault) == (["vfio/noiommu-0", "vfio/vfio"], None)


@pytest.mark.parametrize(("driver", "reason"), [("nvme", "conflict"), ("pcieport", None)])
def test_a_group_is_unusable_while_the_host_drives_a_member(root, driver, reason):
    vfio(root, CARD, 7)
    function(root, "0000:3a:00.0", "8086:0001", driver, group=7)
    assert summary(survey(root, VFIO).offer) == {AGILEX: {CARD: reason}}


@pytest.mark.parametrize("virtual", [True, False])
def test_a_function_fails_with_the_intel_card_that_it_lives_on(root, node, virtual):
    card = node.plug("dfl")
    parent = root / node.find(card).pci_path
    address = f"{card[:-1]}2"
    path = vfio(root, address, 70, physfn=parent if virtual else None)
    if not virtual:  # another physical function of the same device
        (root / "sys/bus/pci/devices" / address).unlink()
        (root / "sys/bus/pci/devices" / address).symlink_to(path.rename(parent.parent / address))
    assert summary(survey(root, VFIO).offer)[AGILEX] == {address: None}
    node.fault(card, "fatal")
    assert summary(survey(root, VFIO).offer)[AGILEX] == {address: "fatal-error"}


def test_the_sensors_of_a_groups_functions_stay_apart(root):
    for number in (1, 2):
        vfio(root, f"0000:3b:00.{number}", 70, files={"hwmon/hwmon1/temp1_input": f"{number}000"})
    (card,) = survey(root, VFIO).inventory.values()
    assert {r.source: r.value for r in drivers.readings(card)} == {
        "0000:3b:00.1 hwmon": 1,
        "0000:3b:00.2 hwmon": 2,
    }


def test_a_node_that_is_left_out_is_remarked_on(root):
    xdma(root, files={"xdma/odd/uevent": "DEVNAME=odd name"})
    (card,) = survey(root, XDMA).inventory.values()
    assert [("'odd name' is left out" in remark.detail) for remark in card.remarks] == [True]
