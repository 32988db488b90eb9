"""Remembers what a policy makes of each card, since cards change one at a time."""

from collections.abc import Collection, Mapping
from functools import cached_property, lru_cache

from fpgaplugin.cache.devices import port_names
from fpgaplugin.cache.patterns import matching
from fpgaplugin.cache.policy import Policy
from fpgaplugin.cache.selection import devices_of, selection_terms
from fpgaplugin.hardware import Card


class Item:
    def __init__(self, card: Card, policy: Policy) -> None:
        self.card, self._policy = card, policy
        #: They stay the same objects, which makes comparing two offers cheap.
        self.devices = devices_of(card, policy)

    @cached_property
    def port_names(self) -> Mapping[str, frozenset[str]]:
        return port_names(self.card)

    @cached_property
    def picked_by(self) -> frozenset[str]:
        """Those of the policy's patterns that match one of its devices."""
        terms = (term for device in self.devices for term in selection_terms(self.card, device))
        return frozenset(matching(self._policy.patterns, terms))


class _Catalogue:
    """It has the cards that it was last asked for, however many those are."""

    def __init__(self, policy: Policy) -> None:
        self._policy = policy
        self._items: dict[str, Item] = {}

    def update(self, cards: Mapping[str, Card]) -> Collection[Item]:
        known = self._items.get
        self._items = items = {
            card_id: item
            if (item := known(card_id)) and (item.card is card or item.card == card)
            else Item(card, self._policy)
            for card_id, card in cards.items()
        }
        return items.values()


_catalogue = lru_cache(maxsize=4)(_Catalogue)


def items_of(cards: Mapping[str, Card], policy: Policy) -> Collection[Item]:
    return _catalogue(policy).update(cards)
