import shutil

import pytest

from fpgaplugin.cache import CardRule, Mode, Reason
from fpgaplugin.diagnosis.cards import examine_cards
from fpgaplugin.diagnosis.findings import FIXES
from fpgaplugin.sim import NLB3
from fpgaplugin.sim.kubelet import StandInKubelet
from fpgaplugin.state.cards import CardStore, Identity, KnownCard
from fpgaplugin.state.records import Records
from tests.support.names import AF0
from tests.support.service import status_of
from tests.support.trees import attribute, write

ADDRESS = "0000:00:05.0"


@pytest.fixture
def examine(config):
    async def examine(**settings):
        return await examine_cards(await status_of(config(**settings)), config(**settings))

    return examine


def verdicts(findings):
    return [f"{finding.severity} {finding.reason}" for finding in findings]


def test_every_reason_has_a_fix():
    assert set(FIXES) == set(Reason)


@pytest.mark.parametrize(
    ("driver", "fault", "verdict", "fix"),
    [
        ("dfl", "dead", "problem dead", "fpgaplugin drain 0000:12:00.0"),
        ("dfl", "no-node", "problem no-node", "--dev-root"),
        ("dfl", "unbound", "problem incomplete", "dfl_afu"),
        ("dfl", "busy", "note programming", "wait"),
        ("opae", "hot", "problem overheated", "airflow"),
        ("xrt", "firewall", "problem firewall", "xrt-smi reset --device 0000:12:00.1"),
        ("xrt", "unbound", "problem incomplete", "modprobe -a xclmgmt xocl"),
    ],
)
async def test_a_fault_is_explained_beside_a_sound_card(node, examine, driver, fault, verdict, fix):
    node.plug(driver, fault=fault)
    node.plug(driver)
    findings = await examine()
    assert verdicts(findings) == [verdict, "ok healthy"]
    assert fix in findings[0].fix


async def test_ports_with_one_fault_share_a_finding(node, examine):
    node.plug(ports=2, fault="fatal")
    (finding,) = await examine()
    assert finding.devices == ("dfl-port.0", "dfl-port.1")


async def test_missing_region_modules_are_a_problem_only_where_they_cost_a_device(node, examine):
    node.plug()
    shutil.rmtree(attribute(node, "dfl-fme-region.0"))
    assert verdicts(await examine()) == ["ok healthy", "note incomplete"]
    (finding,) = await examine(mode=Mode.REGION)
    assert finding.severity == "problem"
    assert "dfl_fme_region" in finding.fix


@pytest.mark.parametrize(
    ("state", "expected"),
    [
        ("write", ["note programming"]),
        ("write complete error", ["problem stuck"]),
        ("operating", ["problem stuck"]),
    ],
)
async def test_a_busy_port_is_stuck_if_nothing_is_being_loaded(node, examine, state, expected):
    node.plug(fault="busy")
    fme = attribute(node, "dfl-fme.0")
    write(fme, {"dfl-fme-mgr.0/fpga_manager/fpga0/state": state})
    assert verdicts(await examine(mode=Mode.REGION)) == expected


async def test_a_degraded_link_is_a_problem_unless_the_slot_can_do_no_more(node, examine):
    bridge = attribute(node, node.plug(fault="slow-link")).parent
    _, link = await examine()
    assert (link.severity, link.reason) == ("problem", "degraded-link")
    assert "runs at 2.5 GT/s x4, and it can do 8 GT/s x8" in link.cause
    for kind in ("current", "max"):
        write(bridge, {f"{kind}_link_speed": "2.5 GT/s PCIe", f"{kind}_link_width": "4"})
    assert verdicts(await examine()) == ["ok healthy", "note degraded-link"]


@pytest.mark.parametrize(
    ("ids", "more", "verdict", "fix"),
    [
        ((0x8086, 0x0B30), {}, "problem no-driver", "modprobe -a dfl_pci"),
        ((0x8086, 0x0B30), {"driver": "vfio-pci"}, "problem no-rule", "unbind vfio-pci"),
        ((0x8086, 0x0B30), {"driver": "dfl-pci"}, "problem incomplete", "dmesg"),
        ((0x10EE, 0x5000), {}, "problem no-driver", "install XRT"),
        ((0x10EE, 0xD004), {}, "problem factory-image", f"--base --device {ADDRESS}"),
        ((0x1D0F, 0xF010), {"kind": 0x58000}, "problem no-driver", "install XRT"),
        ((0x10EE, 0x9038), {"kind": 0x70001, "driver": "xdma"}, "problem no-rule", "device 0x9038"),
        ((0x1234, 0x0001), {}, "note no-driver", "vendor 0x1234"),
        # An Intel NPU, an AMD GPU, an AWS NIC, and the switch on an Alveo.
        ((0x8086, 0x7D1D), {}, "problem no-cards", "lspci"),
        ((0x1002, 0x74A1), {}, "problem no-cards", "lspci"),
        ((0x1D0F, 0xEC20), {"kind": 0x20000}, "problem no-cards", "lspci"),
        ((0x10EE, 0x9134), {"kind": 0x60400}, "problem no-cards", "lspci"),
    ],
)
async def test_a_function_that_is_no_card(pci_function, examine, ids, more, verdict, fix):
    pci_function(ADDRESS, *ids, **more)
    findings = await examine()
    assert verdicts(findings) == [verdict]
    assert fix in findings[0].fix


@pytest.mark.parametrize(("flag", "image"), [("mfg", "factory"), ("recovery", "recovery")])
async def test_an_alveo_without_a_shell(pci_function, examine, flag, image):
    pci_function(ADDRESS, 0x10EE, 0xD020, driver="xclmgmt", files={"mgmt_pf": "", flag: "1"})
    (finding,) = await examine()
    assert f"its {image} image" in finding.cause
    assert f"xbmgmt program --base --device {ADDRESS}" in finding.fix


async def test_the_rule_that_the_doctor_asks_for_cures_the_card(node, pci_function, examine):
    files = {"uio/uio0/uevent": "DEVNAME=uio0"}
    pci_function(ADDRESS, 0x10EE, 0x9038, driver="uio_pci_generic", files=files)
    write(node.dev, {"uio0": ""})
    assert verdicts(await examine()) == ["problem no-rule"]
    rule = CardRule(resource="example.com/mine", vendor=0x10EE, device=0x9038)
    assert verdicts(await examine(custom_cards=(rule,))) == ["ok healthy"]


async def test_what_is_ignored_is_explained_and_is_no_problem(node, pci_function, examine):
    node.plug(fault="slow-link")
    pci_function(ADDRESS, 0x8086, 0x0B30, driver="vfio-pci")
    assert verdicts(await examine(ignore=("00:05.0", "12:00.0"))) == ["note ignored"] * 2


async def test_an_unmatched_pattern_is_a_problem_if_it_leaves_nothing_on_offer(node, examine):
    node.plug()
    assert verdicts(await examine(ignore=("typo",))) == ["ok healthy", "note unmatched-pattern"]
    assert verdicts(await examine(match=("typo",))) == ["note ignored", "problem unmatched-pattern"]


async def test_a_cordon_excuses_a_card_that_is_broken_driverless_or_gone(
    root, node, pci_function, examine
):
    store, cards = CardStore(root / "state"), [ADDRESS, node.plug(fault="dead"), "0000:99:00.0"]
    pci_function(ADDRESS, 0x8086, 0x0B30)
    for card in cards:
        store.remember(KnownCard(id=card, identity=Identity((card,))))
    findings = await examine(state_dir=root / "state")
    assert verdicts(findings) == ["problem no-driver", "problem dead", "problem missing"]
    assert "fpgaplugin forget 0000:99:00.0" in findings[2].fix
    for card in cards:
        store.cordon(card, "reflash")
    findings = await examine(state_dir=root / "state")
    assert verdicts(findings) == ["note cordoned"] * 3
    assert all(f"uncordon {card}" in f.fix for card, f in zip(cards, findings, strict=True))


async def test_a_held_device_names_its_pod_and_is_no_problem(root, node, examine):
    card = node.plug()
    async with StandInKubelet.running(root) as kubelet:
        kubelet.containers["team", "job", "main"] = AF0, ["dfl-port.0"]
        in_use = await examine()
        node.program(card, NLB3)
        reprogrammed = await examine()
    for findings in (in_use, reprogrammed):
        assert verdicts(findings) == ["note held"]
        assert "team/job/main" in findings[0].cause


async def test_a_stale_path_is_a_problem(root, node, examine):
    node.plug()
    hold = {"resource": AF0, "device": "dfl-port.0", "ports": ["x"], "nodes": ["dfl-port.0"]}
    Records(root / "state", "holds").put("a", hold)
    async with StandInKubelet.running(root) as kubelet:
        kubelet.containers["team", "job", "main"] = AF0, ["dfl-port.0"]
        findings = await examine(state_dir=root / "state")
    assert verdicts(findings) == ["problem stale-path"]
    assert "team/job/main" in findings[0].cause
