"""The ladder, and the cards that are kept off it."""

import asyncio
import shutil
from time import monotonic
from types import SimpleNamespace

import pytest
from attrs import evolve

from fpgaplugin.cache import Fault, Reason
from fpgaplugin.config.cleaning import CleaningRule, Level, Step
from fpgaplugin.control.desk import Refusal
from fpgaplugin.drivers.linux import users
from fpgaplugin.node.condition import Stage
from fpgaplugin.node.grant import AllocationError
from fpgaplugin.node.upkeep import recovery
from fpgaplugin.node.upkeep.cases import Case, Cases
from fpgaplugin.sim.programming import opened
from fpgaplugin.sim.upkeep import SimulatedUpkeep
from tests.bitstreams.files import put
from tests.support.waiting import eventually
from tests.upkeep.test_cleaning import clean_start, join_slots

P0, P1 = "dfl-port.0", "dfl-port.1"


def steps(yard):
    return [line.split()[0] for line in yard.journal]


async def recovered(yard, times=1):
    await eventually(lambda: yard.count("recoveries_total", result="recovered") == times)


@pytest.mark.parametrize(
    ("driver", "fault", "ladder"),
    [
        ("xrt", "firewall", ["reset"]),
        ("xrt", "unbound", ["rebind"]),
        ("xrt", "unmanaged", ["rebind"]),
        ("dfl", "dead", ["reset", "rebind", "rescan"]),
    ],
)
async def test_it_climbs_only_until_the_card_is_well(yard, node, driver, fault, ladder):
    card = node.plug(driver, fault=fault)
    await yard.start(recover=True)
    await recovered(yard)
    assert [step for step in steps(yard) if step in ladder or fault != "unmanaged"] == ladder
    assert all(device.healthy for device in yard.served.snapshot().offer.devices())
    assert node.find(card).fault is None


async def test_a_card_that_only_looks_well_after_a_step_is_kept_back_and_climbs_on(yard, node):
    card = node.plug("xrt", fault="unbound")
    await yard.start(recover=True, hold_down=3600)
    await eventually(
        lambda: "yet to stay well" in str(yard.device(card) and yard.device(card).fault)
    )
    node.fault(card, "unbound")
    await eventually(lambda: "rescan" in steps(yard))
    assert yard.count("recoveries_total", result="recovered") == 0


async def test_a_card_that_its_driver_mends_in_time_is_left_alone(yard, node):
    card = node.plug("xrt", fault="firewall")
    await yard.start(recover=True, recover_after=3600)
    await yard.until(card, "failed")
    await asyncio.to_thread(node.heal, card)
    await yard.until(card, "free")
    assert yard.journal == []


async def test_after_the_last_step_it_stays_out_and_says_what_was_tried(yard, node):
    card = node.plug(fault="fatal")
    await yard.start(recover=True)
    await yard.until(P0, "given-up")
    node.heal(card)
    await yard.start()

    assert yard.reason(P0) is Reason.GIVEN_UP
    story = (await yard.served.status()).given_up[card]
    assert (story.startswith("fatal-error"), story.endswith("reset, rebind, rescan")) == (
        True,
        True,
    )
    assert "afresh" in await yard.desk.recover(card)
    assert (yard.reason(P0), steps(yard)) == (None, ["reset", "rebind", "rescan"])


async def test_the_wait_doubles_with_each_step(yard, node):
    node.plug(fault="fatal")
    await yard.start(recover=True)
    await yard.until(P0, "given-up")
    waits = yard.served.lifecycle._recovery._wait_before
    (case,) = yard.served.lifecycle._recovery.cases.values()
    assert (waits(None), waits(case)) == (0.02, 0.02 * 8)


async def test_steps_are_counted_across_kills_and_the_last_is_put_right(yard, node):
    node.plug(fault="fatal")
    for step in "reset", "rebind", "rescan":
        yard.stops = {f"after {step}"}
        await yard.start(recover=True)
        await eventually(lambda step=step: yard.stopped == [f"after {step}"])
    await yard.start()
    await yard.until(P0, "given-up")
    assert steps(yard) == ["reset", "rebind", "restore", "rescan", "restore"]


async def test_a_card_that_keeps_failing_is_given_up_unless_it_stays_well(yard, node, monkeypatch):
    monkeypatch.setattr(recovery, "MOST_STEPS", 2)
    monkeypatch.setattr(recovery, "FORGIVEN_AFTER", 0.01)
    card = node.plug("xrt", fault="firewall")
    await yard.start(recover=True)
    await recovered(yard)
    await eventually(lambda: not [*node.root.glob("state/recovery/*.json")])
    monkeypatch.setattr(recovery, "FORGIVEN_AFTER", 3600)
    for times in 2, 3:
        node.fault(card, "firewall")
        await recovered(yard, times)
    node.fault(card, "firewall")
    await yard.until(card, "given-up")
    assert steps(yard) == ["reset"] * 3


async def test_one_card_at_a_time_and_all_of_it_is_withheld(yard, node):
    cards = [node.plug("xrt", fault="firewall") for _ in range(2)]
    yard.stops.add("after reset")
    await yard.start(recover=True)
    await eventually(lambda: yard.stopped)
    await eventually(lambda: {*map(yard.reason, cards)} == {Reason.RECOVERING, Reason.FIREWALL})
    for _ in range(5):
        await yard.served.tenancy.hearing.ask()
    assert len(yard.journal) == 1
    yard.stops.clear()
    await recovered(yard, 2)


@pytest.mark.parametrize("why", ["held", "cordoned", "ignored", "hot", "open", "lent"])
async def test_cards_that_are_never_touched(yard, node, why):
    """The other card fails later, and would have had to wait for its turn."""
    card, other = node.plug(ports=2), node.plug("xrt")
    await yard.start(recover=True, ignore=(P1,) if why == "ignored" else ())
    if why == "held":
        await yard.run("a", P1)
    elif why == "cordoned":
        await yard.desk.cordon(card, "")
    elif why == "lent":
        put(node.sysfs / f"bus/pci/devices/{card}/driver_override", b"vfio-pci\n")
    with opened(node, P1 if why == "open" else "elsewhere"):
        node.fault(card, "hot" if why == "hot" else "fatal")
        await eventually(lambda: yard.served.cache.snapshot.inventory[card].fault)
        node.fault(other, "firewall")
        await recovered(yard)
        assert yard.journal == [f"reset {other}"]
        assert why == "hot" or yard.condition(P0).stage is Stage.FAILED
        assert why == "hot" or yard.condition(P0).detail


async def test_a_sites_command_takes_a_steps_place(yard, node):
    node.plug(fault="fatal")
    rule = CleaningRule(commands=((Step.REBIND, ("sh", "-c", "echo no luck; exit 1")),))
    await yard.start(recover=True, cleaning=(rule,))
    await yard.until(P0, "given-up")
    assert steps(yard) == ["reset", "rescan"]
    assert "rebind (the site's rebind command ended with status 1: no luck)" in (
        yard.device(P0).fault.detail
    )


async def test_a_step_that_never_returns_costs_only_its_own_card(yard, node, monkeypatch):
    monkeypatch.setattr(recovery, "STEP_LIMIT", 0)
    node.plug(fault="fatal")
    yard.stops.add("before rebind")
    await yard.start(recover=True, cleaning=(CleaningRule(cards=(P0,), timeout=1),))
    await yard.until(P0, "given-up")
    assert "never returned" in yard.device(P0).fault.detail
    monkeypatch.undo()
    node.plug("xrt", fault="firewall")
    await recovered(yard)


async def test_a_damaged_record_does_not_start_the_count_again(yard, node):
    card = node.plug(fault="fatal")
    put(node.root / f"state/recovery/{card}.json", b"{")
    await yard.start(recover=True)
    assert (yard.reason(P0), yard.journal) == (Reason.GIVEN_UP, [])


async def test_a_card_that_was_recovered_is_still_dirty(yard, node):
    card = node.plug()
    await yard.start(recover=True, clean=Level.WIPE)
    await yard.until(P0, "free, wiped")
    await yard.run("a", P0)
    node.fault(card, "dead")
    await eventually(lambda: yard.reason(P0))
    yard.end("a")
    await yard.until(P0, "free, wiped")
    assert steps(yard)[2:] == ["reset", "rebind", "rescan", "reset", "wipe"]


async def test_a_card_is_not_handed_over_for_repair_in_the_middle_of_a_step(yard, node):
    node.plug(fault="fatal")
    yard.stops.add("before reset")
    await yard.start(recover=True)
    await eventually(lambda: yard.stopped)
    with pytest.raises(AllocationError, match="it is being cleaned or recovered"):
        yard.served.for_repair(yard.device(P0), "uid")
    yard.stops.clear()
    await yard.until(P0, "given-up")
    assert yard.served.for_repair(yard.device(P0), "uid").healthy


async def test_a_step_that_raises_the_unforeseen_costs_only_its_own_card(yard, node, monkeypatch):
    odd, failed, _ = node.plug(), node.plug(fault="dead"), node.plug()

    def require_unused(upkeep, ports):
        if upkeep.card.id in (odd, failed):
            raise ValueError("invalid literal")

    monkeypatch.setattr(SimulatedUpkeep, "require_unused", require_unused)
    await yard.start(clean=Level.RESET, recover=True)
    await yard.until("dfl-port.2", "free, reset")
    await eventually(lambda: yard.reason(P0) is Reason.DIRTY)
    assert "invalid literal" in yard.device(P0).fault.detail
    await eventually(lambda: "invalid literal" in (yard.condition(P1).detail or ""))


async def test_a_card_in_the_slot_of_one_that_was_given_up_ends_the_alarm(yard, node):
    card = node.plug("xrt")
    Cases(node.root / "state").put(Case(card=card, serial="XFL1GONE", is_given_up=True))
    await yard.start(recover=True)
    await eventually(lambda: not yard.served.lifecycle.given_up())
    assert not [*node.root.glob("state/recovery/*.json")]


async def test_a_step_is_not_put_right_after_a_reboot(yard, node, monkeypatch):
    """The card may be a virtual machine's by now, and putting it back would unbind it."""
    node.plug(fault="fatal")
    yard.stops.add("after rebind")
    await yard.start(recover=True)
    await eventually(lambda: yard.stopped)
    await yard.stop()
    monkeypatch.setattr("fpgaplugin.node.upkeep.cases.this_boot", lambda: "another")
    await yard.start()
    await yard.until(P0, "given-up")
    assert [line.split()[0] for line in yard.journal] == ["reset", "rebind", "rescan"]


@pytest.mark.parametrize("change", ["cordoned", "healed", "kubelet silent", "cordons unread"])
async def test_all_is_weighed_again_once_the_card_is_locked(yard, node, change):
    card = node.plug("xrt", fault="firewall")
    with yard.lock_of(card):
        await yard.start(recover=True)
        await eventually(lambda: yard.served.lifecycle.is_at_work_on(card))
        if change == "cordoned":
            await yard.desk.cordon(card, "")
        elif change == "healed":
            node.heal(card)
        elif change == "kubelet silent":
            yard.kubelet.pods.failing = True
            await yard.served.tenancy.hearing.ask()
        else:
            shutil.rmtree(node.root / "state/cordons", ignore_errors=True)
            put(node.root / "state/cordons", b"a file in the way")
            await eventually(lambda: yard.served.cards.state.doubt)
    await eventually(lambda: not yard.served.lifecycle.is_at_work_on(card))
    assert yard.journal == []


async def test_a_card_is_not_recovered_while_it_is_cleaned(yard, node):
    card, other = node.plug(), node.plug("xrt")
    await clean_start(yard, ids=[P0, other], recover=True)
    await yard.run("a", P0)
    yard.end("a")
    with yard.lock_of(card):
        await yard.until(P0, "cleaning")
        node.fault(card, "fatal")
        await eventually(lambda: yard.served.cache.snapshot.inventory[card].fault)
        node.fault(other, "firewall")  # which would have had to wait for its turn
        await recovered(yard)


async def test_a_card_is_not_cleaned_while_it_is_recovered(yard, node):
    card = node.plug("xrt", fault="firewall")
    yard.stops.add("after reset")
    await yard.start(recover=True, clean=Level.RESET)
    await eventually(lambda: yard.stopped and yard.reason(card) is Reason.RECOVERING)
    with pytest.raises(Refusal, match="being recovered"):
        await yard.desk.clean(card, "reset")
    assert yard.condition(card).stage is Stage.RECOVERING


async def test_heat_keeps_a_card_off_the_ladder_whatever_else_is_wrong(yard, node):
    card = node.plug(fault="fatal")
    await yard.start()
    failed = await eventually(lambda: yard.served.cache.snapshot.inventory.get(card))
    hot = evolve(failed.ports[0], fault=Fault(Reason.OVERHEATED, "it is hot"))
    assert recovery.failure_of(failed)
    assert recovery.failure_of(evolve(failed, ports=(hot,))) is None


async def another_has_its_turn(yard, node):
    """A card that fails now is recovered only after those that failed before it."""
    done = yard.count("recoveries_total", result="recovered")
    other = node.plug("xrt", fault="firewall")
    await recovered(yard, done + 1)
    return f"reset {other}"


@pytest.mark.parametrize(("degrees", "limit"), [(95, None), (80, 80)])
async def test_a_failure_does_not_hide_that_a_card_is_hot(yard, node, degrees, limit):
    card = node.plug(fault="fatal")
    (sensor,) = (node.sysfs / f"bus/pci/devices/{card}").glob("*/*/*/hwmon/*/temp1_input")
    put(sensor, b"%d000\n" % degrees)
    await yard.start(recover=True, temperature_limit=limit)
    await eventually(lambda: yard.journal or "too hot" in (yard.condition(P0).detail or ""))
    assert yard.journal == []
    put(sensor, b"45000\n")
    await yard.until(P0, "given-up")


async def test_a_card_whose_management_node_is_open_is_left_alone(yard, node, monkeypatch):
    """It may be being flashed, and to unbind it under that process can crash the kernel."""
    node.plug(fault="fatal")
    monkeypatch.setattr(users, "of", lambda nodes: [1] * (node.dev / "dfl-fme.0" in nodes))
    await yard.start(recover=True)
    await eventually(lambda: yard.journal or "is open" in (yard.condition(P0).detail or ""))
    assert yard.journal == []


async def test_a_card_that_waits_for_its_shell_has_not_failed(yard, node):
    """A U250 is so after every boot, and once given up it would stay out with its shell loaded."""
    card = node.plug("xrt", shell="xilinx_u250_gen3x16_base_4")
    await yard.start(recover=True)
    await eventually(lambda: yard.reason(card) is Reason.INCOMPLETE)
    its_step = await another_has_its_turn(yard, node)
    assert yard.journal == [its_step]


async def test_a_card_that_has_been_away_gets_its_time_again(yard, node, monkeypatch):
    """Every card is incomplete for a moment as it goes, and again as its driver takes it."""
    card = node.plug("xrt", fault="unbound")
    await yard.start(recover=True, recover_after=3600)
    await yard.until(card, "failed")
    await eventually(lambda: card in yard.served.lifecycle._recovery._failed_at)
    node.unplug(card)
    await eventually(lambda: not yard.served.cache.snapshot.inventory)
    await yard.served.tenancy.hearing.ask()
    monkeypatch.setattr(recovery, "time", SimpleNamespace(monotonic=lambda: monotonic() + 7200))
    node.plug("xrt", fault="unbound")
    await eventually(lambda: yard.device(card))
    assert yard.served.lifecycle._recovery.review([]) < float("inf")  # as nothing is due yet
    assert yard.journal == []


async def test_a_step_is_not_put_right_on_a_card_that_has_been_given_away(yard, node):
    card = node.plug(fault="fatal")
    yard.stops.add("after rebind")
    await yard.start(recover=True)
    await eventually(lambda: yard.stopped)
    await yard.stop()
    driver = node.sysfs / f"bus/pci/devices/{card}/driver"
    driver.unlink()
    driver.symlink_to("vfio-pci")
    await yard.start()
    await eventually(lambda: "given to vfio-pci" in (yard.condition(P0).detail or ""))
    assert steps(yard) == ["reset", "rebind"]


async def test_a_card_stays_out_while_a_killed_daemons_command_is_at_work_on_it(yard, node):
    card = node.plug("xrt")
    Cases(node.root / "state").put(Case(card=card, rung=1, tried=("reset",)))
    with yard.lock_of(card):  # which that command has inherited
        await yard.start(recover=True)
        await eventually(lambda: yard.device(card))
        await another_has_its_turn(yard, node)
        assert yard.reason(card) is Reason.RECOVERING
    await eventually(lambda: yard.device(card).healthy)


async def test_no_function_is_recovered_while_another_of_its_fpga_is_cleaned(
    yard, node, monkeypatch
):
    one, mate = node.plug("xrt"), node.plug("xrt")
    await clean_start(yard, ids=[one, mate], recover=True)
    join_slots(monkeypatch, one, mate)
    await yard.run("a", one)
    with yard.lock_of(one):
        yard.end("a")
        await yard.until(one, "cleaning")
        done = len(yard.journal)
        node.fault(mate, "unbound")
        await eventually(lambda: yard.reason(mate))
        await another_has_its_turn(yard, node)
        assert mate not in " ".join(yard.journal[done:])
