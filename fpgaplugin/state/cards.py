"""Cordons, and the cards that this node is known to have."""

from collections.abc import Iterator
from datetime import UTC, datetime
from pathlib import Path

from attrs import field, frozen

from fpgaplugin.cache import Inventory, Offer, Reason
from fpgaplugin.state.records import Loaded, Records, StateError, text
from fpgaplugin.text import printable

REASON_LIMIT = 256


@frozen(kw_only=True)
class KnownCard:
    id: str
    driver: str | None = None
    model: str | None = None
    serial: str | None = None


@frozen
class CardState:
    #: The operator's reason, by card ID.
    cordons: dict[str, str] = field(factory=dict)
    known: dict[str, KnownCard] = field(factory=dict)
    #: What could not be read, as sentences.
    problems: tuple[str, ...] = ()

    def missing(self, inventory: Inventory) -> list[KnownCard]:
        present = {name for card in inventory.values() for name in card.addresses}
        return [card for card in self.known.values() if card.id not in present]


def worth_remembering(inventory: Inventory, offer: Offer) -> Iterator[KnownCard]:
    """Cards that have been fit to offer. Virtual functions come and go by design."""
    fit = {
        device.card
        for device in offer.devices()
        if device.resource or (device.fault and device.fault.reason is Reason.EMPTY)
    }
    for card in inventory.values():
        if card.id in fit and card.parent is None:
            yield KnownCard(id=card.id, driver=card.driver, model=card.model, serial=card.serial)


def _now() -> str:
    return datetime.now(UTC).isoformat(timespec="seconds")


class CardStore:
    """Every method but :meth:`load` raises StateError if it could not do its work."""

    def __init__(self, state_dir: Path) -> None:
        self.cordons = Records(state_dir, "cordons")
        self.cards = Records(state_dir, "cards")

    def load(self, earlier: CardState | None = None) -> CardState:
        """Where a whole folder cannot be read, what ``earlier`` says of it stands."""
        earlier = earlier or CardState()
        cordons, known, problems = earlier.cordons, earlier.known, []

        def read(records: Records) -> Loaded | None:
            try:
                loaded = records.load()
            except StateError as error:
                problems.append(str(error))
                return None
            problems.extend(loaded.unreadable.values())
            return loaded

        # A file's name is enough to go on. Above all, damage must not put a card back in service.
        if loaded := read(self.cordons):
            cordons = dict.fromkeys(loaded.unreadable, "its cordon cannot be read") | {
                card: printable((text(record, "reason") or "")[:REASON_LIMIT])
                for card, record in loaded.records.items()
            }
        if loaded := read(self.cards):
            known = {card: KnownCard(id=card) for card in loaded.unreadable} | {
                card: KnownCard(
                    id=card,
                    driver=text(record, "driver"),
                    model=text(record, "model"),
                    serial=text(record, "serial"),
                )
                for card, record in loaded.records.items()
            }
        return CardState(cordons, known, tuple(problems))

    def cordon(self, card_id: str, reason: str) -> None:
        self.cordons.put(card_id, {"reason": reason, "since": _now()})

    def uncordon(self, card_id: str) -> None:
        self.cordons.delete(card_id)

    def remember(self, card: KnownCard) -> None:
        record = {"driver": card.driver, "model": card.model, "serial": card.serial}
        self.cards.put(card.id, record | {"since": _now()})

    def forget(self, card_id: str) -> None:
        self.cards.delete(card_id)
