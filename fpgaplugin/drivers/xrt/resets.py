"""Tells when a reset is over, which is later than a card first looks well.

Once xclmgmt has reset a card, it tells xocl that it is online, and xocl then:

1. brings the card back as it was, with ``ready`` set and a render node;
2. asks for the shell's device tree and, if that has been made anew, takes the card away again and
   rebuilds every sub-device, its own mailbox among them;
3. greets xclmgmt.

After the first step no flag says that the second is to come, but the requests that each mailbox
has counted do. A shell with a feature ROM has no device tree, and comes back once.
"""

import re
from time import monotonic

from attrs import define, frozen

from fpgaplugin.drivers.linux import sysfs
from fpgaplugin.drivers.probe import Probe
from fpgaplugin.drivers.xrt import functions, health
from fpgaplugin.hardware import Fault, Reason

# In seconds: how long a card has to look well before it is believed, if the counts say that more is
# to come, and if there are no counts.
PATIENCE, BLIND_PATIENCE = 15.0, 5.0

# From XRT's mailbox_proto.h.
HOT_RESET, USER_PROBE, MGMT_STATE = 5, 11, 12
_COUNT = re.compile(r"^req\[(\d{1,3})\] received: (\d{1,20})\s*$", re.MULTILINE)
# What a card shows from the moment that a reset is decided until it comes back.
_AWAY = (Reason.RESETTING, Reason.OFFLINE, Reason.FIREWALL)


def _received(function: str | None) -> dict[int, int]:
    """The driver keeps these in memory, so reading them sends no message."""
    text = functions.attribute(function, functions.MAILBOX, "recv_metrics")
    return {} if isinstance(text, int) else {int(n): int(k) for n, k in _COUNT.findall(text)}


def requested(management: str | None) -> int | None:
    """How many resets xclmgmt has been asked for, if it is here and counts them."""
    return _received(management).get(HOT_RESET)


@frozen
class _Counts:
    #: How often xocl has been told of xclmgmt's state since it last rebuilt its mailbox.
    notices: int | None
    #: What xclmgmt has received since it was bound.
    resets: int | None
    greetings: int | None

    @classmethod
    def read(cls, user: str, management: str | None) -> "_Counts":
        ours, theirs = _received(user), _received(management)
        return cls(ours.get(MGMT_STATE), theirs.get(HOT_RESET), theirs.get(USER_PROBE))

    @property
    def show_a_reset(self) -> bool:
        """There is a greeting for the bind and for each reset that is over, so one is missing."""
        return bool(self.notices and self.resets) and (self.greetings or 0) <= (self.resets or 0)

    def show_the_end(self, since: "_Counts") -> bool:
        greeted = (
            None not in (self.greetings, since.greetings) and self.greetings != since.greetings
        )
        return greeted or self.notices == 0


@define
class Resets:
    """What has been seen of one binding's resets."""

    #: Whether the counts showed a reset at the last look. After one that failed, they still do.
    _was_shown: bool = False
    #: From when the card was last seen away, for as long as that reset lasts.
    _away: _Counts | None = None
    _back_at: float | None = None

    def judge(self, probe: Probe, user: str, management: str | None) -> Fault | None:
        """The card's health, in which a reset lasts until it is over."""
        # On both sides, since the driver does not stand still while its files are read.
        before = _Counts.read(user, management)
        fault = health.of_user(probe, user, management)
        after = _Counts.read(user, management)

        # No look has found the card away if the daemon has just started, or was held up.
        joined_late = before.show_a_reset and not self._was_shown
        self._was_shown = before.show_a_reset
        if joined_late or (fault and fault.reason in _AWAY):
            self._away, self._back_at = before, None
        if self._away is None or fault not in (None, health.CONNECTING):
            return fault

        now = monotonic()
        self._back_at = now if self._back_at is None else self._back_at
        patience = BLIND_PATIENCE if after.notices is None else PATIENCE
        # As for the driver, it is a timestamp of 0 that tells a shell with a device tree.
        returns_once = sysfs.as_number(functions.attribute(user, functions.ROM, "timestamp"))
        ended = returns_once or (before.show_the_end(self._away) and after.show_the_end(self._away))
        if (ended and fault is None) or now >= self._back_at + patience:
            self._away = None
            return fault
        return health.RESETTING
