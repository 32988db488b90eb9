"""Rules that match by address and driver, name and exclude nodes, and join functions."""

import json
import os
import shutil
import stat
from types import SimpleNamespace

import pytest

from fpgaplugin import drivers
from fpgaplugin.cache import DeviceCache
from fpgaplugin.config import ConfigError, Sources
from fpgaplugin.drivers import CardRule
from fpgaplugin.drivers.custom import nodes
from fpgaplugin.sim.kubelet import StandInKubelet
from tests.support.pci_trees import (
    bind,
    folder,
    function,
    link,
    node_names,
    only_device,
    remove,
    survey,
    user,
    vfio,
)
from tests.support.trees import discovery, summary, write
from tests.support.waiting import eventually

MINE = "example.com/mine"
A0, A1, B0, B1 = "0000:3b:00.0", "0000:3b:00.1", "0000:5e:00.0", "0000:5e:00.1"


def rules(*bodies):
    text = "custom-cards:\n" + "".join(f"- {{resource: {MINE}, {body}}}\n" for body in bodies)
    return Sources({"config": "config.yaml"}).combine(text.encode()).custom_cards


def card(root, address, *names, driver="xdma", ids="10ee:903f", **more):
    files = {f"{driver}/{name}/uevent": f"DEVNAME={name}\n" for name in names}
    return function(root, address, ids, driver, files, names, **more)


def coyote(root, address, number):
    names = [f"coyote_fpga_{number}_{end}" for end in ("v0", "v1", "reconfig")]
    return function(root, address, "10ee:903f", "coyote_driver", nodes=names)


def grants(root, *bodies):
    devices = survey(root, *rules(*bodies)).offer.devices()
    return {d.id: d.fault.reason if d.fault else node_names(d) for d in devices}


@pytest.mark.parametrize(
    ("body", "found"),
    [
        ("address: '3B:00.1'", [A1]),
        ("address: ['3b:00.*', '0000:5e:00.0']", [A0, A1, B0]),
        ("address: '*:3b:00.0'", [A0, "0001:3b:00.0"]),
        ("driver: qdma_pf", [B0]),
        ("driver: xdma, address: '*:00.0'", [A0]),
        ("driver: xdma, vendor: 1234", []),
    ],
)
def test_a_function_must_fit_all_that_a_rule_gives(root, body, found):
    card(root, A0, "a"), card(root, A1, "b"), card(root, "0001:3b:00.0", "c")
    card(root, B0, "d", driver="qdma-pf")
    assert sorted(grants(root, body)) == found


def test_nodes_can_be_left_out(root):
    card(root, A0, "xdma0_control", "xdma0_user", "xdma0_xvc")
    some = "driver: xdma, exclude-nodes: ['*_control', '/dev/xdma?_xvc']"
    assert grants(root, some) == {A0: ["xdma0_user"]}
    assert grants(root, "driver: xdma, exclude-nodes: '*'") == {A0: "no-node"}


def test_a_rule_names_nodes_that_have_no_parent(root):
    coyote(root, A0, 0), coyote(root, B0, 1)
    first = f"address: '{A0}', nodes: /dev/coyote_fpga_0_*, exclude-nodes: '*reconfig'"
    assert grants(root, first, f"address: '{B0}', nodes: [coyote_fpga_1_v0, absent]") == {
        A0: ["coyote_fpga_0_v0", "coyote_fpga_0_v1"],
        B0: "no-node",
    }


@pytest.mark.parametrize(
    "body",
    [
        "exclude-nodes: xdma/card*/control",
        "nodes: 'xdma/card0/*', exclude-nodes: xdma/card0/control",
        "nodes: 'xdma/card0/*', exclude-nodes: control",
    ],
)
def test_a_node_can_be_left_out_by_the_name_of_a_link_to_it(root, body):
    card(root, A0, "xdma0_control", "xdma0_user")
    for end in ("control", "user"):
        link(root / "dev/xdma/card0" / end, root / f"dev/xdma0_{end}")
    assert grants(root, f"driver: xdma, {body}") == {A0: ["xdma0_user"]}


def test_a_named_node_never_goes_to_two_cards(root):
    coyote(root, A0, 0), coyote(root, B0, 1)
    both = {A0: "conflict", B0: "conflict"}
    assert grants(root, "driver: coyote_driver, nodes: coyote_fpga_0_v0") == both
    (root / "dev/alias").symlink_to("coyote_fpga_0_v0")
    bodies = f"address: '{A0}', nodes: alias", f"address: '{B0}', nodes: coyote_fpga_0_v0"
    assert grants(root, *bodies) == both


def test_a_rule_cannot_take_another_cards_node(root):
    coyote(root, A0, 0), user(root, B1, 128)
    snapshot = survey(root, *rules("driver: coyote_driver, nodes: dri/renderD128"))
    assert {d.id: (node_names(d), d.healthy) for d in snapshot.offer.devices()} == {
        A0: ([], False),
        B1: (["dri/renderD128"], True),
    }


def test_a_rule_cannot_take_a_node_that_sysfs_ties_to_another_device(root, monkeypatch):
    coyote(root, A0, 0)
    disk = card(root, B0, "nvme0", driver="nvme")
    link(root / "sys/dev/char/241:0", disk / "nvme/nvme0")
    node, real = SimpleNamespace(st_mode=stat.S_IFCHR, st_rdev=os.makedev(241, 0)), os.stat
    monkeypatch.setattr(
        nodes.os, "stat", lambda p, **k: node if p == root / "dev/nvme0" else real(p, **k)
    )
    assert grants(root, "driver: coyote_driver, nodes: nvme0") == {A0: "conflict"}


@pytest.mark.parametrize("name", ["out", "../secret", "folder"])
def test_a_named_node_stays_a_node_below_dev(root, name):
    coyote(root, A0, 0)
    write(root, {"secret": "", "dev/folder/node": ""})
    (root / "dev/out").symlink_to(root / "secret")
    device = only_device(survey(root, CardRule(resource=MINE, address=A0, nodes=name)))
    assert (device.nodes, device.fault.reason) == ((), "no-node")


def test_the_functions_of_a_slot_are_one_card(root):
    first = card(root, A0, "a")
    card(root, A1, "b", ids="10ee:913f"), card(root, B0, "c"), card(root, B1, "d", ids="10ee:913f")
    card(root, "0000:3b:04.0", "e", physfn=first)
    joined = {A0: ["a", "b", "e"], B0: ["c", "d"]}
    assert grants(root, "driver: xdma, one-card: true") == joined
    by_id = (f"vendor: 10ee, device: {device}, one-card: slot" for device in ("903f", "913f"))
    assert grants(root, *by_id) == joined
    assert grants(root, "driver: xdma, one-card: all") == {A0: ["a", "b", "e", "c", "d"]}
    assert len(grants(root, "driver: xdma, one-card: false")) == 5


def test_half_a_card_is_not_offered(root):
    card(root, A0, "a")
    assert grants(root, "driver: xdma, one-card: true, functions: 2") == {A0: "incomplete"}
    card(root, A1, driver=None)
    for more in ("", ", driver: xdma"):
        assert grants(root, f"address: '3b:00.*', one-card: true{more}") == {A0: "incomplete"}


def test_a_virtual_function_does_not_stand_in_for_a_physical_one(root):
    first = card(root, A0, "a")
    card(root, "0000:3b:04.0", "v", physfn=first), card(root, "0000:3b:04.1", "w", physfn=first)
    two = "one-card: true, functions: 2"
    assert grants(root, f"driver: xdma, {two}") == {A0: "incomplete"}
    assert grants(root, f"address: '3b:04.*', {two}") == {"0000:3b:04.0": ["v", "w"]}
    card(root, A1, "b")
    assert grants(root, f"driver: xdma, {two}") == {A0: ["a", "b", "v", "w"]}


def test_a_function_that_is_bound_later_is_counted_at_the_next_poll(root):
    card(root, A0, "a"), card(root, B0, "b", driver=None)
    probe = drivers.Probe(discovery(root, custom_cards=rules("driver: xdma, one-card: all")))
    assert drivers.read(probe, "bus/pci/devices", A0).group_size == 1
    bind(root, B0, "xdma")
    assert probe.changed()


async def test_a_card_that_loses_a_function_is_withheld_until_it_is_back(root):
    card(root, A0, "a"), card(root, A1, "b")
    where = discovery(root, custom_cards=rules("driver: xdma, one-card: true"))
    async with DeviceCache(where, poll_interval=0.02, hold_down=0) as cache:
        await cache.settle()
        remove(root, A0)
        await eventually(lambda: A1 in cache.snapshot.inventory)
        await cache.reread([A1])
        assert summary(cache.snapshot.offer) == {MINE: {A1: "incomplete"}}
        card(root, A0, "a")
        await eventually(lambda: summary(cache.snapshot.offer) == {MINE: {A0: None}})


def test_two_cards_in_one_iommu_group_are_withheld(root):
    vfio(root, A0, 7), vfio(root, A1, 8), vfio(root, B0, 8)
    assert grants(root, "driver: vfio-pci, one-card: true") == {A0: "conflict", B0: "conflict"}


def test_a_function_in_the_iommu_group_of_a_joined_card_is_withheld_too(root):
    vfio(root, A0, 7), vfio(root, B0, 7)
    bodies = "address: '3b:00.*', one-card: true", "driver: vfio-pci"
    assert grants(root, *bodies) == {A0: "conflict", B0: "conflict"}


def test_a_host_driver_in_the_group_is_seen_without_sys_kernel(root):
    vfio(root, A0, 7), card(root, B0, driver="nvme", group=7)
    shutil.rmtree(root / "sys/kernel")
    assert grants(root, "driver: vfio-pci") == {A0: "conflict"}


def with_iommufd(root, address, number):
    name = f"vfio/devices/vfio{number}"
    write(folder(root, address), {f"vfio-dev/vfio{number}/uevent": f"DEVNAME={name}\n"})
    write(root / "dev", {name: "", "iommu": ""})


def test_iommufds_nodes_are_granted_where_they_exist(root):
    vfio(root, A0, 7), vfio(root, A1, 8), vfio(root, B0, 9)
    with_iommufd(root, A0, 1), with_iommufd(root, A1, 0)
    (root / "dev/vfio/8").unlink()
    write(folder(root, B0), {"vfio-dev/vfio2/uevent": ""})  # as before Linux 6.6
    assert grants(root, "driver: vfio-pci") == {
        A0: ["vfio/7", "vfio/vfio", "vfio/devices/vfio1", "iommu"],
        A1: ["vfio/vfio", "vfio/devices/vfio0", "iommu"],
        B0: ["vfio/9", "vfio/vfio"],
    }


def test_an_ofs_function_gets_iommufds_nodes_too(root, node):
    node.plug("ofs")
    device = next(survey(root).offer.devices())
    write(root, {f"{device.pci.path}/vfio-dev/vfio3/dev": "511:3\n"})
    write(root / "dev", {"vfio/devices/vfio3": "", "iommu": ""})
    now = survey(root).offer.resources[device.resource].devices[device.id]
    assert node_names(now) == [*node_names(device), "vfio/devices/vfio3", "iommu"]


def configured(root, body):
    write(root, {"config.yaml": f"custom-cards: [{{resource: {MINE}, {body}}}]"})
    return f"--config={root}/config.yaml"


async def test_functions_that_share_a_node_are_in_the_cdi_spec(root, node, serve):
    vfio(root, A0, 7), vfio(root, A1, 7)
    flags = configured(root, "driver: vfio-pci"), "--cdi", f"--cdi-dir={root}/cdi"
    async with StandInKubelet.running(root) as kubelet, serve(*flags):
        await kubelet.until(lambda: kubelet.view == {MINE: {A0: "Healthy"}})
        granted = [d.name.partition("=")[2] for d in (await kubelet.allocate(MINE, A0)).cdi_devices]
        spec = json.loads((root / "cdi/fpgaplugin.io-fpga.json").read_text())
        assert (len(granted), [device["name"] for device in spec["devices"]]) == (2, granted)


async def test_no_iommu_mode_is_warned_of(root, node, serve, cli):
    function(root, A0, "10ee:903f", "vfio-pci", nodes=["vfio/noiommu-0", "vfio/vfio"], group=0)
    config = configured(root, "driver: vfio-pci")
    async with serve(config) as daemon:
        await daemon.logged(f"{A0}: VFIO is in no-IOMMU mode")
    assert "no-IOMMU mode" in cli("list", config).stderr
    assert "enable_unsafe_noiommu_mode" in cli("doctor", config).stdout


def test_doctor_says_that_qdma_has_no_queues(root, node, cli):
    card(root, A1, driver="qdma-pf")
    said = cli("doctor", configured(root, "driver: qdma-pf")).stdout
    assert ("has no QDMA queue" in said, "dma-ctl qdma3b001 q add" in said) == (True, True)


@pytest.mark.parametrize(
    ("body", "message"),
    [
        ("model: x", "vendor is required, unless the rule has an address or a driver"),
        ("device: 903f, driver: xdma", "vendor is required beside device"),
        ("driver: xdma, address: []", "address is empty"),
        ("vendor: 1, device: 2, driver: ", "driver is empty"),
        ("address: 3b", "expected a PCI address"),
        ("address: '*'", "a glob such as"),
        ("driver: dfl_pci", "served with no rule"),
        ("driver: ../x", "expected a driver's name"),
        ("driver: x, nodes: ../etc/shadow", "below /dev"),
        ("driver: x, nodes: /etc/shadow", "below /dev"),
        ("driver: x, nodes: a/../../b", "below /dev"),
        ("driver: x, nodes: '/dev/*'", "any of the host's devices"),
        ("driver: x, one-card: maybe", "expected true, false, slot or all"),
        ("driver: x, functions: 2", "needs `one-card: true`"),
        ("driver: x, one-card: true, functions: 0", "how many PCI functions"),
        ("driver: ami, exclude-nodes: ami0", "ami says which nodes"),
    ],
)
def test_a_mistake_in_a_rule_is_named(body, message):
    with pytest.raises(ConfigError) as caught:
        rules(body)
    assert message in str(caught.value)


def test_a_rule_that_would_match_every_function_is_refused():
    with pytest.raises(ValueError, match="needs a vendor and a device"):
        CardRule(resource=MINE, vendor=0x10EE)
