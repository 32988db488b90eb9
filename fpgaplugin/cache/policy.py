"""What an operator decides about the offer: the mode, the names, and which devices to keep."""

import re
from collections.abc import Iterable
from enum import StrEnum
from functools import cached_property
from typing import Self

from attrs import field, frozen


class Mode(StrEnum):
    #: One device per port, named after the function on it.
    AF = "af"
    #: One device per FME, named after its interface. A grant has its ports.
    REGION = "region"
    #: As ``region``, and a grant has the management node too.
    REGION_DEVEL = "region-devel"

    @classmethod
    def _missing_(cls, value: object) -> Self | None:
        letters = re.sub("[-_]", "", str(value).strip().lower())
        return next((mode for mode in cls if mode.replace("-", "") == letters), None)


class Naming(StrEnum):
    #: ``intel.com/fpga-<ID>``
    ID = "id"
    #: The names of Intel's plugin since 0.18, under ``fpga.intel.com``.
    INTEL = "intel"


def _patterns(given: Iterable[str]) -> tuple[str, ...]:
    return (given,) if isinstance(given, str) else tuple(given)


@frozen(kw_only=True)
class Alias:
    """A resource name for the devices that match all of the globs given."""

    name: str
    function: str | None = None
    interface: str | None = None
    shell: str | None = None
    model: str | None = None
    timestamp: str | None = None
    #: If there are any, one of them must pick the device, as in :attr:`Policy.match`.
    match: tuple[str, ...] = field(default=(), converter=_patterns)


def _aliases(given: Iterable[Alias]) -> tuple[Alias, ...]:
    return tuple(given)


@frozen(kw_only=True, cache_hash=True)
class Policy:
    mode: Mode = field(default=Mode.AF, converter=Mode)
    naming: Naming = field(default=Naming.ID, converter=Naming)
    #: If there are any, only devices that match one of these globs are offered.
    match: tuple[str, ...] = field(default=(), converter=_patterns)
    ignore: tuple[str, ...] = field(default=(), converter=_patterns)
    #: The first that matches wins.
    aliases: tuple[Alias, ...] = field(default=(), converter=_aliases)
    #: Whether a device that no alias names is withheld. Its own name would escape any quota.
    require_alias: bool = False
    #: Whether devices are handed out through claims, which know them by key and not by ID.
    claims: bool = False

    @cached_property
    def pool_patterns(self) -> tuple[str, ...]:
        return tuple(pattern for alias in self.aliases for pattern in alias.match)

    @cached_property
    def patterns(self) -> tuple[str, ...]:
        """Every glob that picks devices, once."""
        return tuple(dict.fromkeys((*self.match, *self.ignore, *self.pool_patterns)))
