"""When a reset is over. The steps are those that XRT 2.25 took on the emulated cards."""

import pytest

from fpgaplugin.drivers.xrt import resets
from tests.support.pci_trees import management, received, user, watching
from tests.support.trees import write

USER, MANAGEMENT = "0000:81:00.1", "0000:81:00.0"
AWAY = "!ENOENT"

# Each step: `ready`, then the notices, resets and greetings that have been counted.
TWICE = [(AWAY, 0, 1, 1), ("0x1", 1, 1, 1), (AWAY, 1, 1, 1), ("0x0", 0, 1, 2), ("0x1", 0, 1, 2)]
# As on a U30, whose mailbox is not made anew.
ONCE = [(AWAY, 0, 1, 1), ("0x1", 1, 1, 1), ("0x1", 1, 1, 2)]
# As on the chip of a U30 that did not ask for the reset.
UNASKED = [(AWAY, 0, 0, 1), ("0x1", 1, 0, 1), ("0x1", 1, 0, 2)]
# Each earlier bind of xocl has left a greeting to spare.
REBOUND = [(ready, notices, asked, greetings + 3) for ready, notices, asked, greetings in TWICE]


class Card:
    def __init__(self, root, *, managed=True, counting=True, files=None):
        self._user = user(root, USER, 128, files=files)
        self._management = management(root, MANAGEMENT, 33024) if managed else None
        self._counting, self._read = counting, watching(root, USER)

    def step(self, ready, notices, asked, greetings, **files):
        write(self._user, {"ready": ready} | files)
        if self._counting:
            write(self._user, received("u", notices=notices))
        if self._counting and self._management:
            write(self._management, received("m", resets=asked, greetings=greetings))
        return self.reason()

    def reason(self):
        fault = self._read().fault
        return fault and fault.reason


@pytest.fixture(autouse=True)
def wait(monkeypatch):
    waits = []
    monkeypatch.setattr(resets, "monotonic", lambda: sum(waits))
    return waits.append


@pytest.mark.parametrize("steps", [TWICE, ONCE, UNASKED, REBOUND])
def test_a_card_is_well_at_the_last_step_and_no_sooner(root, steps):
    card = Card(root)
    assert [card.step(*step) for step in steps] == [*["resetting"] * (len(steps) - 1), None]


def test_a_reset_is_noticed_even_if_no_look_found_the_card_away(root):
    card = Card(root)
    assert card.step("0x1", 0, 0, 1) is None
    assert [card.step(*step) for step in (TWICE[1], TWICE[-1])] == ["resetting", None]


def test_in_a_vm_the_new_mailbox_shows_the_end(root):
    card = Card(root, managed=False)
    assert [card.step(*step) for step in TWICE] == [*["resetting"] * 3, "not-ready", None]


@pytest.mark.parametrize("start", range(len(TWICE)))
def test_the_first_look_may_come_at_any_step(root, start):
    card = Card(root)
    well = [card.step(*step) is None for step in TWICE[start:]]
    assert well == [*[False] * (len(well) - 1), True]


@pytest.mark.parametrize("counts", [(0, 0, 1), (1, 0, 1), (3, 0, 4), (0, 2, 3), (2, 2, 3)])
def test_a_card_at_rest_is_well_at_the_first_look(root, counts):
    assert Card(root).step("0x1", *counts) is None


def test_coming_out_of_a_shutdown_is_the_end_of_a_reset(root):
    card = Card(root)
    assert card.step(AWAY, 1, 1, 4, shutdown="1") == "offline"
    assert card.step("0x1", 1, 1, 4, shutdown="0") == "resetting"
    assert card.step("0x1", 0, 1, 5) is None


def test_a_shell_with_a_feature_rom_is_not_waited_for(root):
    card = Card(root, counting=False, files={"rom.u.7/timestamp": "1561656294"})
    assert [card.step(*step) for step in ONCE[:2]] == ["resetting", None]


@pytest.mark.parametrize(("counting", "seconds"), [(True, 15), (False, 5)])
def test_a_card_that_gives_no_sign_is_believed_once_it_has_stayed_back(
    root, wait, counting, seconds
):
    card = Card(root, counting=counting)
    for _ in range(2):  # going away starts the wait afresh
        assert [card.step(*step) for step in TWICE[:2]] == ["resetting"] * 2
        wait(seconds - 1)
        assert card.reason() == "resetting"
    wait(1)
    assert [card.reason(), card.reason()] == [None, None]


def test_a_card_that_comes_back_and_is_never_ready_says_so(root, wait):
    card = Card(root)
    assert [card.step(*step) for step in TWICE[:4]][-1] == "resetting"
    wait(15)
    assert card.reason() == "not-ready"


def test_a_bind_is_not_taken_for_the_end_of_a_reset(root):
    card = Card(root, counting=False)
    assert card.step(*TWICE[0]) == "resetting"  # as an unbind looks for a moment
    marker = root / f"sys/bus/pci/devices/{USER}/user_pf"
    marker.unlink()
    assert card.reason() == "incomplete"
    marker.touch()
    assert card.step(*TWICE[-1]) is None
