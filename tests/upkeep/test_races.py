"""Leases, cleanings and restarts that overlap."""

import asyncio
import threading

import pytest

from fpgaplugin.cache import Reason
from fpgaplugin.config.cleaning import CleaningRule, Level, Step
from fpgaplugin.control.desk import Refusal
from fpgaplugin.node.grant import AllocationError
from fpgaplugin.node.upkeep.ledger import Clean, Dirty, Ledger
from fpgaplugin.sim.upkeep import SimulatedUpkeep, memory
from tests.support.waiting import eventually
from tests.upkeep.test_cleaning import P0, P1, clean_start, join_slots


def lose_checkpoint(yard):
    yard.kubelet.pods.write_checkpoint = lambda: None
    (yard.kubelet.plugin_dir / "kubelet_internal_checkpoint").unlink(missing_ok=True)


def pause_writes(yard, monkeypatch):
    write, never = Ledger._write, threading.Event()
    monkeypatch.setattr(
        Ledger, "_write", lambda *given: yard.pause("write", never) or write(*given)
    )
    yard.stops.add("write")


async def test_a_neighbour_that_has_just_ended_is_wiped_out(yard, node):
    card = node.plug(ports=2)
    await clean_start(yard, Level.WIPE, [P0, P1])
    await yard.run("a", P0)
    memory(node, card).write_bytes(b"secret")
    yard.end("a")
    await yard.run("b", P1)
    assert memory(node, card).read_bytes() == b""


async def test_a_neighbour_of_which_the_kubelet_is_silent_may_have_ended(yard, node):
    node.plug(ports=2)
    await clean_start(yard, Level.WIPE, [P0, P1])
    await yard.run("a", P0)
    yard.end("a")
    yard.admit("b", P1)
    yard.kubelet.pods.failing = True
    with pytest.raises(AllocationError, match="not known who holds"):
        await yard.begin("b")


@pytest.mark.parametrize("used", [P0, P1])
async def test_a_pods_clean_port_does_not_stand_in_the_way_of_its_dirty_one(yard, node, used):
    node.plug(ports=2)
    whole_card = CleaningRule(commands=((Step.RESET, ("true",)),))
    await clean_start(yard, ids=[P0, P1], cleaning=(whole_card,))
    yard.traces.clear()  # it sees no command
    await yard.run("a", used)
    yard.end("a")
    await yard.run("b", P0, P1)
    assert yard.count("cleanings_total", result="reset") == 2


async def test_a_pods_later_container_does_not_stand_in_the_way_of_its_first(yard, node):
    card = node.plug(ports=2)
    await clean_start(yard, Level.WIPE, [P0, P1])
    await yard.run("a", P0, P1)
    memory(node, card).write_bytes(b"secret")
    yard.end("a")
    yard.admit("b", P1, container="later")
    yard.admit("b", P0, container="first")
    await yard.start()
    await yard.begin("b")
    assert memory(node, card).read_bytes() == b""


async def test_with_no_checkpoint_a_namesake_is_a_stranger_after_a_restart(yard, node):
    node.plug()
    lose_checkpoint(yard)
    done = await clean_start(yard)
    await yard.run("a", P0)
    await yard.start()
    yard.end("a")
    await yard.run("a", P0)
    assert yard.journal[done:] == [f"reset {P0}"]


async def test_a_stored_lease_does_not_let_in_a_pod_whose_grant_was_lost(yard, node):
    node.plug()
    lose_checkpoint(yard)
    await clean_start(yard)
    await yard.run("a", P0)
    await yard.served.tenancy.save()
    await yard.start()
    yard.kubelet.pods.failing = True
    yard.pods["b"] = yard.pods["a"]  # granted by the daemon before, which did not live to store it
    yard.end("a")
    with pytest.raises(AllocationError, match="not known which pod"):
        await yard.begin("b")


async def test_cleaning_is_not_begun_until_the_kubelet_has_named_the_pods_that_run(yard, node):
    node.plug()
    await yard.start(state_dir=None)
    await yard.run("old", P0)
    await yard.stop()
    await yard.kubelet.stop()
    starting = asyncio.create_task(yard.start(clean=Level.RESET, state_dir=node.root / "state"))
    before = yard.served
    await eventually(lambda: yard.served is not before and yard.reason(P0) != "absent")
    await eventually(lambda: "not known who holds" in str(yard.device(P0).fault))
    await yard.kubelet.start()
    await starting
    await yard.begin("old")
    assert yard.journal == []


async def test_a_tenant_that_takes_a_card_as_it_is_in_mid_cleaning_leaves_it_dirty(yard, node):
    node.plug()
    done = await clean_start(yard)
    await yard.run("a", P0)
    yard.stops.add("after reset")
    yard.end("a")
    await eventually(lambda: yard.stopped)
    yard.admit("found running", P0)
    await yard.served.hand_over([*yard.served.tenancy.leases], as_it_is=True)
    yard.stops.clear()
    await eventually(lambda: yard.count("cleanings_total", result="reset") == 2)
    yard.end("found running")
    await yard.run("b", P0)
    assert yard.journal[done:] == [f"reset {P0}"] * 2


async def test_marks_in_use_are_not_replaced_by_older_ones_from_the_disk(root):
    ledger = Ledger(root)
    ledger.open({})
    ledger.mark(["port"], Clean(Level.WIPE, "wiped"))
    await ledger.save()
    ledger.mark(["port"], Dirty())
    ledger.load()
    assert ledger["port"] == Dirty()


async def test_a_new_card_says_that_it_waits_for_the_kubelet(yard, node):
    await yard.start(clean=Level.RESET)
    yard.kubelet.pods.failing = True
    await yard.served.tenancy.hearing.ask()
    node.plug()
    await eventually(lambda: yard.reason(P0) is Reason.CLEANING)
    assert "not known who holds" in yard.device(P0).fault.detail


async def test_a_pod_waits_for_the_reset_of_another_function_of_its_fpga(yard, node, monkeypatch):
    one, other = node.plug("xrt"), node.plug("xrt")
    await clean_start(yard, ids=[one, other])
    join_slots(monkeypatch, one, other)
    await yard.run("a", one)
    yard.stops.add("before reset")
    yard.end("a")
    await eventually(lambda: yard.stopped)
    yard.admit("b", other)
    monkeypatch.setattr("fpgaplugin.frontends.kubelet.prestart.DEADLINE", 0.3)
    with pytest.raises(AllocationError, match="carries on"):
        await yard.begin("b")


async def test_a_hung_state_folder_holds_up_no_restart_of_a_container(yard, node, monkeypatch):
    node.plug(), node.plug()
    await clean_start(yard, ids=[P0, P1])
    await yard.run("a", P0)
    await yard.run("b", P1)
    pause_writes(yard, monkeypatch)
    yard.end("b")
    await eventually(lambda: yard.stopped)
    await yard.begin("a")
    yard.stops.clear()


async def test_a_cordon_that_comes_while_the_mark_is_written_stops_the_reset(
    yard, node, monkeypatch
):
    card = node.plug()
    done = await clean_start(yard)
    await yard.run("a", P0)
    pause_writes(yard, monkeypatch)
    yard.end("a")
    await eventually(lambda: yard.stopped)
    await yard.desk.cordon(card, "")
    yard.stops.clear()
    await eventually(lambda: not yard.served.lifecycle.is_at_work_on(card))
    assert yard.journal[done:] == []


async def test_a_cleaning_that_comes_too_late_leaves_the_tenant_its_mark(yard, node):
    card = node.plug()
    done = await clean_start(yard)
    await yard.run("a", P0)
    with yard.lock_of(card):
        yard.end("a")
        await yard.until(P0, "cleaning")
        yard.admit("found running", P0)
        await yard.served.tenancy.hearing.ask()
        await yard.served.hand_over([*yard.served.tenancy.leases], as_it_is=True)
    await eventually(lambda: not yard.served.lifecycle.is_at_work_on(card))
    assert str(yard.condition(P0)) == "leased"
    assert yard.journal[done:] == []


async def test_a_clean_card_whose_cleaning_by_hand_is_cut_short_is_cleaned_again(yard, node):
    card = node.plug()
    done = await clean_start(yard)
    yard.stops.add("after reset")
    command = asyncio.create_task(yard.desk.clean(card, "reset"))
    await eventually(lambda: yard.stopped)
    await yard.stop()
    with pytest.raises(Refusal, match="interrupted"):
        await command
    yard.stops.clear()
    await clean_start(yard)
    assert yard.journal[done:] == [f"reset {P0}"] * 2


async def test_a_call_that_has_outlived_its_pod_does_not_pass_for_the_next(yard, node):
    node.plug()
    await clean_start(yard)
    await yard.run("a", P0)
    yard.stops.add("before reset")
    yard.end("a")
    yard.admit("b", P0)
    starting = asyncio.create_task(yard.begin("b"))
    await eventually(lambda: yard.stopped)
    yard.end("b")
    yard.admit("c", P0)
    yard.stops.clear()
    with pytest.raises(AllocationError, match="changed hands"):
        await starting


async def test_a_waiting_pod_does_not_hurry_the_next_attempt(yard, node):
    node.plug()
    await clean_start(yard)
    await yard.run("a", P0)
    await yard.start(cleaning=(CleaningRule(commands=((Step.CHECK, ("false",)),)),))
    yard.end("a")
    yard.admit("b", P0)
    for _ in range(2):
        with pytest.raises(AllocationError, match="check command"):
            await yard.begin("b")
    assert yard.count("cleanings_total", result="failed") == 1


async def test_a_grant_for_a_later_container_does_not_unmake_a_holder(yard, node):
    card = node.plug()
    await clean_start(yard)
    await yard.run("a", P0, container="setup", init=True)
    yard.admit("a", P0)
    with pytest.raises(Refusal, match="another pod has"):
        await yard.desk.clean(card, "reset")


async def test_without_cdi_two_cards_cannot_swap_numbers(yard, node, monkeypatch):
    monkeypatch.setattr(SimulatedUpkeep, "renumbers", True)
    cards = node.plug("xrt"), node.plug("xrt")
    yard.stops.add("before reset")
    await yard.start(clean=Level.RESET, cdi=False)
    await eventually(lambda: yard.stopped and all(map(yard.served.lifecycle.is_at_work_on, cards)))
    for _ in range(20):
        await yard.served.tenancy.hearing.ask()
    assert len(yard.stopped) == 1
