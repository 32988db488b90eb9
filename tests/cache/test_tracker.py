import math

import pytest

from fpgaplugin.cache import Policy
from fpgaplugin.cache.offer import Restrictions, make_offer
from fpgaplugin.cache.tracker import Tracker
from tests.support.names import AF0, REGION
from tests.support.pci_trees import U55C
from tests.support.trees import attribute, look, summary


class Watched:
    """One simulated card under a tracker whose clock the test turns."""

    def __init__(self, root, node, driver="dfl"):
        self.root, self.node, self.now = root, node, 0.0
        self.address = node.plug(driver)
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

    def reads(self, pattern, text):
        """Look at it once with this in one of its files, and then mend the file."""
        path = attribute(self.node, pattern)
        before = path.read_text()
        path.write_text(text)
        self.read()
        path.write_text(before)

    @property
    def reason(self):
        """An Alveo's, under the name that it had when it was well."""
        return summary(self.offer("af"))[U55C][self.address]


@pytest.fixture
def card(root, node):
    return Watched(root, node)


@pytest.fixture
def alveo(root, node):
    return Watched(root, node, "xrt")


def test_reading_the_same_again_is_no_change(card):
    assert not card.read()
    assert card.tracker.next_due == math.inf


@pytest.mark.parametrize(
    ("fault", "reason"),
    [("dead", "dead"), ("fatal", "fatal-error"), ("hot", "overheated"), ("garbled", "bad-id")],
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


@pytest.mark.parametrize(
    ("pattern", "text", "after"),
    [
        ("afu_id", "rubbish", ("recovering", "recovering")),
        ("compat_id", "rubbish", (None, "recovering")),
        ("compat_id", "0" * 32, (None, "recovering")),
        ("afu_id", "!ENOENT", (None, None)),
        ("compat_id", "!ENOENT", (None, None)),
    ],
)
def test_a_garbled_id_is_held_down_and_an_absent_one_is_not(card, pattern, text, after):
    for _ in range(3):
        card.reads(pattern, text)
        card.read()
        card.wait(4)
        assert card.reasons == after
    card.wait(1)
    assert card.reasons == (None, None)


@pytest.mark.parametrize(
    ("file", "text", "after"),
    [
        ("VBNV", "", "recovering"),
        ("VBNV", "xilinx_\ufffd\x07", "recovering"),
        ("VBNV", "x" * 100, "recovering"),
        ("timestamp", "rubbish", "recovering"),
        ("VBNV", "!ENOENT", None),
        ("timestamp", "!ENODEV", None),
    ],
)
def test_a_garbled_shell_is_held_down_and_an_absent_one_is_not(alveo, file, text, after):
    for _ in range(3):
        alveo.reads(f"rom.u.*/{file}", text)
        alveo.read()
        alveo.wait(4)
        assert alveo.reason == after
    alveo.wait(1)
    assert alveo.reason is None


def test_a_card_with_a_garbled_shell_stays_in_its_resource(alveo):
    alveo.fault("garbled")
    assert alveo.reason == "bad-id"


def test_a_reset_is_stuck_after_two_minutes(alveo):
    alveo.fault("resetting")
    alveo.wait(119)
    alveo.read()
    assert alveo.reason == "resetting"
    alveo.wait(1)
    assert alveo.reason == "stuck"
    assert "reboot" in next(alveo.tracker.cards()).fault.cure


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
