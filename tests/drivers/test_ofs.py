"""Open FPGA Stack cards, on a synthetic tree in the shape of an N6001."""

import json
import shutil

import pytest
from attrs import evolve

from fpgaplugin.cache import CardRule
from fpgaplugin.sim import INTERFACE
from fpgaplugin.sim.kubelet import StandInKubelet
from tests.support.intel_trees import CARD, Tree, address
from tests.support.names import REGION
from tests.support.pci_trees import link
from tests.support.trees import attribute, look, summary

RULE = CardRule(resource="example.com/n6001-afu", vendor=0x8086, device=0xBCCF)
PF2, VF0, VF1 = (f"{REGION}-{place}" for place in ("pf2", "pf0vf0", "pf0vf1"))


@pytest.fixture
def tree(root):
    return Tree(root, "n6001")


def nodes(snapshot):
    return {d.id: [node.name for node in d.nodes] for d in snapshot.offer.devices()}


def test_each_function_under_vfio_is_a_device(tree):
    tree.bind(2), tree.bind(3), tree.bind(5)
    snapshot = tree.look()
    assert summary(snapshot.offer) == {
        PF2: {address(2): None},
        f"{REGION}-pf3": {address(3): None},
        VF0: {address(5): None},
    }
    device = snapshot.offer.resources[VF0].devices[address(5)]
    assert (device.key, device.card, device.model) == (f"{address(5)}-port0", CARD, "N6001")
    assert nodes(snapshot)[address(5)] == ["vfio/75", "vfio/vfio"]
    assert f"fpga.intel.com/af-{INTERFACE}-pf2" in tree.look(naming="intel").offer.resources


@pytest.mark.parametrize(("mode", "more"), [("region", []), ("region-devel", ["dfl-fme.0"])])
@pytest.mark.parametrize(
    ("naming", "resource"), [("id", REGION), ("intel", f"fpga.intel.com/region-{INTERFACE}")]
)
def test_a_region_has_its_functions(tree, mode, more, naming, resource):
    tree.bind(2), tree.bind(5)
    snapshot = tree.look(mode=mode, naming=naming)
    assert summary(snapshot.offer) == {resource: {"dfl-fme.0": None}}
    assert nodes(snapshot)["dfl-fme.0"] == ["dfl-port.0", "vfio/72", "vfio/vfio", "vfio/75", *more]


@pytest.mark.parametrize(
    ("file", "value", "function", "region"),
    [
        ("temp6_input", 88_000, "overheated", "overheated"),
        ("catfatal_errors", "0x40", "fatal-error", "fatal-error"),
        ("catfatal_errors", "0x" + "f" * 16, "dead", "dead"),
        ("fpga0/state", "write", "programming", None),
        ("fpga0/state", "write complete error", "stuck", "stuck"),
        ("fpga0/state", "operating", None, None),
    ],
)
def test_functions_fail_with_their_card(tree, file, value, function, region):
    tree.bind(2), tree.bind(5)
    tree.set(file, value)
    assert summary(tree.look().offer) == {PF2: {address(2): function}, VF0: {address(5): function}}
    assert summary(tree.look([RULE]).offer)[RULE.resource][address(5)] == function
    assert summary(tree.look(mode="region").offer) == {REGION: {"dfl-fme.0": region}}


def test_a_port_with_no_driver_is_still_told_apart(tree):
    tree.bind(5)
    tree.path("dfl-port.0/id").unlink()
    (device,) = tree.look().offer.devices()
    assert (device.resource, device.fault.reason) == (VF0, "incomplete")
    assert "dfl_afu" in device.fault.cure


def test_a_shell_without_partial_reconfiguration_is_named_after_its_build(tree):
    tree.bind(2)
    fme = tree.path("dfl-fme.0")
    (fme / "bitstream_id").write_text("0x5010102c0000abc\n")
    shutil.rmtree(fme / "dfl-fme-region.1")
    assert summary(tree.look().offer) == {None: {address(2): "incomplete"}}  # a module is missing

    shutil.rmtree(fme / "dfl-fme-mgr.0")
    name = "intel.com/fpga-000000000000000005010102c0000abc"
    assert summary(tree.look().offer) == {f"{name}-pf2": {address(2): None}}
    assert summary(tree.look(mode="region").offer) == {name: {"dfl-fme.0": None}}
    assert "no partial reconfiguration" in tree.run("program", CARD, "nlb3").stderr


def test_an_older_card_without_afu_id_is_not_taken_for_one(root, node):
    node.plug()
    attribute(node, "afu_id").unlink()
    assert summary(look(root, mode="region").offer) == {REGION: {"dfl-fme.0": "incomplete"}}


def test_an_iommu_group_is_one_device(tree):
    tree.bind(5), tree.bind(6, group=75)
    (device,) = tree.look().offer.devices()
    assert (device.id, device.resource, device.fault) == (address(5), VF0, None)
    assert device.ports == (f"{address(5)}-port0", f"{address(6)}-port0")


def test_a_group_that_has_the_management_function_is_unusable(tree):
    tree.bind(5, group=70)
    assert summary(tree.look().offer) == {VF0: {address(5): "conflict"}}


def test_a_group_that_another_card_has_too_is_withheld(tree):
    tree.bind(5)
    stranger = tree.path(CARD).with_name("0000:32:00.0")
    shutil.copytree(tree.path(address(5)), stranger, symlinks=True)
    (stranger / "physfn").unlink()
    (stranger / "device").write_text("0x1234\n")
    (tree.sysfs / "bus/pci/devices" / stranger.name).symlink_to(stranger)
    assert summary(tree.look([evolve(RULE, device=0x1234)]).offer) == {
        VF0: {address(5): "conflict"},
        RULE.resource: {stranger.name: None},
    }


def test_a_rule_keeps_its_functions_and_their_groups(tree):
    tree.bind(2), tree.bind(5), tree.bind(4, group=75)
    ruled = {RULE.resource: {address(5): None, address(6): "incomplete", address(7): "incomplete"}}
    assert summary(tree.look([RULE]).offer) == ruled | {PF2: {address(2): None}}
    # The region's holder could reset the design under the rule's pods.
    region = {REGION: {"dfl-fme.0": "conflict"}}
    assert summary(tree.look([RULE], mode="region").offer) == ruled | region


def test_a_rule_keeps_a_function_that_another_driver_has(tree):
    link(tree.path(address(5)) / "driver", tree.sysfs / "bus/pci/drivers/uio_pci_generic")
    snapshot = tree.look([RULE], mode="region")
    assert summary(snapshot.offer)[REGION] == {"dfl-fme.0": "conflict"}
    assert address(5) not in snapshot.inventory[CARD].spare_functions


def test_a_function_has_one_key_with_or_without_a_rule(tree):
    tree.bind(5)
    offers = tree.look().offer, tree.look([RULE]).offer
    assert len({d.ports for offer in offers for d in offer.devices() if d.id == address(5)}) == 1


def test_a_pattern_picks_one_function(tree):
    tree.bind(5), tree.bind(6)
    offer = tree.look(ignore=[address(5), address(7)]).offer
    assert summary(offer) == {None: {address(5): "ignored"}, VF1: {address(6): None}}


def test_doctor_says_how_to_put_functions_under_vfio(tree):
    advice = tree.run("doctor").stdout
    assert "problem  dfl-port.0: no-vfio" in advice
    assert all(f"{address(number)} (pf" in advice for number in range(1, 8))
    assert f"driverctl set-override {address(1)} vfio-pci" in advice
    assert not any(wrong in advice for wrong in ("modprobe", "no-driver", "no-rule"))

    tree.bind(5)
    for virtual in tree.path(CARD).glob("virtfn[12]"):
        virtual.unlink()
    advice = tree.run("doctor").stdout
    assert "note     no-vfio" in advice
    assert f"{address(5)} (pf" not in advice

    tree.path("virtfn0").unlink()
    assert f"echo 3 > /sys/bus/pci/devices/{CARD}/sriov_numvfs" in tree.run("doctor").stdout


@pytest.mark.parametrize("model", ["n6001", "d5005"])
def test_a_snapshot_replays_as_the_tree_reads(root, model):
    tree = Tree(root, model)
    if model == "n6001":
        tree.bind(2), tree.bind(5), tree.bind(6, group=75)
    (root / "snapshot").write_text(tree.run("snapshot").stdout)
    for mode in ("--mode=af", "--mode=region-devel"):
        for command, key in (("list", "devices"), ("doctor", "findings")):
            live, replayed = (
                [each for each in json.loads(done.stdout)[key] if each.get("subject") != "node"]
                for done in (
                    tree.run(command, mode, "-o", "json"),
                    tree.run(command, mode, "-o", "json", f"--snapshot={root}/snapshot"),
                )
            )
            assert live
            assert replayed == live


async def test_serving_follows_binding_and_unbinding(root, tree):
    tree.bind(5)
    async with StandInKubelet.running(root) as kubelet, tree.serve():
        await kubelet.until(lambda: kubelet.view == {VF0: {address(5): "Healthy"}})
        tree.bind(2)
        await kubelet.until(lambda: kubelet.view.get(PF2) == {address(2): "Healthy"})
        grant = await kubelet.allocate(PF2, address(2))
        assert grant.variables["FPGA_DEVICE_NODES"] == "/dev/vfio/72,/dev/vfio/vfio"
        tree.unbind(5)
        await kubelet.until(lambda: kubelet.view == {PF2: {address(2): "Healthy"}})


async def test_a_regions_cdi_devices_have_its_functions_nodes(root, tree):
    tree.bind(5)
    flags = "--mode=region", "--cdi", f"--cdi-dir={root}/cdi"
    async with StandInKubelet.running(root) as kubelet, tree.serve(*flags):
        await kubelet.until(lambda: kubelet.view == {REGION: {"dfl-fme.0": "Healthy"}})
        grant = await kubelet.allocate(REGION, "dfl-fme.0")
    (spec,) = (json.loads(path.read_text()) for path in (root / "cdi").glob("*.json"))
    edits = {f"{spec['kind']}={d['name']}": d["containerEdits"] for d in spec["devices"]}
    paths = [node["path"] for name in grant.cdi_devices for node in edits[name.name]["deviceNodes"]]
    assert paths == ["/dev/dfl-port.0", "/dev/vfio/75", "/dev/vfio/vfio"]
