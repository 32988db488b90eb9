"""The difference between two offers."""

from collections.abc import Iterator, Mapping
from typing import Literal

from attrs import frozen

from fpgaplugin.cache.offer import Offer, Resource


@frozen
class Diff:
    """Resources by name. It is false when nothing changed."""

    added: Mapping[str, Resource]
    #: As they are now, with all of their devices.
    updated: Mapping[str, Resource]
    #: As they last were.
    removed: Mapping[str, Resource]

    def __bool__(self) -> bool:
        return bool(self.added or self.updated or self.removed)

    def changes(self) -> Iterator[tuple[Literal["removed", "updated", "added"], Resource]]:
        """Removals come first, so that a device leaves one name before it takes another."""
        yield from (("removed", resource) for resource in self.removed.values())
        yield from (("updated", resource) for resource in self.updated.values())
        yield from (("added", resource) for resource in self.added.values())


def compare(before: Offer, after: Offer) -> Diff:
    old, new = before.resources, after.resources
    return Diff(
        added={name: new[name] for name in new if name not in old},
        updated={name: new[name] for name in new if name in old and old[name] != new[name]},
        removed={name: old[name] for name in old if name not in new},
    )
