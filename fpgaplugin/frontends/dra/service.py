"""The gRPC services by which the kubelet finds the driver, and has claims prepared."""

import asyncio
import logging
from collections.abc import Callable, Iterator
from pathlib import Path

import grpc

from fpgaplugin.cache.naming import CLAIMED
from fpgaplugin.frontends.dra import health
from fpgaplugin.frontends.dra.counters import Counters
from fpgaplugin.frontends.dra.prepared import PreparedClaim
from fpgaplugin.frontends.dra.preparer import Preparer
from fpgaplugin.frontends.dra.specs import WHOLE_CLAIM, by_request, cdi_name
from fpgaplugin.kube.api import ApiError
from fpgaplugin.node.grant import AllocationError
from fpgaplugin.state.records import StateError
from fpgaplugin.text import printable
from fpgaplugin.wire import dra_pb2 as api
from fpgaplugin.wire import plugin_registry_pb2 as registry
from fpgaplugin.wire import rpc

log = logging.getLogger(__name__)

SERVICE = api.DESCRIPTOR.services_by_name["DRAPlugin"]
REGISTRATION = registry.DESCRIPTOR.services_by_name["Registration"]

# Of the kubelet's 45 s. A slow claim fails by itself, before the whole call would.
_SHARE_OF_DEADLINE = 0.9


class Registration:
    """``accepted`` is called each time a kubelet has taken the driver on."""

    def __init__(self, socket: Path, counters: Counters, accepted: Callable[[], None]) -> None:
        self._socket = socket
        self._counters = counters
        self._accepted = accepted
        self.registered = False

    def handler(self) -> grpc.GenericRpcHandler:
        return rpc.handler(
            REGISTRATION, GetInfo=self._identify, NotifyRegistrationStatus=self._hear
        )

    async def _identify(self, request: registry.Question, _: rpc.Context) -> registry.Identity:
        socket = str(self._socket.absolute())
        services = ["v1.DRAPlugin", *(service.full_name for service in health.SERVICES)]
        return registry.Identity(kind="DRAPlugin", name=CLAIMED, socket=socket, services=services)

    async def _hear(self, verdict: registry.Verdict, _: rpc.Context) -> registry.Receipt:
        self.registered = verdict.accepted
        self._counters.registrations.labels("success" if verdict.accepted else "failure").inc()
        if verdict.accepted:
            log.info("registered the DRA driver %s", CLAIMED)
            self._accepted()
        else:  # it tries again by itself
            log.error(
                "the kubelet refuses the DRA driver, which needs Kubernetes 1.34 or later: %s",
                printable(verdict.objection),
            )
        return registry.Receipt()


class Service:
    """The claims of a call are handled side by side, and each has its own outcome.

    ``ended`` is told each claim's namespace, name and UID, and why it was not prepared, if so.
    """

    def __init__(
        self,
        preparer: Preparer,
        node: str,
        counters: Counters,
        ended: Callable[[str, str, str, str | None], None],
    ) -> None:
        self._ended = ended
        self._preparer = preparer
        self._node = node
        self._counters = counters

    def handler(self) -> grpc.GenericRpcHandler:
        return rpc.handler(
            SERVICE, NodePrepareResources=self._prepare, NodeUnprepareResources=self._unprepare
        )

    async def _prepare(self, request: api.Claims, context: rpc.Context) -> api.Preparations:
        remaining = context.time_remaining()
        timeout = remaining and remaining * _SHARE_OF_DEADLINE
        claims = {claim.uid: claim for claim in request.claims}
        done = await asyncio.gather(*(self._prepare_one(c, timeout) for c in claims.values()))
        return api.Preparations(by_uid=dict(zip(claims, done, strict=True)))

    async def _prepare_one(self, claim: api.Claims.Claim, timeout: float | None) -> api.Preparation:
        try:
            async with asyncio.timeout(timeout):
                prepared = await self._preparer.prepare(claim.namespace, claim.name, claim.uid)
            devices = [*self._devices(prepared)]
        except Exception as error:
            self._counters.prepares.labels("failure").inc()
            outcome = api.Preparation(error=_explain("prepare", claim, error))
        else:
            self._counters.prepares.labels("success").inc()
            outcome = api.Preparation(devices=devices)
        self._ended(claim.namespace, claim.name, claim.uid, outcome.error or None)
        return outcome

    def _devices(self, prepared: PreparedClaim) -> Iterator[api.Preparation.Device]:
        """No CDI name comes twice. An entry's first is its ID in the pod's status, and the API
        server refuses every update of a status in which an ID repeats."""
        for request, assignments in by_request(prepared).items():
            whole = request == WHOLE_CLAIM
            for assignment in assignments[-1:] if whole else assignments:
                names = [] if whole else self._preparer.cdi_devices(prepared, assignment)
                # The kubelet takes them as they come, so the later variables win.
                if assignment is assignments[-1]:
                    names.append(cdi_name(prepared, request))
                yield api.Preparation.Device(
                    requests=[request], pool=self._node, name=assignment.device, cdi_devices=names
                )

    async def _unprepare(self, request: api.Claims, _: rpc.Context) -> api.Releases:
        claims = {claim.uid: claim for claim in request.claims}
        done = await asyncio.gather(*map(self._unprepare_one, claims.values()))
        return api.Releases(by_uid=dict(zip(claims, done, strict=True)))

    async def _unprepare_one(self, claim: api.Claims.Claim) -> api.Release:
        try:
            await self._preparer.unprepare(claim.uid)
        except Exception as error:
            self._counters.unprepares.labels("failure").inc()
            return api.Release(error=_explain("unprepare", claim, error))
        self._counters.unprepares.labels("success").inc()
        self._ended(claim.namespace, claim.name, claim.uid, None)
        return api.Release()


def _explain(verb: str, claim: api.Claims.Claim, error: Exception) -> str:
    """Log a failure, and return what the pod's event is to say."""
    expected = isinstance(error, AllocationError | ApiError | StateError | TimeoutError)
    cause = str(error) if expected else repr(error)
    if isinstance(error, TimeoutError):
        cause = "it is taking longer than the kubelet waits; the kubelet will try again"
    message = printable(f"cannot {verb} the claim {claim.namespace}/{claim.name}: {cause}")
    log.warning("%s", message, exc_info=None if expected else error)
    return message
