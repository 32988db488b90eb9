"""Writes on each claim what its devices have loaded, or why they are not ready.

It follows behind: no pod waits for it, and a write that fails is only tried again.
"""

from collections.abc import Collection, Mapping
from datetime import UTC, datetime
from http import HTTPStatus

from attrs import evolve, field, frozen

from fpgaplugin.bitstreams.reference import Design
from fpgaplugin.cache import Card, Device
from fpgaplugin.cache.naming import CLAIMED
from fpgaplugin.frontends.dra.attributes import loaded_function
from fpgaplugin.frontends.dra.claims import Assignment
from fpgaplugin.frontends.dra.health import ailment
from fpgaplugin.frontends.dra.prepared import PreparedClaim
from fpgaplugin.frontends.dra.specs import devices_by_name
from fpgaplugin.kube.answers import reading
from fpgaplugin.kube.api import ApiClient, ApiError, Object
from fpgaplugin.kube.kinds import CLAIM
from fpgaplugin.kube.retry import Backoff, retry
from fpgaplugin.node.service import NodeService
from fpgaplugin.tasks import Nudge
from fpgaplugin.text import printable

_STATUS = evolve(CLAIM, subresource="status")
_BACKOFF = Backoff(first=0.25)
_LONGEST_MESSAGE = 1024
# The holder of an Alveo can load another design, and nothing announces that.
_LOOK_AGAIN = 30.0


@frozen
class State:
    """One device's Ready condition, and what is loaded on it."""

    reason: str
    message: str
    ready: bool = False
    data: Object = field(factory=dict)


@frozen
class Report:
    namespace: str
    name: str
    #: By the device's name. A claim that was refused has one state for all its devices.
    states: Mapping[str, State] | State


def _data(design: Design | None) -> Object:
    if design is None:
        return {}
    known = {"functionID": design.function_id, "function": design.name, "sha256": design.sha256}
    return {key: printable(text)[:_LONGEST_MESSAGE] for key, text in known.items() if text}


class ClaimStatus:
    def __init__(self, node: NodeService, api: ApiClient) -> None:
        self._node, self._api = node, api
        self._pool = node.config.value.node_name
        self._claims: Collection[PreparedClaim] = ()
        self._refusals: dict[str, Report] = {}
        self._written: dict[str, Report] = {}
        self._wake = Nudge()

    def follow(self, claims: Collection[PreparedClaim]) -> None:
        """Call this whenever the claims or the cards have changed."""
        self._claims = claims
        self._wake()

    def note(self, namespace: str, name: str, uid: str, refusal: str | None) -> None:
        """Take in how the kubelet's latest call about a claim has ended."""
        self._refusals.pop(uid, None)
        if refusal:
            self._refusals[uid] = Report(namespace, name, State("PrepareFailed", refusal))
        self._wake()

    async def run(self) -> None:
        await self._node.cache.settle()
        while True:
            await retry("writing the status of claims", self._catch_up, backoff=_BACKOFF)
            await self._wake.wait(_LOOK_AGAIN if self._claims else None)

    async def _catch_up(self) -> None:
        prepared = {claim.uid: await self._report(claim) for claim in [*self._claims]}
        wanted, failure = prepared | self._refusals, None
        self._written = {uid: report for uid, report in self._written.items() if uid in prepared}
        for uid, report in wanted.items():
            try:
                if report != self._written.get(uid):
                    await self._write(uid, report)
            except ApiError as error:
                if error.status != HTTPStatus.NOT_FOUND:
                    failure = error  # one claim must not hold up the others
                    continue
            if uid in prepared:
                self._written[uid] = report
            elif self._refusals.get(uid) is report:  # the kubelet may never speak of it again
                del self._refusals[uid]
        if failure:
            raise failure

    async def _report(self, claim: PreparedClaim) -> Report:
        inventory = self._node.cache.snapshot.inventory
        named = devices_by_name(inventory, claim.mode)
        states = {}
        for assignment in claim.assignments:
            device = named.get(assignment.device)
            if fault := ailment(device, self._node.cache):
                state = State(fault.reason.title().replace("-", ""), fault.detail)
            else:
                assert device
                state = await self._state(assignment, device, inventory[device.card])
            states[assignment.device] = state
        return Report(claim.namespace, claim.name, states)

    async def _state(self, assignment: Assignment, device: Device, card: Card) -> State:
        designs = await self._node.designs([card])
        loaded = {designs.get(key) for key in device.ports}
        data = _data(loaded.pop() if len(loaded) == 1 else None)
        if assignment.function_id not in (None, loaded_function(device, card)):
            lost = f"it no longer has the function {assignment.function_id}; recreate the pod"
            return State("FunctionLost", lost, data=data)
        return State("Prepared", "", ready=True, data=data)

    async def _write(self, uid: str, report: Report) -> None:
        claim = await self._api.get(CLAIM, report.name, report.namespace)
        with reading(CLAIM):
            if claim["metadata"]["uid"] != uid:
                return
            status = claim.get("status", {})
            before = status.get("devices", [])
            results = status.get("allocation", {}).get("devices", {}).get("results", ())
            ours = {each["device"]: each for each in before if self._is_ours(each)}
            after = [each for each in before if not self._is_ours(each)]
            for name in dict.fromkeys(each["device"] for each in results if self._is_ours(each)):
                states = report.states
                if state := states if isinstance(states, State) else states.get(name):
                    after.append(self._entry(name, state, ours.get(name, {})))
            # The list is replaced whole, so this fails if another driver has written since.
            unchanged = {"resourceVersion": claim["metadata"]["resourceVersion"]}
        if any(entry not in before for entry in after):
            changes = {"metadata": unchanged, "status": {"devices": after}}
            await self._api.patch(_STATUS, report.name, changes, report.namespace)

    def _is_ours(self, entry: Object) -> bool:
        return (entry["driver"], entry["pool"]) == (CLAIMED, self._pool)

    def _entry(self, name: str, state: State, before: Object) -> Object:
        condition = {"type": "Ready", "status": str(state.ready)}
        same = (c for c in before.get("conditions") or () if condition.items() <= c.items())
        since = next((c["lastTransitionTime"] for c in same), None)
        condition |= {
            "reason": state.reason,
            "message": printable(state.message)[:_LONGEST_MESSAGE],
            "lastTransitionTime": since or f"{datetime.now(UTC):%Y-%m-%dT%H:%M:%SZ}",
        }
        entry = {"driver": CLAIMED, "pool": self._pool, "device": name, "conditions": [condition]}
        return {**entry, "data": state.data} if state.data else entry
