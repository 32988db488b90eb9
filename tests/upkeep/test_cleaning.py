"""When a card is cleaned, and when it is not."""

import asyncio
import shutil

import pytest

from fpgaplugin.cache import Mode, Reason
from fpgaplugin.config.cleaning import Between, Level
from fpgaplugin.control.desk import Refusal
from fpgaplugin.frontends.kubelet import prestart
from fpgaplugin.frontends.kubelet.allocator import Allocator
from fpgaplugin.node.grant import AllocationError
from fpgaplugin.node.upkeep import grounds
from fpgaplugin.sim.programming import opened
from fpgaplugin.sim.upkeep import SimulatedUpkeep, memory
from fpgaplugin.wire import device_plugin_pb2 as api
from tests.bitstreams.files import put
from tests.support.names import AF0
from tests.support.waiting import eventually

P0, P1 = "dfl-port.0", "dfl-port.1"


async def clean_start(yard, level=Level.RESET, ids=(P0,), **settings):
    """Return how long the journal is once every card has had its first cleaning."""
    await yard.start(clean=level, **settings)
    for id_ in ids:
        await yard.until(id_, f"free, {level.done}")
    return len(yard.journal)


def join_slots(monkeypatch, one, mate):
    """Have two simulated cards pass for functions of one FPGA."""
    slot_of = grounds.slot_of
    monkeypatch.setattr(grounds, "slot_of", lambda name: slot_of(name.replace(mate[:-1], one[:-1])))


async def test_by_default_nothing_is_done_or_stored(yard, node):
    node.plug()
    await yard.start()
    await yard.run("a", P0)
    yard.end("a")
    await yard.run("b", P0)
    assert (yard.journal, yard.served.lifecycle) == ([], None)
    assert not (node.root / "state/marks").exists()


async def test_a_card_is_withheld_until_its_first_cleaning(yard, node):
    yard.stops.add("before reset")
    await yard.start(clean=Level.RESET)
    node.plug()
    async for snapshot in yard.served.snapshots():
        assert not any(device.healthy for device in snapshot.offer.devices())
        if snapshot.offer.resources:
            break
    await eventually(lambda: yard.stopped)
    assert yard.reason(P0) is Reason.CLEANING
    yard.stops.clear()
    await eventually(lambda: yard.device(P0).healthy)


@pytest.mark.parametrize("level", [Level.RESET, Level.WIPE])
async def test_it_is_cleaned_when_its_lease_ends_and_says_how(yard, node, level):
    card = node.plug()
    await clean_start(yard, level)
    await yard.run("a", P0)
    memory(node, card).write_bytes(b"secret")
    await yard.until(P0, "leased")
    yard.end("a")
    await yard.until(P0, f"free, {level.done}")
    before = yard.journal
    await yard.run("b", P0)

    assert yard.journal == before
    assert memory(node, card).read_bytes() == (b"" if level is Level.WIPE else b"secret")
    reason = "FPGAWiped" if level is Level.WIPE else "FPGAReset"
    assert [(n.pods[0].name, n.reason) for n in yard.notices] == [("a", reason), ("b", reason)]
    assert yard.count("cleanings_total", result=level.done) == 2


@pytest.mark.parametrize("successor", ["b", "a"])
async def test_a_pod_that_gets_it_before_we_learn_of_the_end_waits(yard, node, successor):
    node.plug()
    done = await clean_start(yard)
    await yard.run("a", P0)
    yard.end("a")
    await yard.run(successor, P0)  # with a's name, as in a StatefulSet
    assert yard.journal[done:] == [f"reset {P0}"]


async def test_an_alveo_is_offered_through_its_reset_however_long_that_takes(
    yard, node, monkeypatch
):
    card = node.plug("xrt")
    await clean_start(yard, ids=[card], cdi=True)
    await yard.run("a", card)
    yard.stops.add("before reset")
    yard.end("a")
    await eventually(lambda: yard.stopped)
    node.fault(card, "resetting")
    await eventually(lambda: yard.served.cache.snapshot.inventory[card].fault)

    yard.admit("b", card)
    with monkeypatch.context() as patch:
        patch.setattr(prestart, "DEADLINE", 0.05)
        with pytest.raises(AllocationError, match="carries on"):
            await yard.begin("b")
    yard.stops.clear()
    await yard.begin("b")
    assert yard.journal == [f"reset {card}"] * 2


async def test_a_cleaning_that_drags_on_is_withheld(yard, node, monkeypatch):
    node.plug()
    await clean_start(yard)
    await yard.run("a", P0)
    monkeypatch.setattr("fpgaplugin.node.upkeep.cleaner.OFFERED_FOR", 0.05)
    yard.stops.add("before reset")
    yard.end("a")
    await eventually(lambda: yard.reason(P0) is Reason.CLEANING)


@pytest.mark.parametrize("cdi", [True, False])
async def test_a_pod_never_starts_on_the_path_that_its_card_had_before(yard, node, cdi):
    spare, card = node.plug("xrt"), node.plug("xrt")
    await clean_start(yard, ids=[spare, card], cdi=cdi)
    await yard.run("a", card)
    yard.end("a")
    yard.admit("b", card)
    yard.stops.add("after reset")
    starting = asyncio.create_task(yard.begin("b"))
    await eventually(lambda: yard.stopped)
    node.unplug(spare), node.unplug(card), node.plug("xrt", slot=1)
    yard.stops.clear()
    if cdi:
        await starting
        assert "renderD128" in (node.root / "cdi/fpgaplugin.io-fpga.json").read_text()
    else:
        with pytest.raises(AllocationError, match="renumbered"):
            await starting


async def test_a_tenant_is_never_cleaned_out_by_its_own_starts(yard, node):
    node.plug()
    done = await clean_start(yard, Level.WIPE)
    await yard.run("a", P0, container="setup", init=True)
    await yard.begin("a")
    await yard.run("a", P0)
    await yard.begin("a")
    await yard.start()
    await yard.kubelet.restart()
    await yard.begin("a")
    assert (yard.journal[done:], len(yard.notices)) == ([], 1)


async def test_a_process_that_has_it_open_is_waited_for(yard, node):
    node.plug()
    done = await clean_start(yard)
    await yard.run("a", P0)
    with opened(node, P0):
        yard.end("a")
        yard.admit("b", P0)
        with pytest.raises(AllocationError, match="open in another process"):
            await yard.begin("b")
        assert (yard.reason(P0), yard.journal[done:]) == (Reason.DIRTY, [])
        yard.end("b")
    await yard.until(P0, "free, reset")
    assert yard.device(P0).healthy


async def test_a_port_is_reset_beside_a_neighbour(yard, node):
    node.plug(ports=2)
    done = await clean_start(yard, ids=[P0, P1])
    await yard.run("neighbour", P1)
    await yard.run("a", P0)
    yard.end("a")
    await yard.run("b", P0)
    assert yard.journal[done:] == [f"reset {P0}"]


async def test_an_ofs_slot_is_reset_with_its_functions_even_if_they_are_clean(yard, node):
    card = node.plug("ofs")
    functions = [f"{card[:-1]}{number}" for number in (1, 2, 3)]
    before = await clean_start(yard, ids=functions)
    assert sorted(yard.journal) == [f"reset {function}" for function in functions]
    await clean_start(yard, ids=["dfl-fme.0"], mode=Mode.REGION)
    assert yard.journal[before:] == [f"reset {P0} {' '.join(functions)}"]


async def test_a_wipe_waits_for_the_neighbours_and_takes_no_new_one(yard, node):
    card, p2 = node.plug(ports=3), "dfl-port.2"
    done = await clean_start(yard, Level.WIPE, [P0, P1, p2])
    await yard.run("neighbour", P1)
    await yard.run("a", P0)
    yard.end("a")
    yard.admit("b", P0)
    with pytest.raises(AllocationError, match=f"another pod has {P1}"):
        await yard.begin("b")
    assert (yard.reason(P1), yard.reason(p2)) == (None, Reason.DIRTY)
    await yard.begin("neighbour")
    assert yard.journal[done:] == []

    yard.end("neighbour")
    await yard.until(P0, "leased, wiped")
    await yard.begin("b")
    assert yard.journal[done:] == [f"reset {P0} {P1} {p2}", f"wipe {card}"]


async def test_a_card_that_cannot_be_wiped_is_withheld_and_not_touched(yard, node):
    node.plug("opae")
    await yard.start(clean=Level.WIPE)
    await eventually(lambda: yard.reason("intel-fpga-port.0") is Reason.DIRTY)
    assert "cannot be wiped" in yard.device("intel-fpga-port.0").fault.detail
    assert (yard.journal, yard.count("cleanings_total", result="wiped")) == ([], 0)


async def test_a_card_whose_wipe_needs_a_blank_image_is_not_touched_without_one(
    yard, node, monkeypatch
):
    monkeypatch.setattr(SimulatedUpkeep, "wipes_through_blank", True)
    card = node.plug("xrt")
    await yard.start(clean=Level.WIPE)
    await eventually(lambda: yard.reason(card) is Reason.DIRTY)
    assert "name a blank image" in yard.device(card).fault.detail
    assert yard.journal == []


async def test_a_reset_does_not_pass_for_a_wipe(yard, node):
    card = node.plug()
    await clean_start(yard)
    await clean_start(yard, Level.WIPE)
    await clean_start(yard, Level.WIPE)
    assert yard.journal == [f"reset {P0}", f"reset {P0}", f"wipe {card}"]


async def test_pods_of_one_namespace_can_go_without(yard, node):
    node.plug()
    done = await clean_start(yard, clean_between=Between.NAMESPACES)
    await yard.run("red/a", P0)
    yard.end("red/a")
    await yard.until(P0, "dirty")
    await yard.run("red/b", P0)
    yard.end("red/b")
    assert yard.journal[done:] == []
    await yard.run("blue/a", P0)
    assert yard.journal[done:] == [f"reset {P0}"]


async def test_pods_from_before_cleaning_keep_their_cards(yard, node):
    node.plug(), node.plug()
    await yard.start()
    await yard.run("old", P0)
    await clean_start(yard, ids=[P1])
    await yard.begin("old")
    assert yard.journal == [f"reset {P1}"]


async def test_marks_are_not_believed_after_a_time_without_cleaning(yard, node):
    node.plug()
    await clean_start(yard)
    await yard.start(clean=Level.NONE)
    await yard.run("unmarked", P0)
    yard.end("unmarked")
    await eventually(lambda: not [*yard.served.tenancy.leases])
    await clean_start(yard)
    await yard.run("b", P0)


@pytest.mark.parametrize("event", ["reboot", "replug", "damage"])
async def test_a_clean_card_is_cleaned_again_when_in_doubt(yard, node, monkeypatch, event):
    card = node.plug()
    await clean_start(yard)
    await eventually(lambda: [*node.root.glob("state/marks/*.json")])
    if event == "replug":
        node.unplug(card)
        await eventually(lambda: not [*node.root.glob("state/marks/*.json")])
        node.plug()
    elif event == "reboot":
        monkeypatch.setattr("fpgaplugin.node.upkeep.ledger.this_boot", lambda: "another")
    else:
        put(node.root / f"state/marks/{card}-port0.json", b"{")
    await clean_start(yard)
    assert len(yard.journal) == 2


async def test_no_tenant_starts_unless_its_mark_is_on_disk(yard, node):
    node.plug()
    await clean_start(yard)
    await eventually(lambda: [*node.root.glob("state/marks/*.json")])
    shutil.rmtree(node.root / "state/marks")
    blocker = put(node.root / "state/marks", b"a file in the way")
    yard.admit("a", P0)
    for _ in range(2):
        with pytest.raises(AllocationError, match="cannot be marked as dirty"):
            await yard.begin("a")
    blocker.unlink()
    await yard.begin("a")


@pytest.mark.parametrize("obstacle", ["cordoned", "not well", "not known who holds"])
async def test_a_dirty_card_that_must_be_left_alone_takes_no_tenant(yard, node, obstacle):
    card = node.plug()
    done = await clean_start(yard)
    await yard.run("a", P0)
    yard.end("a")
    yard.admit("b", P0)
    if obstacle == "cordoned":
        await yard.desk.cordon(card, "")
    elif obstacle == "not well":
        node.fault(card, "hot")
        await eventually(lambda: yard.reason(P0))
    else:
        yard.kubelet.pods.failing = True
    with pytest.raises(AllocationError, match=obstacle):
        await yard.begin("b")
    assert yard.journal[done:] == []


async def test_an_ignored_port_is_never_touched(yard, node):
    node.plug(ports=2)
    await clean_start(yard, ignore=(P1,))
    await yard.start(clean=Level.WIPE)
    await eventually(lambda: yard.reason(P0) is Reason.DIRTY)
    assert "ignored" in yard.device(P0).fault.detail
    assert yard.journal == [f"reset {P0}"]


async def test_a_card_that_is_not_well_afterwards_is_not_called_clean(yard, node):
    card = node.plug()
    yard.stops.add("after reset")
    await yard.start(clean=Level.RESET)
    await eventually(lambda: yard.stopped)
    node.fault(card, "fatal")
    yard.stops.clear()
    await eventually(lambda: yard.count("cleanings_total", result="failed"))
    node.heal(card)
    await eventually(lambda: yard.reason(P0) is Reason.DIRTY)
    assert "afterwards it was not well (fatal-error" in yard.device(P0).fault.detail


async def test_the_kubelet_is_steered_to_a_card_that_needs_no_wait(yard, node):
    node.plug(), node.plug()
    await clean_start(yard, ids=[P0, P1])
    question = api.PreferenceQuestions.Question(available=[P0, P1], size=1)
    (usual,) = Allocator(node=yard.served).prefer(AF0, question).ids
    await yard.run("a", usual)
    assert Allocator(node=yard.served).prefer(AF0, question).ids == [*{P0, P1} - {usual}]


async def test_by_hand_it_refuses_a_held_card_and_withholds_a_free_one(yard, node):
    card = node.plug(ports=2)
    await yard.start(mode=Mode.AF)
    await yard.run("a", P1)
    with pytest.raises(Refusal, match=f"another pod has {P1}"):
        await yard.desk.clean(card, "reset")
    yard.end("a")
    await yard.desk.cordon(card, "")
    await eventually(lambda: not [*yard.served.tenancy.leases])
    yard.stops.add("before wipe")
    command = asyncio.create_task(yard.desk.clean(P0, "wipe"))
    await eventually(lambda: yard.stopped)
    await yard.desk.uncordon(card)
    assert yard.reason(P1) is Reason.CLEANING
    yard.stops.clear()
    assert await command == f"{card} is wiped (reset; zeroed its simulated memory)"
    assert yard.reason(P1) is None


async def test_a_drain_waits_for_the_step_under_way_and_stops_the_next(yard, node):
    card = node.plug()
    yard.stops.add("before reset")
    await yard.start(clean=Level.WIPE)
    await eventually(lambda: yard.stopped)
    await yard.desk.cordon(card, "")
    assert "being cleaned" in await yard.desk.obstacle(card)
    yard.stops.clear()
    await eventually(lambda: not yard.served.lifecycle.is_at_work_on(card))
    assert (await yard.desk.obstacle(card), yard.journal) == ("", [f"reset {P0}"])


async def test_a_port_that_has_gone_leaves_its_tenants_data_to_be_wiped(yard, node):
    """As when a card is drained, and one of its ports is then released."""
    card = node.plug(ports=2)
    await clean_start(yard, Level.WIPE, [P0, P1])
    await yard.run("a", P1)
    memory(node, card).write_bytes(b"secret")
    await yard.desk.cordon(card, "")
    yard.end("a")
    await eventually(lambda: not [*yard.served.tenancy.leases])
    shutil.rmtree((node.sysfs / f"bus/platform/devices/{P1}").resolve())
    await eventually(lambda: not yard.device(P1))
    await yard.desk.uncordon(card)
    await yard.run("b", P0)
    assert memory(node, card).read_bytes() == b""


async def test_by_hand_it_withholds_the_other_functions_of_its_fpga(yard, node, monkeypatch):
    one, mate = node.plug("xrt"), node.plug("xrt")
    await yard.start()
    await eventually(lambda: yard.device(one) and yard.device(mate))
    join_slots(monkeypatch, one, mate)
    yard.stops.add("before reset")
    command = asyncio.create_task(yard.desk.clean(one, "reset"))
    await eventually(lambda: yard.stopped)
    meanwhile = yard.reason(mate)
    yard.stops.clear()
    await command
    assert (meanwhile, yard.reason(mate)) == (Reason.CLEANING, None)
