import asyncio
import hashlib
import json
from concurrent.futures import ThreadPoolExecutor

import pytest
from attrs import evolve

from fpgaplugin.bitstreams.build import Build
from fpgaplugin.bitstreams.image import Image
from fpgaplugin.bitstreams.install import install
from fpgaplugin.bitstreams.store import Store
from fpgaplugin.cache import Discovery, scan
from fpgaplugin.drivers.intel.simulated import gbs
from fpgaplugin.drivers.workshop import disturbed_ports
from fpgaplugin.drivers.xrt.synthetic import xclbin
from fpgaplugin.sim import INTERFACE, NLB0, NLB3
from fpgaplugin.sim.kubelet import StandInKubelet
from fpgaplugin.sim.programming import opened
from tests.bitstreams.bench import Bench
from tests.bitstreams.files import HASH_A, OTHER_INTERFACE, aocx, fill, put
from tests.support.names import AF0
from tests.support.waiting import eventually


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


def test_a_rebuild_replaces_a_file_that_was_copied_in_under_any_path(run, root):
    old = put(root / "store/team/first.gbs", content := gbs(NLB3, "nlb3"))
    foreign = put(root / "store/other.gbs", gbs(NLB3, "nlb3", interface="ab" * 16))
    put(root / "store/NAMES", b"fast team/first.gbs\n")
    rebuilt = put(root / "rebuilt", gbs(NLB3, "nlb3", body=b"2"))
    assert "first.gbs exists and is different" in run("bitstream", "install", rebuilt, status=1)
    assert old.read_bytes() == content
    run("bitstream", "install", rebuilt, "--replace")
    assert old.read_bytes() == rebuilt.read_bytes() != foreign.read_bytes()
    assert {*(root / "store").rglob("*.gbs")} == {old, foreign}

    slow = put(root / "slow", gbs(NLB3, "nlb3", body=b"3"))
    run("bitstream", "install", slow, "--name=slow", "--replace")
    assert old.read_bytes() == rebuilt.read_bytes()


def test_a_rebuilt_xclbin_replaces_the_one_of_its_name(run, root):
    old = put(root / "store/team/Vadd.xclbin", xclbin(NLB0, "kernel"))
    other = put(root / "store/team/vmul.xclbin", content := xclbin(NLB0, "kernel", body=b"other"))
    rebuilt = put(root / "vadd.xclbin", xclbin(NLB3, "kernel", body=b"rebuilt"))
    run("bitstream", "install", rebuilt, "--replace")
    assert (old.read_bytes(), other.read_bytes()) == (rebuilt.read_bytes(), content)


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


def test_program_tells_builds_apart_by_their_bytes(run, root, card):
    run("program", "dfl-port.0", "nlb3")
    put(root / "store/nlb3.gbs", gbs(NLB3, "nlb3", body=b"rebuilt"))
    assert "now has nlb3@sha256:" in run("program", "dfl-port.0", "nlb3")


def test_what_is_loaded_is_listed_with_its_hash(run, root, card):
    run("program", "dfl-port.1", "nlb3")
    sha256 = Image(root / "store/nlb3.gbs").contents.payload_sha256
    assert f"nlb3@sha256:{sha256[:12]}" in run("list")
    assert sha256 in run("list", "-o", "json")


def test_install_keeps_a_second_build_for_pods_to_pin(run, root, card):
    first, second = (put(root / n, gbs(NLB3, "compress", body=n.encode())) for n in "ab")
    run("bitstream", "install", first)
    assert "ambiguous" in run("bitstream", "install", second, "--keep")
    for file in first, second:
        pin = hashlib.sha256(file.read_bytes()).hexdigest()[:8]
        loaded = run("program", "dfl-port.0", f"compress@sha256:{pin}")
        assert Image(file).contents.payload_sha256[:12] in loaded


def test_install_gives_files_with_one_inner_name_a_name_each(run, root, node):
    card = node.plug()
    for name, function in ("zero", NLB0), ("three", NLB3):
        run("bitstream", "install", "-", "--name", name, sending=gbs(function, "nlb_400"))
    assert "ambiguous" in run("program", card, "nlb_400", status=1)
    run("program", card, "three")
    assert node.find(card).functions == [NLB3]


def test_an_upload_that_was_cut_short_is_not_installed(run, root):
    whole = gbs(NLB3, "nlb3", body=b"the rest")
    flags = "-", "--sha256", hashlib.sha256(whole).hexdigest()
    assert "not installed" in run("bitstream", "install", *flags, sending=whole[:-1], status=1)
    assert list((root / "store").iterdir()) == []
    run("bitstream", "install", *flags, sending=whole)


def test_sixteen_installs_at_once_lose_no_line(root):
    sums = put(root / "store/SHA256SUMS", b"")
    files = [put(root / f"{n}.gbs", gbs(f"{n + 1:032x}", "same")) for n in range(16)]
    builds = [Build(Image(file), (f"name{n}",)) for n, file in enumerate(files)]
    with ThreadPoolExecutor(16) as pool:
        list(pool.map(lambda build: install(Store(root / "store"), build), builds))
    assert len(sums.read_text().splitlines()) == 16
    assert len((root / "store/NAMES").read_text().splitlines()) == 16


def test_four_commands_at_once_give_a_bad_image_to_one_card(cli, root, node):
    cards = [node.plug() for _ in range(4)]
    flags = f"--bitstream-dir={fill(root / 'store')}", f"--state-dir={root}/state"
    with ThreadPoolExecutor(4) as pool:
        results = list(pool.map(lambda card: cli("program", card, "bad", *flags), cards))
    assert all("held back" in result.stderr for result in results)
    assert sum(bool(node.find(card).fault) for card in cards) == 1


async def test_a_dry_run_leaves_the_record_of_a_programming_under_way(run, root, node):
    busy, other = node.plug(), node.plug()
    async with Bench.running(node) as bench:
        bench.flowing.clear()
        programming = asyncio.create_task(bench.ensure("nlb3", busy))
        await eventually(lambda: bench.ioctls)
        (record,) = (root / "state/ports").iterdir()
        before = record.read_text()
        await asyncio.to_thread(run, "program", other, "nlb3", "--dry-run")
        assert record.read_text() == before
        bench.flowing.set()
        await programming


def test_doctor_says_which_functions_each_card_can_take(run, root, node, card):
    put(root / "store/foreign.gbs", gbs(NLB0, "foreign", interface=OTHER_INTERFACE))
    put(root / "store/half.gbs", b"XeonFPGA")
    report = run("doctor", "-o", "json", status=1)
    (takes,) = (line for line in report.splitlines() if "it can take" in line)
    assert ("nlb3@sha256:" in takes, "foreign" in takes) == (True, False)
    assert "half.gbs" in report


@pytest.mark.parametrize("spelling", ["{payload:.12}", "sha256:{payload}", "bad@sha256:{file:.8}"])
def test_an_image_is_released_by_any_hash_that_was_shown(run, root, card, spelling):
    contents = Image(root / "store/bad.gbs").contents
    run("program", "dfl-port.0", "bad", status=1)
    asked = spelling.format(payload=contents.payload_sha256, file=contents.file_sha256)
    assert f"{contents.payload_sha256} is released" in run("bitstream", "release", asked)
