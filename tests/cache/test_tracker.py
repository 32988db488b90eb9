import math

import pytest

from fpgaplugin.cache import Policy
from fpgaplugin.cache.offer import Restrictions, make_offer
from fpgaplugin.cache.tracker import Tracker
from tests.support.names import AF0, REGION
from tests.support.trees import look, summary


class Watched:
    """One simulated card under a tracker whose clock the test turns."""

    def __init__(self, root, node):
        self.root, self.node, self.now = root, node, 0.0
        self.address = node.plug()
        self.tracker = Tracker(lambda: self.now, hold_down=5)
        self.read()

    def read(self):
        return self.tracker.observe("key", look(self.root).inventory.get(self.address))

    def fault(self, fault):
        self.node.fault(self.address, fault)
        self.read()

    def wait(self, seconds):
        self.now += seconds
        self.tracker.review()

    def offer(self, mode):
        inventory = {card.id: card for card in self.tracker.cards()}
        return make_offer(inventory, Policy(mode=mode), Restrictions())

    @property
    def reasons(self):
        """In af mode and in region mode, under the names that it had when it was well."""
        af, region = summary(self.offer("af")), summary(self.offer("region"))
        return af[AF0]["dfl-port.0"], region[REGION]["dfl-fme.0"]


@pytest.fixture
def card(root, node):
    return Watched(root, node)


def test_reading_the_same_again_is_no_change(card):
    assert not card.read()
    assert card.tracker.next_due == math.inf


@pytest.mark.parametrize(
    ("fault", "reason"), [("dead", "dead"), ("fatal", "fatal-error"), ("hot", "overheated")]
)
def test_a_failure_keeps_the_name_and_outlasts_its_cause(card, fault, reason):
    card.fault(fault)
    assert card.reasons == (reason, reason)
    assert [device.key for device in card.offer("af").devices()] == [f"{card.address}-port0"]

    card.fault(None)
    card.wait(4.9)
    assert card.reasons == ("recovering", "recovering")
    card.wait(0.1)
    assert card.reasons == (None, None)


def test_a_flapping_card_stays_out(card):
    for _ in range(5):
        card.fault("hot")
        card.fault(None)
        card.wait(4)
        assert card.reasons == ("recovering", "recovering")


@pytest.mark.parametrize(("fault", "reason"), [("unbound", "incomplete"), ("no-node", "no-node")])
def test_a_card_that_is_only_unfit_returns_at_once(card, fault, reason):
    card.fault(fault)
    assert card.reasons == (reason, reason)
    card.fault(None)
    assert card.reasons == (None, None)


def test_a_port_is_stuck_after_thirty_seconds_of_programming(card):
    card.fault("busy")
    card.wait(29)
    card.read()
    assert card.reasons == ("programming", None)
    card.wait(1)
    assert card.reasons == ("stuck", "stuck")
    card.fault(None)
    assert card.reasons == ("recovering", "recovering")


def test_separate_programmings_do_not_add_up(card):
    for _ in range(3):
        card.fault("busy")
        card.wait(20)
        assert card.reasons == ("programming", None)
        card.fault(None)


def test_an_emptied_port_does_not_keep_its_name(card):
    card.node.program(card.address, "0" * 32)
    card.read()
    card.fault("dead")

    assert summary(card.offer("af")) == {None: {"dfl-port.0": "dead"}}


def test_nothing_is_remembered_of_a_card_that_has_left(card):
    card.node.unplug(card.address)
    card.read()
    card.node.plug(fault="dead")
    card.read()

    assert summary(card.offer("af")) == {None: {"dfl-port.0": "dead"}}
