"""Where a device is in its lifecycle. ``upkeep`` moves it along.

free → leased → dirty → cleaning → free,   and   failed → recovering → free or given up
"""

from enum import StrEnum

from attrs import frozen


class Stage(StrEnum):
    FREE = "free"
    LEASED = "leased"
    DIRTY = "dirty"
    CLEANING = "cleaning"
    FAILED = "failed"
    RECOVERING = "recovering"
    GIVEN_UP = "given-up"


@frozen
class Condition:
    stage: Stage
    #: ``reset`` or ``wiped``, if no tenant has had it since.
    cleaned: str | None = None
    #: What was done to it, or what is in the way.
    detail: str | None = None

    def __str__(self) -> str:
        return f"{self.stage}, {self.cleaned}" if self.cleaned else self.stage
