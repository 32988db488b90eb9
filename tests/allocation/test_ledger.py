import pytest

from fpgaplugin.allocation.grant import Grant
from fpgaplugin.allocation.hold_store import HoldStore
from fpgaplugin.allocation.ledger import Holder, Ledger
from fpgaplugin.cache import Hold
from fpgaplugin.cache.naming import CLAIMED, claimed_name
from tests.support.names import AF0
from tests.support.trees import look

POD = Holder("team", "pod", "main")
LISTED = {(AF0, "dfl-port.0"): {POD}}
PORT = "0000:12:00.0-port0"


class Clock:
    now = 0

    def __call__(self):
        return self.now


@pytest.fixture
def clock():
    return Clock()


@pytest.fixture
def snapshot(root, node):
    node.plug()
    return look(root)


def answer_empty(ledger, clock, seconds):
    for _ in range(seconds):
        ledger.answered({})
        clock.now += 1


def test_a_hold_ends_after_ten_seconds_of_answers_without_it(clock):
    ledger = Ledger(clock, cdi=False)
    ledger.answered(LISTED)

    answer_empty(ledger, clock, 10)
    assert ledger.holds
    ledger.answered({})
    assert not ledger.holds


@pytest.mark.parametrize("interruption", [Ledger.failed, lambda ledger: ledger.answered(LISTED)])
def test_an_error_or_a_sighting_starts_the_ten_seconds_again(clock, interruption):
    ledger = Ledger(clock, cdi=False)
    ledger.answered(LISTED)
    answer_empty(ledger, clock, 9)

    interruption(ledger)
    clock.now += 3600

    answer_empty(ledger, clock, 10)
    assert ledger.holds


@pytest.mark.parametrize(("cdi", "nodes"), [(False, {"dfl-port.0"}), (True, set())])
def test_our_own_grant_and_one_first_seen_in_an_answer_make_the_same_hold(
    clock, snapshot, cdi, nodes
):
    ours, theirs = Ledger(clock, cdi=cdi), Ledger(clock, cdi=cdi)

    ours.granted(AF0, Grant(tuple(snapshot.offer.devices())))
    theirs.answered(LISTED)
    theirs.pin(snapshot.inventory)

    hold = Hold(
        resource=AF0, device_id="dfl-port.0", ports=frozenset({PORT}), nodes=frozenset(nodes)
    )
    assert ours.holds == theirs.holds == {hold}
    assert theirs.holders_by_port(snapshot.inventory) == {PORT: {POD}}


def test_holds_are_stored_replaced_and_deleted(root):
    first = Hold(resource="a.com/" + "x" * 300, device_id="../id", ports=frozenset({"a"}))
    moved = Hold(resource=first.resource, device_id="../id", ports=frozenset({"b"}))
    store = HoldStore(root)

    for holds in ({first}, {moved}, set()):
        store.save(holds)
        assert HoldStore(root).load() == holds


def test_a_hold_is_not_tied_to_a_port_that_cannot_tell_its_number(root, node, clock):
    card, ledger = node.plug(fault="dead"), Ledger(clock, cdi=False)
    ledger.answered(LISTED)
    ledger.pin(look(root).inventory)

    node.heal(card)
    ledger.pin(look(root).inventory)

    assert [hold.ports for hold in ledger.holds] == [{PORT}]


def test_a_prepared_claim_is_a_hold_though_the_kubelet_never_names_it(clock, snapshot):
    ledger, prepared = Ledger(clock, cdi=True), {claimed_name(PORT)}
    ledger.include_claims(lambda: prepared)
    ledger.pin(snapshot.inventory)
    for clock.now in (0, 60):
        ledger.answered({})
    (entry,) = ledger.disturbed(snapshot.inventory, {PORT})
    assert entry.hold.resource == CLAIMED
    assert not ledger.releasing  # or the kubelet would be asked every second

    prepared.clear()
    for clock.now in (60, 70):
        ledger.answered({})
    assert not ledger.holds
