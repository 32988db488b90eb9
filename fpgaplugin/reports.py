"""What a daemon tells `kubectl fpga`, as plain values that travel as JSON.

The two ends can be of different releases. So a field is never renamed or removed, a new one has a
default, and a reason is text, which the reader may not know.

A :class:`Catalog` is for tenants. It holds no free text, and nothing of any pod.
"""

import hashlib
import json
from collections.abc import Mapping
from fnmatch import fnmatchcase

from attrs import asdict, field, frozen, validators

from fpgaplugin.tenant import PodName

#: The states of a device in a catalog, beside the reasons for which it cannot be used.
FREE, IN_USE = "free", "in-use"
#: The stages at which a pod that is given a healthy device must wait for it.
UNCLEAN = ("dirty", "cleaning")
# From 1970 to the year 9000. Any other could not be shown, and would cost every node its rows.
_IS_A_TIME = validators.and_(validators.ge(0.0), validators.lt(222e9))


def encode(report: object) -> str:
    return json.dumps(
        report, default=lambda value: asdict(value, recurse=False), separators=(",", ":")
    )


@frozen(kw_only=True)
class HoldReport:
    #: In words, for a holder that is not a pod or is not named.
    who: str
    #: Each has its UID, where that is certain.
    pods: tuple[PodName, ...] = ()
    #: Like every time here, in seconds since 1970.
    since: float | None = field(default=None, validator=validators.optional(_IS_A_TIME))
    waiting_for: str | None = None


@frozen(kw_only=True)
class DeviceReport:
    id: str
    resource: str | None = None
    reason: str | None = None
    detail: str | None = None
    masked_reason: str | None = None
    masked_detail: str | None = None
    loaded: tuple[str, ...] = ()
    #: Where it is in cleaning or recovery, if those are on, and what was done or is in the way.
    stage: str | None = None
    cleaned: str | None = None
    stage_detail: str | None = None


@frozen(kw_only=True)
class SensorReport:
    quantity: str
    source: str
    sensor: str
    value: float
    limits: Mapping[str, float] = field(factory=dict)


@frozen
class Happening:
    time: float = field(validator=_IS_A_TIME)
    text: str


@frozen(kw_only=True)
class CardReport:
    id: str
    #: The card that this one is a function of.
    parent: str | None = None
    serial: str | None = None
    driver: str | None = None
    model: str | None = None
    #: The shell's name, or failing that its interface ID.
    shell: str | None = None
    numa_node: int | None = None
    temperature_celsius: float | None = None
    #: Whether a process is using it. None if its driver cannot tell.
    in_use: bool | None = None
    devices: tuple[DeviceReport, ...] = ()
    holds: tuple[HoldReport, ...] = ()
    #: These three come only with the details.
    names: tuple[str, ...] = ()
    sensors: tuple[SensorReport, ...] = ()
    history: tuple[Happening, ...] = ()


@frozen(kw_only=True)
class NodeReport:
    version: str
    #: False while the kubelet does not say who has what, so that a card only seems to be idle.
    holders_known: bool
    cards: tuple[CardReport, ...]


@frozen(kw_only=True)
class FindingReport:
    severity: str
    subject: str
    reason: str
    cause: str
    fix: str | None = None


@frozen(kw_only=True)
class OfferedDevice:
    #: None if it is offered under no name.
    resource: str | None
    state: str
    #: As in a :class:`DeviceReport`. A device can be handed out while it is being cleaned.
    stage: str | None = None
    #: What decides which functions it takes. None if it takes none.
    platform: str | None = None
    #: What a claim's selectors see, under DRA. One whose value is kept from tenants is None.
    attributes: Mapping[str, str | int | None] = field(factory=dict)


def concealed(pattern: str) -> str:
    """A namespace's name, so that it can be recognised and cannot be read. A glob stays."""
    if any(wildcard in pattern for wildcard in "*?["):
        return pattern
    return f"sha256:{hashlib.sha256(pattern.encode()).hexdigest()[:16]}"


@frozen(kw_only=True)
class OfferedFunction:
    name: str
    function_id: str
    #: All by which it can be asked for.
    keys: tuple[str, ...]
    #: Those of the node's platforms that take it.
    platforms: tuple[str, ...] = ()
    #: A namespace must be in each of these lists, whose names are concealed.
    restrictions: tuple[tuple[str, ...], ...] = ()

    def is_allowed_in(self, namespace: str) -> bool:
        return all(
            concealed(namespace) in allowed or any(fnmatchcase(namespace, g) for g in allowed)
            for allowed in self.restrictions
        )


@frozen(kw_only=True)
class Catalog:
    #: Whether devices are handed out through claims.
    claims: bool = False
    programming: bool = False
    devices: tuple[OfferedDevice, ...]
    #: None while the store cannot be read.
    functions: tuple[OfferedFunction, ...] | None = ()
