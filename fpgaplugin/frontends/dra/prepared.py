"""The claims that are prepared on this node, one small file each.

A record has only what cannot be worked out again once its claim has gone from the API server or
the mode has changed. Nodes, variables and CDI specs are all derived from it and the cache.
"""

import asyncio
import functools
import logging
from collections.abc import Callable, Mapping
from contextlib import suppress
from pathlib import Path

from attrs import field, frozen

from fpgaplugin.cache import Mode
from fpgaplugin.cache.naming import CLAIMED
from fpgaplugin.frontends.dra.claims import Assignment
from fpgaplugin.node.evidence import Prepared
from fpgaplugin.node.lease import Name
from fpgaplugin.state.records import Record, Records, StateError, text, texts
from fpgaplugin.tenant import PodName, Tenant

log = logging.getLogger(__name__)


@frozen(kw_only=True)
class PreparedClaim:
    uid: str
    namespace: str
    name: str
    #: The mode that it was prepared in, which says what its devices' names stand for.
    mode: Mode
    assignments: tuple[Assignment, ...]
    #: The kernel's ID of the boot in which it was last prepared. No function outlasts a boot.
    boot: str
    #: Those that it was reserved for. Its lease keeps their UIDs, and its record does not.
    pods: frozenset[PodName] = field(default=frozenset(), eq=False)

    @property
    def exclusive(self) -> list[str]:
        """The names of the devices that it has to itself."""
        return [each.device for each in self.assignments if not each.admin]

    def as_evidence(self) -> Prepared:
        def names(*, admin: bool) -> tuple[Name, ...]:
            some = (each for each in self.assignments if each.admin is admin)
            return tuple(Name(CLAIMED, each.device, str(self)) for each in some)

        exclusive, watched = names(admin=False), names(admin=True)
        pods = frozenset(pod.uid for pod in self.pods)
        return Prepared(uid=self.uid, exclusive=exclusive, watched=watched, pods=pods)

    def as_tenant(self, *, has_begun: bool, is_new: bool) -> Tenant:
        return Tenant(
            uid=self.uid,
            namespace=self.namespace,
            name=self.name,
            has_begun=has_begun,
            is_new=is_new,
            pods=tuple(sorted(self.pods)),
        )

    def __str__(self) -> str:
        return f"{self.namespace}/{self.name}"


def _access(assignment: Assignment) -> str:
    return "admin" if assignment.admin else "repair" if assignment.repair else "exclusive"


def _encode(claim: PreparedClaim) -> Record:
    return {
        "namespace": claim.namespace,
        "name": claim.name,
        "mode": claim.mode.value,
        "boot": claim.boot,
        "requests": [each.request for each in claim.assignments],
        "devices": [each.device for each in claim.assignments],
        "access": [_access(each) for each in claim.assignments],
        "functions": [each.function or "" for each in claim.assignments],
        "function_ids": [each.function_id or "" for each in claim.assignments],
    }


def _decode(uid: str, record: Record) -> PreparedClaim:
    """Raises ValueError."""
    namespace, name = text(record, "namespace"), text(record, "name")
    lists = ("requests", "devices", "access", "functions", "function_ids")
    columns = [texts(record, key) for key in lists]
    if not (namespace and name and all(columns)):
        raise ValueError("a field is missing")
    if len({len(column) for column in columns}) > 1:
        raise ValueError("its lists differ in length")
    assignments = tuple(
        Assignment(
            request=request,
            device=device,
            admin=access == "admin",
            repair=access == "repair",
            function=function or None,
            function_id=function_id or None,
        )
        for request, device, access, function, function_id in zip(*columns, strict=True)
    )
    mode, boot = Mode(text(record, "mode") or ""), text(record, "boot") or ""
    return PreparedClaim(
        uid=uid, namespace=namespace, name=name, mode=mode, assignments=assignments, boot=boot
    )


def driver_folder(kubelet_dir: Path) -> Path:
    return kubelet_dir / "plugins" / CLAIMED


def recorded_claims(kubelet_dir: Path) -> list[PreparedClaim]:
    """It changes nothing, and leaves damage to :class:`PreparedClaims`."""
    claims = []
    with suppress(StateError):
        for uid, record in Records(driver_folder(kubelet_dir), "claims").load().records.items():
            with suppress(ValueError):
                claims.append(_decode(uid, record))
    return claims


async def _to_the_end(write: Callable[[], None], then: Callable[[], object]) -> None:
    """A thread cannot be stopped, so even a caller that is cancelled must see what it did."""
    writing = asyncio.get_running_loop().run_in_executor(None, write)
    try:
        await asyncio.shield(writing)
    except asyncio.CancelledError:
        with suppress(StateError):
            await writing
            then()
        raise
    then()


class PreparedClaims:
    """A change raises StateError if it cannot be stored, and then has not happened.

    ``changed`` is called after each that has.
    """

    def __init__(self, folder: Path, changed: Callable[[], None]) -> None:
        self._changed = changed
        self._records = Records(folder, "claims")
        self._claims: dict[str, PreparedClaim] = {}
        try:
            loaded = self._records.load()
        except StateError as error:
            log.error("%s", error)
            return
        for uid, problem in loaded.unreadable.items():
            self._set_aside(uid, problem)
        for uid, record in loaded.records.items():
            try:
                self._claims[uid] = _decode(uid, record)
            except ValueError as error:
                self._set_aside(uid, f"{self._records.path(uid)} is damaged: {error}")

    @property
    def by_uid(self) -> Mapping[str, PreparedClaim]:
        return self._claims

    async def put(self, claim: PreparedClaim) -> None:
        if self._claims.get(claim.uid) != claim:
            write = functools.partial(self._records.put, claim.uid, _encode(claim))
            await _to_the_end(write, lambda: self._remember(claim.uid, claim))

    async def remove(self, uid: str) -> PreparedClaim | None:
        if claim := self._claims.get(uid):
            await _to_the_end(lambda: self._records.delete(uid), lambda: self._remember(uid, None))
        return claim

    def _remember(self, uid: str, claim: PreparedClaim | None) -> None:
        if claim:
            self._claims[uid] = claim
        else:
            del self._claims[uid]
        self._changed()

    def _set_aside(self, uid: str, problem: str) -> None:
        try:
            kept = self._records.set_aside(uid)
        except StateError as error:
            log.error("%s", error)
        else:
            log.error("%s; set aside as %s, to be worked out again from its claim", problem, kept)
