"""The V80, on synthetic trees with the shape that the source of AMD's driver gives them."""

import json

import pytest

from fpgaplugin import drivers
from fpgaplugin.diagnosis.recording import record
from fpgaplugin.drivers import CardRule, Probe
from fpgaplugin.drivers.ami import nodes
from fpgaplugin.sim import manifest
from fpgaplugin.sim.kubelet import StandInKubelet
from tests.support.pci_trees import function, link, node_names, only_device, survey
from tests.support.trees import discovery, summary, write
from tests.support.waiting import eventually

V80, CARD, OTHER = "amd.com/alveo-v80", "0000:21:00.0", "0000:e2:00.0"
UUID = "0123456789abcdef0123456789abcdef"
DRIVER = "sys/bus/pci/drivers/ami"


def heat(chip, degrees):
    files = {"label": "Device", "input": degrees * 1000, "highest": degrees * 1000}
    for name, limit in {"max": 85, "lcrit": 90, "crit": 105}.items():
        files |= {name: limit * 1000, f"{name}_alarm": int(degrees >= limit)}
    return {f"hwmon/hwmon{chip}/temp2_{name}": f"{value}\n" for name, value in files.items()}


def v80(root, address=CARD, node=1, chip=4, state="READY", ids="10ee:50b4:10ee:000e"):
    files = {
        "dev_state": f"{state}\n",
        "logic_uuid": f"{UUID}\n",
        "board_serial": f"XFL1SECRET{node}\n",
        "product_name": "ALVEO V80 PQ\n",
        "mac_addr": "00:0a:35:12:34:56\n",
    }
    if chip >= 0:
        files |= {f"hwmon/hwmon{chip}/name": "Alveo\n"} | heat(chip, 50)
    table = root / DRIVER / "devices"
    lines = table.read_text().splitlines()[1:] if table.exists() else []
    tabulate(root, *lines, f"{address[5:]} {node} {chip}")
    path = function(root, address, ids, "ami", files, ["ami0", f"ami{node}"])
    link(root / DRIVER / address, path)
    return path


def tabulate(root, *lines):
    text = "".join(f"{line}\n" for line in (len(lines), *lines))
    write(root / DRIVER, {"devices": text, "version": "2.3.0 +0 *0\n"})


def slash(root):
    for number, device, driver, node in (
        (1, "50b5", "slash_qdma", "slash_qdma_ctl0"),
        (2, "50b6", "slash_ctl", "slash_ctl0"),
    ):
        files = {f"misc/{node}/uevent": f"DEVNAME={node}\n"}
        function(root, f"{CARD[:-1]}{number}", f"10ee:{device}", driver, files, [node])


def devel(root, *rules):
    return survey(root, *rules, mode="region-devel")


def grants(root):
    return {d.id: d.fault.reason if d.fault else node_names(d) for d in devel(root).offer.devices()}


def test_a_card_is_found_with_no_config(root):
    v80(root, OTHER, node=7, chip=5)
    v80(root, node=12)
    device = devel(root).offer.resources[V80].devices[CARD]
    assert (device.model, device.vendor, device.serial) == ("Alveo V80", "amd", "XFL1SECRET12")
    assert (device.shell, device.driver, device.driver_version) == (UUID, "ami", "2.3.0")
    assert grants(root) == {CARD: ["ami12", "ami0"], OTHER: ["ami7", "ami0"]}


def test_a_card_is_known_by_its_driver_whatever_its_id(root):
    v80(root, ids="10ee:5700")
    device = only_device(devel(root))
    assert (device.resource, device.model) == ("amd.com/ami-5700", "ALVEO V80 PQ")


@pytest.mark.parametrize("mode", ["af", "region"])
def test_only_region_devel_offers_it(root, node, cli, mode):
    node.plug("ami")
    device = only_device(survey(root, mode=mode))
    assert (device.resource, device.nodes, device.fault.reason) == (None, (), "management-only")
    assert "can write its flash" in cli("list", "--mode", mode).stdout
    assert "use --mode region-devel" in cli("doctor", "--mode", mode).stdout


@pytest.mark.parametrize(
    ("state", "reason"),
    [
        ("READY", None),
        ("MISSING_INFO", None),
        ("INIT", "not-ready"),
        ("NO_AMC", "bad-state"),
        ("INIT_ERROR", "bad-state"),
        ("SHUTDOWN", "offline"),
        ("COMPAT", "not-ready"),
        ("", "bad-state"),
        ("{card}", "bad-state"),
        ("!ENODEV", "not-ready"),
        ("!EIO", "unreadable"),
    ],
)
def test_health_follows_dev_state(root, state, reason):
    v80(root, state=state)
    assert summary(devel(root).offer) == {V80: {CARD: reason}}


@pytest.mark.parametrize(("degrees", "reason"), [(89, None), (90, "overheated")])
def test_lcrit_is_the_critical_limit(root, degrees, reason):
    write(v80(root), heat(4, degrees))
    snapshot = devel(root)
    (reading,) = drivers.readings(snapshot.inventory[CARD])
    assert (reading.value, reading.limits) == (degrees, {"max": 85, "crit": 90, "emergency": 105})
    assert summary(snapshot.offer) == {V80: {CARD: reason}}


async def test_an_input_in_alarm_is_never_read_since_that_kills_the_workload(root, opened):
    path, probe = v80(root), Probe(discovery(root))
    drivers.read(probe, "bus/pci/devices", CARD)
    write(path, heat(4, 95))
    opened.clear()
    assert probe.changed()
    card = drivers.read(Probe(discovery(root)), "bus/pci/devices", CARD)
    assert (card.fault.reason, [r.value for r in drivers.readings(card)]) == ("overheated", [95])
    await record(discovery(root))
    assert [name for name in opened if name.endswith("_input")] == []


def test_sensor_chips_tell_cards_apart_that_differ_only_in_domain(root):
    for domain, node, chip in ((1, 1, 9), (0, 2, 4), (2, 3, -1)):
        v80(root, f"{domain:04x}:21:00.0", node, chip)
    assert grants(root) == {
        CARD: ["ami2", "ami0"],
        "0001:21:00.0": ["ami1", "ami0"],
        "0002:21:00.0": "conflict",
    }


def test_a_card_does_not_take_the_only_line_from_its_twin(root):
    v80(root)
    v80(root, "0001:21:00.0", 2, 5)
    tabulate(root, "21:00.0 1 4")
    assert grants(root) == {CARD: ["ami1", "ami0"], "0001:21:00.0": "conflict"}


@pytest.mark.parametrize(
    ("lines", "reason"),
    [
        ([], "no-node"),
        (["21:00.0 0 -1"], "no-node"),
        (["21:00.0 ../mem 4"], "no-node"),
        (["21:00.0 2 4"], "no-node"),
        (["21:00.0 1 4", "22:00.0 1 5"], "conflict"),
    ],
)
def test_a_doubtful_table_withholds(root, lines, reason):
    v80(root)
    tabulate(root, *lines)
    assert grants(root) == {CARD: reason}


def test_the_table_is_not_read_as_another_cards_bind_begins(root, monkeypatch):
    pauses = []
    monkeypatch.setattr(nodes.time, "sleep", pauses.append)
    path, other = v80(root), v80(root, OTHER, 2, 5)
    assert (nodes.number_of(f"{root}/sys", str(path)), len(pauses)) == (1, 0)
    (other / "dev_state").unlink()
    assert (nodes.number_of(f"{root}/sys", str(path)), len(pauses)) == (1, 1)


def test_slashs_functions_belong_to_the_card_and_are_not_granted(root):
    v80(root)
    slash(root)
    card = devel(root).inventory[CARD]
    assert card.addresses == (CARD, "0000:21:00.1", "0000:21:00.2")
    assert ["vrtd" in remark.cure for remark in card.remarks] == [True, True]
    assert grants(root) == {CARD: ["ami1", "ami0"]}


@pytest.mark.parametrize(("driver", "found"), [("ami", ["ami1", "ami0"]), (None, "incomplete")])
def test_a_driverless_second_function_is_no_card_of_xrts(root, driver, found):
    path = v80(root)
    if not driver:
        (path / "driver").unlink()
    function(root, "0000:21:00.1", "10ee:50b5", None)
    assert grants(root) == {CARD: found}


def test_a_rule_keeps_a_further_function_and_the_card_is_then_withheld(root):
    v80(root)
    slash(root)
    rule = CardRule(resource="example.com/dma", vendor=0x10EE, device=0x50B5)
    assert summary(devel(root, rule).offer) == {
        rule.resource: {"0000:21:00.1": None},
        V80: {CARD: "conflict"},
    }


def test_a_rule_keeps_the_first_function(root):
    write(v80(root), {"misc/own/uevent": "DEVNAME=own\n"})
    write(root, {"dev/own": ""})
    rule = CardRule(resource="example.com/v80", vendor=0x10EE, device=0x50B4)
    device = only_device(survey(root, rule))
    assert (device.resource, node_names(device), device.fault) == (rule.resource, ["own"], None)


async def test_a_snapshot_has_no_serial_or_mac_address(root):
    v80(root)
    text = manifest.render(await record(discovery(root)), "a test")
    assert ("MASKED" in text, "SECRET" in text, "00:0a:35" in text) == (True, False, False)


@pytest.mark.parametrize("cdi", [False, True])
async def test_two_cards_are_held_at_once_and_followed_through_renumbering(root, node, serve, cdi):
    first, second = node.plug("ami"), node.plug("ami")
    flags = "--mode=region-devel", f"--cdi={cdi}", f"--cdi-dir={root}/cdi"

    def spec():
        devices = json.loads((root / "cdi/fpgaplugin.io-fpga.json").read_text())["devices"]
        return [[n["path"] for n in d["containerEdits"]["deviceNodes"]] for d in devices]

    async with StandInKubelet.running(root) as kubelet, serve(*flags) as daemon:
        await kubelet.until(lambda: [*kubelet.view.get(V80, {}).values()] == ["Healthy"] * 2)
        for number, card in enumerate((first, second), 1):
            grant = await kubelet.allocate(V80, card)
            assert grant.variables["FPGA_DEVICE_NODES"] == f"/dev/ami{number},/dev/ami0"
        node.unplug(first), node.unplug(second)
        node.plug("ami", slot=1), node.plug("ami", slot=0)
        if cdi:
            swapped = [["/dev/ami2", "/dev/ami0"], ["/dev/ami1", "/dev/ami0"]]
            await eventually(lambda: any((root / "cdi").glob("*.json")) and spec() == swapped)
        else:
            await daemon.logged(f"{second} is Unhealthy .*stale-path")


async def test_other_modes_keep_its_node_out_of_the_cdi_spec(root, node, serve):
    node.plug("ami"), node.plug("dfl")
    async with (
        StandInKubelet.running(root) as kubelet,
        serve("--cdi", f"--cdi-dir={root}/cdi") as d,
    ):
        await d.logged("management-only")
        await kubelet.until(lambda: kubelet.view)
        assert "/dev/ami" not in (root / "cdi/fpgaplugin.io-fpga.json").read_text()


def test_a_rule_that_names_the_driver_offers_it_in_any_mode(root):
    v80(root), v80(root, OTHER, 2, 5)
    rule = CardRule(resource="example.com/v80", driver="ami", address=CARD)
    offer = survey(root, rule).offer
    assert summary(offer) == {rule.resource: {CARD: None}, None: {OTHER: "management-only"}}
    assert node_names(offer.resources[rule.resource].devices[CARD]) == ["ami1", "ami0"]
