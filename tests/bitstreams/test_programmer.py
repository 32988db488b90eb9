import asyncio
import shutil

import pytest

from fpgaplugin.bitstreams import ProgrammingError
from fpgaplugin.bitstreams.history import History
from fpgaplugin.bitstreams.image import Image
from fpgaplugin.cache import Mode
from fpgaplugin.config import FunctionRule
from fpgaplugin.sim import NLB0, NLB3
from fpgaplugin.sim.programming import gbs, opened
from tests.bitstreams.bench import Bench
from tests.bitstreams.files import HASH_A, HASH_B, OPENCL, put
from tests.support.waiting import eventually


@pytest.fixture
def cards(node):
    """dfl-port.0 and .1, then intel-fpga-port.0."""
    return node.plug(ports=2), node.plug("opae")


@pytest.fixture
async def bench(node, cards):
    async with Bench.running(node) as bench:
        yield bench


async def refused(call, reason):
    with pytest.raises(ProgrammingError, match=reason):
        await call


def limit(bench, *functions):
    rules = (FunctionRule(function=function, namespaces=("team-*",)) for function in functions)
    bench.configure(functions=tuple(rules))


async def test_only_the_ports_that_lack_a_function_get_it(bench, cards):
    bench.node.program("dfl-port.0", NLB3)
    await bench.ensure("nlb3", cards[0])
    await bench.ensure("nlb3", cards[0])
    assert (bench.functions(cards[0]), bench.ioctls) == ([NLB3, NLB3], ["dfl-port.1"])
    assert bench.count("programmings_total", result="success") == 1
    assert bench.count("programming_duration_seconds_count") == 1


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
    await refused(bench.ensure(None, cards[0]), "not allowed")


async def test_a_limit_that_cannot_be_checked_is_not_waived(bench, cards):
    limit(bench, "elsewhere")
    await bench.ensure(None, cards[0])
    (bench.store / "nlb0.gbs").unlink()
    await refused(bench.ensure(None, cards[0]), "cannot tell whether")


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
    card, image = bench.cache.snapshot.inventory[cards[0]], Image(bench.store / "nlb3.gbs")
    with History(root / "state", bench.node.sysfs).attempt(image, card.region, card.ports[0]):
        pass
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


async def test_an_unseen_success_is_not_held_against_an_image_after_a_reset(bench, cards, root):
    card, image = bench.cache.snapshot.inventory[cards[1]], Image(bench.store / "nlb3.gbs")
    with History(root / "state", bench.node.sysfs).attempt(image, card.region, card.ports[0]):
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
