"""Alveo and custom cards, through the real daemon and a stand-in kubelet."""

import itertools
import json

import pytest

from fpgaplugin.sim.kubelet import StandInKubelet
from tests.support.metrics import scrape, until_metric
from tests.support.names import AF0, REGION
from tests.support.pci_trees import (
    U30,
    U55C,
    folder,
    function,
    received,
    remove,
    renumber,
    u30_chip,
    user,
    vfio,
)
from tests.support.waiting import eventually

LOW, HIGH = "0000:00:1e.0", "0000:00:1f.0"


def paths(grant):
    return [node.container_path for node in grant.nodes]


async def sees(kubelet, resource, devices):
    await kubelet.until(lambda: kubelet.view.get(resource) == devices)


def configure(root, text):
    (root / "draft").write_text(text)
    return (root / "draft").replace(root / "config.yaml")


@pytest.mark.parametrize(
    ("mode", "intel", "management"),
    [("af", AF0, []), ("region", REGION, []), ("region-devel", REGION, ["/dev/xclmgmt4864"])],
)
async def test_one_daemon_serves_both_vendors(root, node, serve, mode, intel, management):
    node.plug("dfl")
    card = node.plug("xrt")
    async with StandInKubelet.running(root) as kubelet, serve("--mode", mode) as daemon:
        await kubelet.until(lambda: kubelet.view.keys() == {intel, U55C})
        grant = await kubelet.allocate(U55C, card)
        assert paths(grant) == ["/dev/dri/renderD128", *management]
        assert grant.variables["FPGA_PCI_ADDRESSES"] == card == "0000:13:00.1"
        assert grant.variables["FPGA_MODELS"] == "Alveo U55C"

        await until_metric(daemon, "sensors_up", 1, card=card)
        await until_metric(daemon, "temperature_celsius", 46, card=card, sensor="FPGA TEMP")
        await until_metric(daemon, "power_watts", 32, card=card)
        await until_metric(daemon, "power_watts", 25, card="0000:12:00.0")


async def test_a_card_stays_listed_through_each_fault_and_returns_as_itself(root, node, serve):
    card, other = node.plug("xrt"), node.plug("xrt")
    well = {card: "Healthy", other: "Healthy"}
    async with StandInKubelet.running(root) as kubelet, serve():
        await sees(kubelet, U55C, well)
        listed = []
        kubelet.on_list = lambda name, new: listed.append((name, {d.id for d in new.devices}))
        for fault in ("resetting", "firewall", "unbound", "dead", "hot"):
            node.fault(card, fault)
            await sees(kubelet, U55C, well | {card: "Unhealthy"})
            node.heal(card)
            await sees(kubelet, U55C, well)
        assert all(seen == (U55C, {card, other}) for seen in listed)


@pytest.mark.parametrize("fault", ["resetting", "firewall", "jammed"])
async def test_a_card_is_healthy_once_in_a_reset(root, node, serve, fault):
    card, told = node.plug("xrt"), []
    async with StandInKubelet.running(root) as kubelet, serve():
        await sees(kubelet, U55C, {card: "Healthy"})
        kubelet.on_list = lambda name, new: told.append(new.devices[0].health)
        for _ in range(3):
            node.fault(card, fault)
            await sees(kubelet, U55C, {card: "Unhealthy"})
            node.heal(card)
            await sees(kubelet, U55C, {card: "Healthy"})
    assert [health for health, _ in itertools.groupby(told)] == ["Unhealthy", "Healthy"] * 3


async def test_a_u30_is_granted_whole_and_half_of_one_is_unhealthy(root, serve):
    u30_chip(root, LOW, 128)
    u30_chip(root, HIGH, 129, files=received("u"))
    async with StandInKubelet.running(root) as kubelet, serve():
        await sees(kubelet, U30, {LOW: "Healthy"})
        for either in (LOW, HIGH):
            grant = await kubelet.allocate(U30, either)
            assert paths(grant) == ["/dev/dri/renderD128", "/dev/dri/renderD129"]

        resetting = folder(root, HIGH)
        for name in ("ready", "rom.u.7", "xmc.u.9"):
            (resetting / name).rename(resetting / f"_{name}")
        await sees(kubelet, U30, {LOW: "Unhealthy"})
        for name in ("xmc.u.9", "rom.u.7", "ready"):
            (resetting / f"_{name}").rename(resetting / name)
        await sees(kubelet, U30, {LOW: "Healthy"})

        remove(root, HIGH)
        await sees(kubelet, U30, {LOW: "Unhealthy"})


async def test_a_u30_that_the_xilinx_plugin_granted_as_its_other_chip_is_held(root, serve):
    u30_chip(root, LOW, 128)
    u30_chip(root, HIGH, 129)
    async with StandInKubelet.running(root) as kubelet:
        kubelet.containers["default", "transcoder", "main"] = U30, [HIGH]
        async with serve() as daemon:
            await daemon.logged(f"held: a pod has it as {HIGH}")
            await sees(kubelet, U30, {LOW: "Unhealthy"})


async def test_the_render_node_is_looked_up_at_the_moment_of_the_grant(root, serve):
    user(root, LOW, 128)
    async with StandInKubelet.running(root) as kubelet, serve("--poll-interval=1h"):
        await sees(kubelet, U55C, {LOW: "Healthy"})
        renumber(root, (LOW, 128, 131))
        assert paths(await kubelet.allocate(U55C, LOW)) == ["/dev/dri/renderD131"]


async def test_a_card_that_takes_a_held_render_number_is_withheld(root, serve):
    user(root, LOW, 128)
    user(root, HIGH, 129)
    async with StandInKubelet.running(root) as kubelet, serve() as daemon:
        await sees(kubelet, U55C, {LOW: "Healthy", HIGH: "Healthy"})
        await kubelet.allocate(U55C, LOW, pod="trainer")
        renumber(root, (LOW, 128, 129), (HIGH, 129, 128))
        await daemon.logged("stale-path: /dev/dri/renderD128")
        await sees(kubelet, U55C, {LOW: "Healthy", HIGH: "Unhealthy"})


async def test_with_cdi_a_grant_follows_its_card_to_another_render_number(root, serve):
    user(root, LOW, 128)
    user(root, HIGH, 129)

    def nodes_of(name):
        (spec,) = (root / "cdi").glob("*.json")
        devices = json.loads(spec.read_text())["devices"]
        edits = [d["containerEdits"] for d in devices if name.endswith(f"={d['name']}")]
        return [node["path"] for edit in edits for node in edit["deviceNodes"]]

    well = {LOW: "Healthy", HIGH: "Healthy"}
    async with StandInKubelet.running(root) as kubelet, serve("--cdi", "--cdi-dir", root / "cdi"):
        await sees(kubelet, U55C, well)
        user(root, "0000:00:10.0", 130, shell="bystander")  # keeps the spec from being empty
        await kubelet.until(lambda: "amd.com/bystander-0" in kubelet.view)
        (granted,) = (await kubelet.allocate(U55C, LOW, pod="trainer")).cdi_devices
        assert nodes_of(granted.name) == ["/dev/dri/renderD128"]
        renumber(root, (LOW, 128, 129), (HIGH, 129, 128))
        await eventually(lambda: nodes_of(granted.name) == ["/dev/dri/renderD129"])
        await sees(kubelet, U55C, well)
        (second,) = (await kubelet.allocate(U55C, HIGH)).cdi_devices
        assert nodes_of(second.name) == ["/dev/dri/renderD128"]


async def test_an_alias_outlives_a_shell_upgrade(root, node, serve):
    config = configure(root, 'aliases: [{name: example.com/u55c, shell: "xilinx_u55c_*"}]')
    card = node.plug("xrt")
    async with StandInKubelet.running(root) as kubelet, serve("--config", config):
        await sees(kubelet, "example.com/u55c", {card: "Healthy"})
        node.unplug(card)
        await kubelet.until(lambda: not kubelet.view)
        node.plug("xrt", shell="xilinx_u55c_gen3x16_xdma_base_4")
        await kubelet.until(lambda: kubelet.view == {"example.com/u55c": {card: "Healthy"}})


async def test_vfio_functions_share_the_container_node_and_fail_with_their_card(root, node, serve):
    resource, first, second = "example.com/afu", "0000:12:00.2", "0000:12:00.3"
    rule = f"custom-cards: [{{resource: {resource}, vendor: 0x8086, device: 0xbccf}}]"
    card = node.plug("dfl")
    parent = root / node.find(card).pci_path
    vfio(root, first, 70, physfn=parent)
    async with StandInKubelet.running(root) as kubelet, serve("--config", configure(root, rule)):
        await sees(kubelet, resource, {first: "Healthy"})
        grant = await kubelet.allocate(resource, first, pod="one")
        assert paths(grant) == ["/dev/vfio/70", "/dev/vfio/vfio"]

        vfio(root, second, 71, physfn=parent)
        await sees(kubelet, resource, {first: "Healthy", second: "Healthy"})
        node.fault(card, "hot")
        await sees(kubelet, resource, {first: "Unhealthy", second: "Unhealthy"})


async def test_a_function_that_loses_its_driver_stays_in_its_iommu_group(root, serve):
    rule = "custom-cards: [{resource: example.com/afu, vendor: 0x8086, device: 0xbccf}]"
    vfio(root, LOW, 70)
    vfio(root, HIGH, 70)
    async with StandInKubelet.running(root) as kubelet, serve("--config", configure(root, rule)):
        await sees(kubelet, "example.com/afu", {LOW: "Healthy"})
        (folder(root, LOW) / "driver").unlink()
        await sees(kubelet, "example.com/afu", {LOW: "Unhealthy"})


async def test_a_rule_applies_and_is_withdrawn_while_the_daemon_runs(root, node, serve):
    files = {"uio/uio0/uevent": "DEVNAME=uio0", "hwmon/hwmon3/temp1_input": "61000"}
    function(root, LOW, "10ee:9038", "uio_pci_generic", files, ["uio0"])
    node.plug("dfl")
    config = configure(root, "")
    async with StandInKubelet.running(root) as kubelet, serve("--config", config) as daemon:
        await kubelet.until(lambda: kubelet.view.keys() == {AF0})
        configure(root, "custom-cards: [{resource: example.com/mine, vendor: 10ee, device: 9038}]")
        await sees(kubelet, "example.com/mine", {LOW: "Healthy"})
        (device,) = kubelet.lists["example.com/mine"].devices
        assert [numa.id for numa in device.affinity.nodes] == [1]
        assert paths(await kubelet.allocate("example.com/mine", LOW)) == ["/dev/uio0"]
        await until_metric(daemon, "temperature_celsius", 61, card=LOW)

        configure(root, "")
        await kubelet.until(lambda: kubelet.view.keys() == {AF0})
        assert not (await scrape(daemon)).series("temperature_celsius", card=LOW)


async def test_a_held_iommu_group_is_not_offered_again_under_another_address(root, serve):
    rule = "custom-cards: [{resource: example.com/afu, vendor: 0x8086, device: 0xbccf}]"
    vfio(root, LOW, 70)
    vfio(root, HIGH, 70)
    async with (
        StandInKubelet.running(root) as kubelet,
        serve("--config", configure(root, rule)) as daemon,
    ):
        await sees(kubelet, "example.com/afu", {LOW: "Healthy"})
        await kubelet.allocate("example.com/afu", LOW, pod="one")
        remove(root, LOW)
        await sees(kubelet, "example.com/afu", {HIGH: "Unhealthy"})
        await daemon.logged(f"held: a pod has it as {LOW}")
