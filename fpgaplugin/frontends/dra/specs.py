"""The CDI spec that gives a claim's containers their variables; ``CdiSpecs`` gives the nodes.

The kubelet does not prepare a claim again when a container restarts, but the runtime does read this
again. So the variables follow a renumbered card, and a request whose function is no longer loaded
is left out, which keeps its containers from starting on another.
"""

import logging
import os
from collections.abc import Iterable, Mapping, Sequence
from pathlib import Path

from attrs import evolve

from fpgaplugin.cache import Device, DeviceCache, Inventory, Mode, Policy
from fpgaplugin.cache.naming import claimed_name
from fpgaplugin.cache.offer import Restrictions, make_offer
from fpgaplugin.frontends.dra.attributes import loaded_function
from fpgaplugin.frontends.dra.claims import Assignment
from fpgaplugin.frontends.dra.prepared import PreparedClaim
from fpgaplugin.node.cdi import is_fully_read, read_spec, write_spec
from fpgaplugin.node.grant import AllocationError, Grant
from fpgaplugin.tasks import Nudge

log = logging.getLogger(__name__)

KIND = "fpgaplugin.io/claim"
#: Stands for all of a claim's requests together. No request can have this name.
WHOLE_CLAIM = "*"


def devices_by_name(inventory: Inventory, mode: Mode) -> dict[str, Device]:
    """What each name stands for in a mode, whether or not it is on offer."""
    offer = make_offer(inventory, Policy(mode=mode), Restrictions())
    return {claimed_name(device.key): device for device in offer.devices()}


def by_request(claim: PreparedClaim) -> dict[str, list[Assignment]]:
    """Of two requests in one container only one's lists would survive, hence WHOLE_CLAIM, last."""
    groups: dict[str, list[Assignment]] = {}
    for assignment in claim.assignments:
        groups.setdefault(assignment.request, []).append(assignment)
    if len(groups) > 1:
        groups[WHOLE_CLAIM] = [*claim.assignments]
    return groups


def _name(claim: PreparedClaim, request: str) -> str:
    return claim.uid if request == WHOLE_CLAIM else f"{claim.uid}-{request}"


def cdi_name(claim: PreparedClaim, request: str) -> str:
    return f"{KIND}={_name(claim, request)}"


def grant_for(
    assignments: Sequence[Assignment], devices: Mapping[str, Device], inventory: Inventory
) -> Grant:
    """Raises AllocationError unless the devices are here, with the functions asked for."""
    granted = {}
    for assignment in assignments:
        name, wanted = assignment.device, assignment.function_id
        if name not in devices:
            raise AllocationError(f"{name} is not on this node now")
        device = devices[name]
        if wanted and loaded_function(device, inventory[device.card]) != wanted:
            raise AllocationError(f"{name} does not have the function {wanted}")
        granted[name] = evolve(device, function_id=wanted or device.function_id)
    return Grant(tuple(granted.values()))


class ClaimSpec:
    """All claims are in one file, which is written whole, so none can be left behind."""

    def __init__(self, cdi_dir: Path, cache: DeviceCache) -> None:
        self._cache = cache
        self._path = cdi_dir / f"{KIND.replace('/', '-')}.json"
        self._written: Mapping[str, Mapping[str, object]] | None = None
        self._inherited = read_spec(self._path)
        self._left_out: set[str] = set()
        #: Why the file is not as it should be.
        self.problem: str | None = None
        self.failed = Nudge()

    def sync(self, claims: Iterable[PreparedClaim]) -> None:
        inventory = self._cache.snapshot.inventory
        if self._inherited and is_fully_read(self._cache):
            self._inherited = {}
        edits: dict[str, Mapping[str, object]] = {}
        named: dict[Mode, dict[str, Device]] = {}
        left_out = set()
        for claim in claims:
            if claim.mode not in named:
                named[claim.mode] = devices_by_name(inventory, claim.mode)
            for request, assignments in by_request(claim).items():
                name = _name(claim, request)
                seen = (named[claim.mode].get(each.device) for each in assignments)
                if name in self._inherited and not all(device and device.ports for device in seen):
                    edits[name] = self._inherited[name]  # its card may only be slow to answer
                    continue
                try:
                    variables = grant_for(assignments, named[claim.mode], inventory).variables
                except AllocationError as error:
                    left_out.add(f"containers of the claim {claim} cannot start: {error}")
                else:
                    edits[name] = {"env": [*map("=".join, variables.items())]}
        for message in sorted(left_out - self._left_out):
            log.warning("%s", message)
        self._left_out = left_out
        if edits != self._written or (edits and not os.path.exists(self._path)):
            problem = write_spec(self._path, KIND, edits)
            if problem and problem != self.problem:
                log.error("%s", problem)
            if problem and not self.problem:
                self.failed()
            self._written, self.problem = None if problem else edits, problem
