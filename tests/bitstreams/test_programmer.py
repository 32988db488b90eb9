import asyncio
import os
import shutil
import threading

import pytest

from fpgaplugin.bitstreams.build import Build
from fpgaplugin.bitstreams.history import History
from fpgaplugin.bitstreams.image import Image
from fpgaplugin.cache import Mode
from fpgaplugin.config import FunctionRule
from fpgaplugin.drivers.intel.simulated import gbs
from fpgaplugin.drivers.operations import OperationError
from fpgaplugin.sim import NLB0, NLB3
from fpgaplugin.sim.programming import opened
from tests.bitstreams.bench import Bench
from tests.bitstreams.files import HASH_A, HASH_B, OPENCL, put
from tests.support.waiting import eventually

PORT = "intel-fpga-port.0"


@pytest.fixture
def cards(node):
    """dfl-port.0 and .1, then intel-fpga-port.0."""
    return node.plug(ports=2), node.plug("opae")


@pytest.fixture
async def bench(node, cards):
    async with Bench.running(node) as bench:
        yield bench


async def refused(call, reason):
    with pytest.raises(OperationError, match=reason):
        await call


def limit(bench, *functions):
    rules = (FunctionRule(function=function, namespaces=("team-*",)) for function in functions)
    bench.configure(functions=tuple(rules))


def begin(bench, card_id):
    """Leave the record of a process that died as it began to load nlb3."""
    card, image = bench.cache.snapshot.inventory[card_id], Image(bench.store / "nlb3.gbs")
    History(bench.config.value.state_dir, bench.node.sysfs).begin(Build(image), card, card.ports[0])
    return card, image


def ship(bench, body, file="compress.gbs"):
    path = put(bench.store / file, gbs(NLB3, "compress", body=body))
    return Image(path).contents.payload_sha256


async def test_a_new_pod_gets_the_rebuild_and_a_restarted_container_keeps_its_own(bench, cards):
    ship(bench, b"old")
    await bench.ensure("compress", cards[1], uid="first")
    ship(bench, b"new")
    bench.restart()
    assert await bench.ensure("compress", cards[1], uid="first", has_begun=True) == []
    assert bench.bodies == {PORT: b"old"}
    await bench.ensure("compress", cards[1], uid="second")
    await bench.ensure(NLB3 + "@sha256:" + ship(bench, b"new"), cards[1], uid="third")
    assert (bench.bodies, len(bench.ioctls)) == ({PORT: b"new"}, 2)


async def test_a_restart_whose_build_has_been_lost_gets_the_one_in_the_store(bench, cards):
    ship(bench, b"old")
    await bench.ensure("compress", cards[1], uid="first")
    ship(bench, b"new")
    bench.node.program(cards[1], NLB0)
    await bench.ensure("compress", cards[1], uid="first", has_begun=True)
    assert bench.bodies == {PORT: b"new"}


async def test_a_function_that_somebody_else_loaded_may_be_any_build(bench, cards):
    await bench.ensure("nlb0", cards[1], uid="from before the upgrade", has_begun=True)
    assert bench.ioctls == []
    await bench.ensure("nlb0", cards[1], uid="new")
    assert bench.ioctls == [PORT]


async def test_each_pod_gets_the_build_that_it_pins(bench, cards):
    hashes = {body: ship(bench, body, f"{body.hex()}.gbs") for body in (b"old", b"new")}
    await refused(
        bench.ensure("compress", cards[1]), ".*".join(h[:12] for h in [*hashes.values()][::-1])
    )
    for body, sha256 in hashes.items():
        await bench.ensure(f"compress@sha256:{sha256[:8]}", cards[1], uid=sha256)
        assert bench.bodies == {PORT: body}


async def test_a_pod_is_not_stuck_on_a_function_that_is_barred_to_it(bench, cards):
    limit(bench, "nlb3", "bad", HASH_A, HASH_B)
    await bench.ensure("nlb3", cards[1], "team-a")
    await bench.ensure(None, cards[1])
    assert bench.functions(cards[1]) == [NLB0]


async def test_a_card_that_hangs_with_an_unfinished_record_holds_up_no_other(
    bench, cards, monkeypatch
):
    begin(bench, cards[0])
    recovered, aftermath = threading.Event(), History._aftermath
    monkeypatch.setattr(History, "_aftermath", lambda *a: recovered.wait() and aftermath(*a))
    monkeypatch.setattr("fpgaplugin.bitstreams.history._PATIENCE", 0.01)
    hung = asyncio.create_task(bench.ensure("nlb0", cards[0]))
    try:
        await bench.ensure("nlb0", cards[1])
        await refused(bench.ensure("nlb3", cards[1]), "held back.*has not finished")
    finally:
        recovered.set()
        await hung


async def test_a_store_that_hangs_harms_only_the_starts_that_need_it(bench, cards, monkeypatch):
    await bench.ensure("nlb3", cards[1], uid="running")
    mounted, reached, listdir = threading.Event(), threading.Event(), os.listdir

    def hanging(path):
        if str(path).startswith(str(bench.store)):
            reached.set()
            mounted.wait()
        return listdir(path)

    monkeypatch.setattr(os, "listdir", hanging)
    needy = asyncio.create_task(bench.ensure("nlb3", cards[0], uid="new"))
    try:
        await eventually(reached.is_set)
        await bench.ensure("nlb3", cards[1], uid="running", has_begun=True)
        await bench.ensure(None, cards[0], uid="content")
        assert (await bench.served.status(readings=True)).designs
    finally:
        mounted.set()
        await needy


async def test_only_the_ports_that_lack_a_build_get_it(bench, cards):
    await bench.ensure("nlb3", cards[0])
    bench.node.program("dfl-port.1", NLB0)
    await bench.ensure("nlb3", cards[0])
    await bench.ensure("nlb3", cards[0])
    assert bench.functions(cards[0]) == [NLB3, NLB3]
    assert bench.ioctls == ["dfl-port.0", "dfl-port.1", "dfl-port.1"]
    assert bench.count("programmings_total", result="success") == 3
    assert bench.count("programming_duration_seconds_count") == 3


async def test_the_card_is_believed_over_the_cache(bench, cards):
    bench.node.program(cards[1], NLB3)
    await bench.ensure(NLB0, cards[1])
    assert bench.functions(cards[1]) == [NLB0]


async def test_an_id_that_is_loaded_needs_no_file(bench, cards):
    shutil.rmtree(bench.store)
    await bench.ensure(NLB0, cards[0])
    await refused(bench.ensure("", cards[0]), "has no bitstream")


async def test_one_open_port_keeps_the_whole_region_as_it_is(bench, cards):
    with opened(bench.node, "dfl-port.1"):
        await refused(bench.ensure("nlb3", cards[0]), "dfl-port.1 is open in another process")
    assert bench.ioctls == []


async def test_an_unhealthy_card_is_not_blamed_on_an_image(bench, cards):
    bench.node.fault(cards[0], "hot")
    await eventually(lambda: bench.cache.snapshot.inventory[cards[0]].fault)
    await refused(bench.ensure("nlb3", cards[0]), "overheated")
    assert bench.ioctls == []


async def test_aocx_images_are_told_apart_although_they_share_an_id(bench, cards):
    for function, ioctls in (HASH_A, 1), (HASH_A, 1), (HASH_B, 2), (HASH_B, 2):
        await bench.ensure(function, cards[1])
        assert len(bench.ioctls) == ioctls
        bench.restart()


async def test_what_a_developer_may_have_loaded_is_not_trusted(bench, cards):
    bench.configure(mode=Mode.REGION_DEVEL)
    await bench.ensure(HASH_A, cards[1])
    await bench.ensure(HASH_A, cards[1])
    assert len(bench.ioctls) == 2


async def test_two_builds_with_one_id_are_told_apart(bench, cards):
    put(bench.store / "next.gbs", gbs(NLB0, "nlb0-next", body=b"2"))
    await bench.ensure("nlb0-next", cards[1])
    assert len(bench.ioctls) == 1


@pytest.mark.parametrize("rule", ["NLB3", NLB3])
async def test_a_limit_binds_a_function_under_each_of_its_names(bench, cards, rule):
    limit(bench, rule)
    put(bench.store / "alias.gbs", gbs(NLB3, "alias"))
    for function in ("nlb3", NLB3, "alias"):
        await refused(bench.ensure(function, cards[1]), "not allowed in namespace default")
    await bench.ensure("nlb3", cards[1], "team-a")
    await bench.ensure(None, cards[1], "team-b")
    shutil.rmtree(bench.store)
    for function in (None, NLB3):
        await refused(bench.ensure(function, cards[1]), "not allowed in namespace default")


async def test_a_limit_on_one_aocx_spares_the_others(bench, cards):
    limit(bench, HASH_A)
    await bench.ensure(HASH_B, cards[1])
    await bench.ensure(None, cards[1])
    bench.node.program(cards[0], OPENCL)  # by someone else, so it could be either
    await refused(bench.ensure(None, cards[0], refusal="only checking"), "not allowed")


async def test_a_limit_that_cannot_be_checked_is_not_waived(bench, cards):
    limit(bench, "elsewhere")
    await bench.ensure(None, cards[0])
    (bench.store / "nlb0.gbs").unlink()
    await refused(bench.ensure(None, cards[0], refusal="only checking"), "cannot tell whether")


async def test_one_bad_file_costs_one_port(bench, cards):
    errors = await asyncio.gather(*(bench.ensure("bad", c) for c in cards), return_exceptions=True)
    assert all("reconfig CRC error" in str(error) for error in errors)
    assert len(bench.ioctls) == bench.count("programmings_total", result="failure") == 1

    bench.restart()
    (bench.store / "bad.gbs").rename(bench.store / "renamed.gbs")
    (spared,) = (card for card in cards if not bench.node.find(card).fault)
    await refused(bench.ensure("bad", spared), r"renamed\.gbs is held back.*CRC error")
    await bench.ensure("nlb3", spared)


async def test_an_image_that_loads_another_function_is_held_back(bench, cards):
    put(bench.store / "nlb3.gbs", gbs(NLB3, "nlb3")[:-16] + b"\x11" * 16)
    await refused(bench.ensure("nlb3", cards[1]), f"afterwards its function was {'1' * 32}")
    await refused(bench.ensure("nlb3", cards[0]), "held back")


async def test_nothing_is_programmed_that_cannot_be_put_on_record(bench, cards, root):
    put(root / "state/ports", b"a file in the way")
    await refused(bench.ensure("nlb3", cards[0]), "cannot keep track")
    assert bench.ioctls == []


@pytest.mark.parametrize(
    ("aftermath", "objection"),
    [("loaded", None), ("busy", "has not finished"), ("reset", "the card was reset")],
)
async def test_an_attempt_whose_end_nobody_saw(bench, cards, root, aftermath, objection):
    card, image = begin(bench, cards[0])
    if aftermath == "loaded":
        bench.node.program(card.id, NLB3)
    elif aftermath == "busy":
        bench.node.fault(card.id, "busy")
    else:
        bench.node.unplug(card.id)
    if objection:
        await refused(bench.ensure("nlb3", cards[1]), f"held back.*{objection}")
        History(root / "state", bench.node.sysfs).release(image.contents.payload_sha256)
    await bench.ensure("nlb3", cards[1])
    assert bench.functions(cards[1]) == [NLB3]


async def test_an_unseen_success_is_not_held_against_an_image_after_a_reset(bench, cards):
    card, _ = begin(bench, cards[1])
    bench.node.program(card.id, NLB3)
    await bench.ensure("nlb3", card.id)  # the kubelet's retry
    bench.node.unplug(card.id)
    await bench.ensure("nlb3", cards[0])
    assert bench.ioctls == ["dfl-port.0", "dfl-port.1"]


async def test_cards_take_a_proven_image_in_parallel(bench, cards):
    await bench.ensure("nlb3", cards[1])
    bench.node.program(cards[1], NLB0)
    bench.flowing.clear()
    both = asyncio.gather(*(bench.ensure("nlb3", card) for card in cards))
    await eventually(lambda: sorted(bench.ioctls[1:]) == ["dfl-port.0", "intel-fpga-port.0"])
    bench.flowing.set()
    await both


async def test_the_next_tenant_waits_for_an_abandoned_programming_and_undoes_it(bench, cards):
    await bench.ensure(NLB0, cards[0])
    bench.ioctls.clear()
    bench.flowing.clear()
    abandoned = asyncio.create_task(bench.ensure("nlb3", cards[0]))
    await eventually(lambda: bench.ioctls)
    abandoned.cancel()
    await asyncio.wait([abandoned])
    # Both ports still read as NLB0, so one that did not wait would find nothing to do.
    successor = asyncio.create_task(bench.ensure(NLB0, cards[0]))
    await bench.ensure(None, cards[1])
    bench.flowing.set()
    await successor
    assert (bench.functions(cards[0]), bench.ioctls) == ([NLB0, NLB0], ["dfl-port.0"] * 2)


async def test_a_limit_on_an_aocx_binds_its_copies(bench, cards):
    shutil.copy2(bench.store / "a.aocx", bench.store / "copy.aocx")
    put(bench.store / "NAMES", b"secret a.aocx")
    limit(bench, "secret")
    await refused(bench.ensure(HASH_A, cards[1]), "not allowed")
    await bench.ensure(HASH_A, cards[1], "team-a")
    await refused(bench.ensure(None, cards[1], refusal="left as it is"), "not allowed")


async def test_a_store_that_cannot_be_read_is_not_taken_for_one_without_the_id(bench, cards):
    await bench.ensure(NLB0, cards[1], uid="first")
    (bench.store / "SHA256SUMS").mkdir()
    await refused(bench.ensure(NLB0, cards[1], uid="second"), "SHA256SUMS cannot be read")


async def test_a_restart_loses_a_function_that_has_been_barred_to_it(bench, cards):
    await bench.ensure("nlb3", cards[1], uid="first")
    limit(bench, "nlb3")
    await refused(bench.ensure("nlb3", cards[1], uid="first", has_begun=True), "not allowed")


async def test_an_image_that_is_held_back_stands_in_for_no_other(bench, cards):
    await refused(bench.ensure("bad", cards[0]), "rejected")
    limit(bench, "nlb3", HASH_A, HASH_B)
    await bench.ensure("nlb3", cards[1], "team-a")
    await bench.ensure(None, cards[1])
    assert bench.functions(cards[1]) == [NLB0]


async def test_one_payload_with_other_clocks_is_another_build(bench, cards):
    await bench.ensure("nlb3", cards[1], uid="first")
    put(bench.store / "faster.gbs", gbs(NLB3, "nlb3", high=400))
    await refused(bench.ensure("nlb3", cards[1], uid="second"), "ambiguous")
    (bench.store / "nlb3.gbs").unlink()
    await bench.ensure("nlb3", cards[1], uid="second")
    assert bench.ioctls == [PORT, PORT]


async def test_a_record_from_before_a_reboot_vouches_for_nothing(bench, cards, monkeypatch):
    await bench.ensure("nlb3", cards[1], uid="first")
    monkeypatch.setattr("fpgaplugin.bitstreams.history.this_boot", lambda: "the next")
    await bench.ensure("nlb3", cards[1], uid="second")
    assert bench.ioctls == [PORT, PORT]


def test_neither_a_later_success_nor_damage_lifts_a_rejection(root):
    history, sha256 = History(root / "state", root / "sys"), "ab" * 32
    history.reject("one-port", sha256, "CRC error")
    history.accept("another-port", sha256)
    assert "CRC error" in history.objection_to(sha256)
    (root / f"state/bitstreams/{sha256}.json").write_text("{")
    assert history.objection_to(sha256)


async def test_where_nothing_may_be_loaded_the_id_will_do_after_a_failed_attempt(bench, cards):
    await bench.ensure("nlb0", cards[1], uid="first")
    begin(bench, cards[1])
    assert await bench.ensure("nlb0", cards[1], uid="second", refusal="left as it is") == []
