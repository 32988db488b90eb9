"""Cordons, and the cards that this node is known to have.

Flashing can change which PCI function is a card's ID, and moving it changes them all. So a record
keeps every name that its card had, and belongs to the card that has any of them.
"""

import os
from collections.abc import Iterator, Mapping
from datetime import UTC, datetime
from pathlib import Path

from attrs import field, frozen

from fpgaplugin.cache import Card, Inventory, Offer, Reason
from fpgaplugin.cache.selection import answers_to
from fpgaplugin.state.records import Loaded, Record, Records, StateError, text, texts
from fpgaplugin.text import printable

REASON_LIMIT = 256


@frozen
class Identity:
    #: The card's ID at the time, and then its other PCI functions.
    addresses: tuple[str, ...]
    serial: str | None = None

    @classmethod
    def of(cls, card: Card) -> "Identity":
        return cls(card.addresses, card.serial)

    @property
    def names(self) -> tuple[str, ...]:
        return (*self.addresses, self.serial) if self.serial else self.addresses

    def fits(self, card: Card) -> bool:
        return any(answers_to(card, name) for name in self.names)

    def is_of(self, card: Card) -> bool:
        """Stricter than :meth:`fits`: a card that has another serial is another card."""
        return self.serial == card.serial if self.serial and card.serial else self.fits(card)

    def covers(self, other: "Identity") -> bool:
        """Whether a cordon with these names would follow that card wherever it went."""
        return self.meets(other) and other.serial in (None, self.serial)

    def meets(self, other: "Identity") -> bool:
        return not set(self.names).isdisjoint(other.names)


@frozen(kw_only=True)
class KnownCard:
    id: str
    identity: Identity
    driver: str | None = None
    model: str | None = None

    @classmethod
    def of(cls, card: Card) -> "KnownCard":
        return cls(id=card.id, identity=Identity.of(card), driver=card.driver, model=card.model)


@frozen
class Cordon:
    identity: Identity
    reason: str


@frozen
class CardState:
    #: Both are by the ID that the card had when the record was written.
    cordons: Mapping[str, Cordon] = field(factory=dict)
    known: Mapping[str, KnownCard] = field(factory=dict)
    #: What could not be read, as sentences.
    problems: tuple[str, ...] = ()
    #: Why there may be more cordons than these.
    doubt: str | None = None

    def identities(self) -> Iterator[tuple[str, Identity]]:
        yield from ((key, card.identity) for key, card in self.known.items())
        yield from ((key, cordon.identity) for key, cordon in self.cordons.items())

    def cordoned_names(self) -> dict[str, str]:
        """The operator's reason, by every name of every cordoned card."""
        found: dict[str, str] = {}
        for cordon in self.cordons.values():
            # A cordon that has no serial, because its card could not tell it, follows it even so.
            same = [k.identity for k in self.known.values() if k.identity.meets(cordon.identity)]
            for identity in (cordon.identity, *([] if cordon.identity.serial else same)):
                found |= dict.fromkeys(identity.names, cordon.reason)
        return found

    def identity_of(self, card_id: str, inventory: Inventory) -> Identity:
        """Every name that is known for a card, present or not."""
        card = inventory.get(card_id)
        own = Identity.of(card) if card else Identity((card_id,))
        stored = [
            its for _, its in self.identities() if (its.fits(card) if card else its.meets(own))
        ]
        # Another card may have its old slot by now, so only a card with no serial takes from these.
        if own.serial:
            return own
        addresses = (address for each in (own, *stored) for address in each.addresses)
        serials = (each.serial for each in stored)
        return Identity(tuple(dict.fromkeys(addresses)), next(filter(None, serials), None))

    def cordons_on(self, card_id: str, inventory: Inventory) -> list[str]:
        """The keys of the cordons that keep this card out of service."""
        card, identity = inventory.get(card_id), self.identity_of(card_id, inventory)
        moved = [k.identity for k in self.known.values() if card and k.identity.fits(card)]
        return [
            key
            for key, cordon in self.cordons.items()
            if any(map(cordon.identity.meets, (identity, *moved)))
            or (card and cordon.identity.fits(card))
        ]

    def missing(self, inventory: Inventory) -> list[KnownCard]:
        unseen = (known for known in self.known.values() if known.id not in inventory)
        return [known for known in unseen if not any(map(known.identity.fits, inventory.values()))]


def worth_remembering(inventory: Inventory, offer: Offer) -> Iterator[KnownCard]:
    """Cards that have been fit to offer. Virtual functions come and go by design."""
    fit = {
        device.card
        for device in offer.devices()
        if device.resource or (device.fault and device.fault.reason is Reason.EMPTY)
    }
    for card in inventory.values():
        if card.id in fit and card.parent is None:
            yield KnownCard.of(card)


def _identity(key: str, record: Record) -> Identity:
    return Identity(
        tuple(dict.fromkeys([key, *texts(record, "addresses")])), text(record, "serial")
    )


def _record(identity: Identity, **more: str | None) -> Record:
    now = datetime.now(UTC).isoformat(timespec="seconds")
    return {**more, "serial": identity.serial, "addresses": [*identity.addresses], "since": now}


class CardStore:
    """It blocks. Every method but :meth:`load` raises StateError if it could not do its work."""

    def __init__(self, state_dir: Path) -> None:
        self._state_dir = state_dir
        self.cordons = Records(state_dir, "cordons")
        self.cards = Records(state_dir, "cards")

    def load(self, earlier: CardState | None = None) -> CardState:
        """Where a whole folder cannot be read, what ``earlier`` says of it stands."""
        earlier = earlier or CardState()
        cordons, known, doubt = earlier.cordons, earlier.known, None
        problems: list[str] = []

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
            unread = {key: {"reason": "its cordon cannot be read"} for key in loaded.unreadable}
            cordons = {
                key: Cordon(
                    _identity(key, record), printable((text(record, "reason") or "")[:REASON_LIMIT])
                )
                for key, record in {**unread, **loaded.records}.items()
            }
        elif not os.path.isfile(self._state_dir):  # where no cordon can ever have been stored
            doubt = problems[0]
        if loaded := read(self.cards):
            known = {
                key: KnownCard(
                    id=key,
                    identity=_identity(key, record),
                    driver=text(record, "driver"),
                    model=text(record, "model"),
                )
                for key, record in {**{k: {} for k in loaded.unreadable}, **loaded.records}.items()
            }
        return CardState(cordons, known, tuple(problems), doubt)

    def cordon(self, card_id: str, reason: str, identity: Identity | None = None) -> None:
        self.cordons.put(card_id, _record(identity or Identity((card_id,)), reason=reason))

    def uncordon(self, key: str) -> None:
        self.cordons.delete(key)

    def remember(self, card: KnownCard) -> None:
        self.cards.put(card.id, _record(card.identity, driver=card.driver, model=card.model))

    def forget(self, key: str) -> None:
        self.cards.delete(key)
