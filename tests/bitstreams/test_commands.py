import asyncio
import json

import pytest
from attrs import evolve
from click.testing import CliRunner

from fpgaplugin.bitstreams import disturbed_ports
from fpgaplugin.cache import Discovery, scan
from fpgaplugin.cli import fpgaplugin
from fpgaplugin.sim import INTERFACE, NLB0, NLB3
from fpgaplugin.sim.kubelet import StandInKubelet
from fpgaplugin.sim.programming import gbs, opened
from tests.bitstreams.files import HASH_A, OTHER_INTERFACE, aocx, fill, put
from tests.support.names import AF0


@pytest.fixture
def run(root, node):
    """In this process, since most of a command's time is spent starting."""
    folders = {"SYSFS_ROOT": "sys", "DEV_ROOT": "dev", "PLUGIN_DIR": "device-plugins"}
    folders |= {"BITSTREAM_DIR": "store", "STATE_DIR": "state"}
    environ = {f"FPGAPLUGIN_{name}": str(root / folder) for name, folder in folders.items()}

    def run(*arguments, status=0):
        words = [*map(str, arguments)]
        result = CliRunner().invoke(fpgaplugin, words, env=environ, catch_exceptions=False)
        assert result.exit_code == status, result.output
        return result.output

    return run


@pytest.fixture
def card(root, node):
    fill(root / "store")
    return node.plug(ports=2)


def test_list_shows_the_good_and_names_the_bad(run, root, card):
    assert NLB3 in run("bitstream", "list")
    put(root / "store/empty.gbs", b"")
    listed = json.loads(run("bitstream", "list", "-o", "json", status=1))
    assert len(listed["bitstreams"]) == 5
    assert listed["problems"] == ["empty.gbs: it is empty"]


def test_inspect(run, root):
    facts = json.loads(run("bitstream", "inspect", put(root / "a", aocx()), "-o", "json"))
    assert (facts["format"], facts["aocx_hash"], facts["payload_bytes"]) == ("aocx", HASH_A, 56)
    assert "nothing: No such file" in run("bitstream", "inspect", root / "nothing", status=1)


def test_install_keeps_sums_current_and_overwrites_only_when_told(run, root):
    sums = put(root / "store/SHA256SUMS", b"# reviewed\n")
    first = put(root / "first", gbs(NLB3, "nlb3"))
    second = put(root / "second", gbs(NLB3, "nlb3", body=b"2"))
    installed = root / f"store/{INTERFACE}/{NLB3}.gbs"
    run("bitstream", "install", first)
    run("bitstream", "install", first)
    assert "--replace" in run("bitstream", "install", second, status=1)
    assert "truncated" in run("bitstream", "install", put(root / "cut", b"XeonFPGA"), status=1)
    assert installed.read_bytes() == first.read_bytes()
    run("bitstream", "install", second, "--replace")
    assert installed.read_bytes() == second.read_bytes()
    assert "nlb3" in run("bitstream", "list")
    assert len(sums.read_text().splitlines()) == 2
    sums.unlink()
    put(root / "store/rival.gbs", first.read_bytes())
    assert "ambiguous" in run("bitstream", "install", second, status=1)


def test_program_changes_one_port_once(run, root, node, card):
    assert "would be programmed" in run("program", "dfl-port.1", "nlb3", "--dry-run")
    assert node.find(card).functions == [NLB0, NLB0]
    assert "now has nlb3" in run("program", "/dev/dfl-port.1", root / "store/nlb3.gbs")
    assert node.find(card).functions == [NLB0, NLB3]
    assert "already" in run("program", "dfl-port.1", NLB3)
    assert "now has nlb3" in run("program", "dfl-port.1", NLB3, "--again")


def test_program_refuses(run, root, node, card):
    foreign = put(root / "foreign.gbs", gbs(NLB0, "nlb0", interface=OTHER_INTERFACE))
    assert "incompatible" in run("program", "dfl-port.0", foreign, status=1)
    assert "dfl-port.0, dfl-port.1" in run("program", card, "nlb3", status=2)
    with opened(node, "dfl-port.0"):
        assert "is open" in run("program", "dfl-port.0", "nlb3", status=1)
    (root / "pod-resources").mkdir()
    assert "cannot tell who holds" in run("program", "dfl-port.0", "nlb3", status=1)
    assert node.find(card).functions == [NLB0, NLB0]


async def test_program_refuses_a_held_port_and_not_its_neighbour(run, root, node, card):
    async with StandInKubelet.running(root) as kubelet:
        kubelet.containers["default", "tenant", "main"] = AF0, ["dfl-port.0"]
        refusal = await asyncio.to_thread(run, "program", "dfl-port.0", "nlb3", status=1)
        await asyncio.to_thread(run, "program", "dfl-port.1", "nlb3")
    assert "dfl-port.0 is held by default/tenant/main" in refusal
    assert node.find(card).functions == [NLB0, NLB3]


def test_a_kubelet_folder_out_of_reach_is_not_taken_for_no_kubelet(run, root, card):
    (root / "pod-resources").symlink_to("pod-resources")  # which stops even root
    assert "cannot tell who holds" in run("program", "dfl-port.0", "nlb3", status=1)


async def test_virtual_functions_count_as_disturbed(node, card):
    other, stranger = node.plug(), node.plug()
    cards = (await scan(Discovery(sysfs_root=node.sysfs, dev_root=node.dev))).inventory
    own, (virtual,) = cards[card].ports, cards[other].ports
    as_child = {**cards, other: evolve(cards[other], parent=card)}
    as_port = {card: evolve(cards[card], ports=(*own, virtual)), stranger: cards[stranger]}
    for inventory in as_child, as_port:
        assert disturbed_ports(inventory, inventory[card], own[:1]) == {own[0].key, virtual.key}


def test_a_rejected_image_is_held_back_until_it_is_released(run, node, card):
    assert "CRC error" in run("program", "dfl-port.0", "bad", status=1)
    assert "held back" in run("program", "dfl-port.1", "bad", "--dry-run", status=1)
    assert "rejected it (reconfig CRC error)" in run("bitstream", "list")
    run("bitstream", "release", "nlb3", status=1)
    run("bitstream", "release", "bad")
    run("program", "dfl-port.1", "bad", "--dry-run")
