"""What has been tried on a card that failed. It is kept in the state folder."""

from pathlib import Path

from attrs import frozen

from fpgaplugin.boot import this_boot
from fpgaplugin.drivers.linux.binding import Binding
from fpgaplugin.hardware import Card
from fpgaplugin.node.upkeep.counters import RUNGS
from fpgaplugin.state.records import Record, Records, text, texts
from fpgaplugin.text import printable


@frozen(kw_only=True)
class Case:
    """It lasts from a card's failure until the card has stayed well for a time."""

    #: The ID that the card had then.
    card: str
    serial: str | None = None
    #: What was wrong with it.
    fault: str = ""
    #: How many rungs of the ladder have been climbed since it last was well.
    rung: int = 0
    #: Each step with its outcome, over all of its failures.
    tried: tuple[str, ...] = ()
    is_given_up: bool = False
    #: How its functions are to be put back, while a step that takes them away is under way.
    undo: tuple[Binding, ...] = ()

    def is_of(self, card: Card) -> bool:
        is_another = self.serial and card.serial and self.serial != card.serial
        return self.card in card.addresses and not is_another

    @property
    def summary(self) -> str:
        return printable(f"{self.fault}; tried: {', '.join(self.tried) or 'nothing'}")


def _decode(card: str, record: Record) -> Case:
    names = [str(step) for step in RUNGS]
    last = text(record, "step")
    # A reboot has put every function back, perhaps under a driver that somebody has chosen since.
    undo = texts(record, "undo") if record.get("boot") == this_boot() else ()
    return Case(
        card=card,
        serial=text(record, "serial"),
        fault=text(record, "fault") or "",
        rung=names.index(last) + 1 if last in names else 0,
        tried=tuple(texts(record, "tried")),
        is_given_up=record.get("state") == "given-up",
        undo=tuple(filter(None, map(Binding.parse, undo))),
    )


class Cases:
    """It blocks, and raises StateError."""

    def __init__(self, state_dir: Path) -> None:
        self._records = Records(state_dir, "recovery")

    def load(self) -> dict[str, Case]:
        loaded = self._records.load()
        # Or a damaged record would let a card be worked on without end.
        lost = {
            card: Case(card=card, fault=problem, tried=("not known",), is_given_up=True)
            for card, problem in loaded.unreadable.items()
        }
        return lost | {card: _decode(card, record) for card, record in loaded.records.items()}

    def put(self, case: Case) -> None:
        record = {
            "state": "given-up" if case.is_given_up else "watched",
            "serial": case.serial,
            "fault": case.fault,
            "step": RUNGS[case.rung - 1] if case.rung else None,
            "tried": [*case.tried],
            "undo": [*map(str, case.undo)],
            "boot": this_boot(),
        }
        self._records.put(case.card, record)

    def delete(self, card: str) -> None:
        self._records.delete(card)
