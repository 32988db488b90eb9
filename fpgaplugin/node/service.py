"""The node: its config, cards, cordons and leases, wired together once.

A front end tells it what it has learnt of holders (:meth:`NodeService.observe`), asks it for
devices (:meth:`~NodeService.acquire`) and has them made ready (:meth:`~NodeService.prepare`).
Commands and metrics show its :meth:`~NodeService.status`.
"""

import asyncio
import logging
from collections.abc import AsyncIterator, Awaitable, Callable, Collection, Sequence
from contextlib import AsyncExitStack, asynccontextmanager, closing
from functools import partial
from typing import TYPE_CHECKING

from attrs import evolve

from fpgaplugin.cache import Card, Device, Fault, Observer, Port, Reason, Sensors, Snapshot
from fpgaplugin.cache.journal import keep_journal
from fpgaplugin.cache.offer import unmatched_patterns
from fpgaplugin.config.live import LiveConfig
from fpgaplugin.node.cdi import CdiSpecs
from fpgaplugin.node.evidence import Evidence, Prepared, Witness
from fpgaplugin.node.grant import Grant, make_grant
from fpgaplugin.node.lease import Binding, Lease, Name, Scheduler
from fpgaplugin.node.status import Status
from fpgaplugin.node.tenancy import Tenancy
from fpgaplugin.state.cables import CableKeeper
from fpgaplugin.state.cards import CardState
from fpgaplugin.state.keeper import StateKeeper
from fpgaplugin.tasks import background

if TYPE_CHECKING:
    from fpgaplugin.bitstreams import Programmer

log = logging.getLogger(__name__)


class NodeService:
    """``serving`` is the scheduler that gets the devices. With None it only looks, for a command.

    Whoever serves must have the state folder's lock.
    """

    def __init__(
        self,
        config: LiveConfig,
        *,
        serving: Scheduler | None,
        witness: Witness | None = None,
        observer: Observer | None = None,
    ) -> None:
        settings = config.value
        self.config, self.serving = config, serving
        self.cache = settings.new_cache(observer)
        self._embargoes: dict[str, Fault | None] = dict.fromkeys(("cordons", "leases", "cdi"))
        self.tenancy = Tenancy(
            self.cache, settings.state_dir, serving, witness, partial(self._embargo, "leases")
        )
        self.cards = (
            StateKeeper(settings.state_dir, self.cache, self._obey) if settings.state_dir else None
        )
        self._cables: CableKeeper | None = None
        if settings.jtag:
            self._cables = CableKeeper(settings.state_dir, self.cache, self._apply_discovery)
        self.cdi: CdiSpecs | None = None
        if serving is Scheduler.KUBELET and settings.uses_cdi:
            self.cdi = CdiSpecs(self.cache, settings, partial(self._embargo, "cdi"))
        #: Given by whoever runs the node, where programming is on.
        self.programmer: Programmer | None = None
        self.sensors = Sensors(patience=0.5 if serving else 2.0)

    @asynccontextmanager
    async def running(self, evidence: Sequence[Evidence] = ()) -> AsyncIterator[None]:
        """On entry nothing is on offer that a cordon or a known lease should keep back."""
        async with AsyncExitStack() as stack:
            stack.enter_context(closing(self.sensors))
            if self.cards:
                await self.cards.change()
            if self._cables:
                await self._cables.load()
            await stack.enter_async_context(self.cache)
            await stack.enter_async_context(self.tenancy.running(evidence))
            tasks = await stack.enter_async_context(background())
            tasks.start("config file", self.config.run())
            tasks.start("config changes", self._apply_config())
            if self.cards:
                tasks.start("state folder", self.cards.run(remembering=bool(self.serving)))
            if self._cables and self.serving:
                tasks.start("cables", self._cables.run())
            if self.cdi:
                tasks.start("CDI specs", self.cdi.run())
            if self.serving:
                tasks.start("journal", self._keep_journal())
            yield

    def snapshot(self) -> Snapshot:
        """The cache's snapshot, once it obeys every lease and a runtime could honour it."""
        self.tenancy.follow_cache()
        if self.cdi:
            self.cdi.sync()
        return self.cache.snapshot

    async def snapshots(self) -> AsyncIterator[Snapshot]:
        async for _ in self.cache.snapshots():
            yield self.snapshot()

    def observe(self, evidence: Evidence) -> None:
        self.tenancy.observe(evidence)

    def acquire(self, demands: Sequence[Sequence[Device]]) -> list[Grant]:
        """Lease these devices under their own names, and return a grant for each demand.

        Either all are leased, or AllocationError is raised. It never waits.
        """
        assert self.serving
        grants = [self._grant(devices) for devices in demands]
        leases = [
            Lease(
                name=Name(device.resource or "", device.id),
                scheduler=self.serving,
                ports=frozenset(device.ports),
                nodes=frozenset(() if self.cdi else (n.name for n in device.nodes if not n.shared)),
                binding=Binding.CDI if self.cdi else Binding.PATH,
            )
            for grant in grants
            for device in grant.devices
        ]
        for lease in leases:
            self.tenancy.require_stopped(lease)
        self.tenancy.begin(leases)
        return grants

    def acquire_for_claim(self, claim: Prepared, devices: Sequence[Device]) -> None:
        """Lease the devices of a claim, or raise AllocationError."""
        self.tenancy.require_unclaimed(claim)
        self._grant(devices)
        self.observe(claim)

    async def prepare(
        self,
        ports: Collection[str],
        function: str | None,
        *,
        namespace: str,
        is_own: Callable[[Lease], bool],
        confirm: Callable[[], Awaitable[None]] | None = None,
    ) -> None:
        """Return once the ports have a function that ``namespace`` may use: the one named, if any.

        Nothing is programmed under a lease that is not the workload's own, or on a card that is
        cordoned. ``confirm`` asks the kubelet afresh, and raises if the ports have changed hands.
        Raises ProgrammingError.
        """
        from fpgaplugin.bitstreams import ProgrammingError, disturbed_ports

        async def gate(card: Card, changing: Sequence[Port]) -> None:
            await (confirm() if confirm else self.tenancy.hearing.ask())
            if objection := self._kept_back(card) or self.tenancy.objection_to_programming(
                disturbed_ports(self.cache.snapshot.inventory, card, changing), is_own
            ):
                raise ProgrammingError(f"{card.id} was left as it is, since {objection}")

        assert self.programmer
        await self.programmer.ensure(function, ports, namespace=namespace, confirm=gate)

    async def status(self, *, readings: bool = False) -> Status:
        taken = await self.sensors.read(self.cache.snapshot.inventory.values()) if readings else {}
        snapshot, config, hearing = self.cache.snapshot, self.config.value, self.tenancy.hearing
        return Status(
            inventory=snapshot.inventory,
            offer=snapshot.offer,
            readings={card: taken[card] for card in snapshot.inventory if card in taken},
            state=self.cards.state if self.cards else CardState(),
            leases=tuple(
                lease for lease in self.tenancy.enforced() if lease.ports or lease.damaged
            ),
            holders_by_port=self.tenancy.holders_by_port(),
            answering=hearing.answering,
            pod_resources_problem=hearing.problem,
            state_problems=tuple(
                problem
                for keeper in (self.cards, self._cables, self.tenancy)
                for problem in (keeper.problems if keeper else ())
            ),
            config_problem=self.config.problem,
            unmatched_patterns=tuple(unmatched_patterns(snapshot.inventory, self.cache.policy)),
            claims=self.cache.policy.claims,
            node_name=config.node_name,
            links=config.links,
        )

    def _grant(self, devices: Sequence[Device]) -> Grant:
        grant = make_grant(self.cache, devices)
        return evolve(grant, cdi_names=tuple(self.cdi.names_for(grant))) if self.cdi else grant

    def _kept_back(self, card: Card) -> str | None:
        """Why no workload may change this card, whoever holds it."""
        if self.cards and self.cards.state.doubt:
            return "it may be cordoned"
        for device in self.cache.snapshot.offer.devices():
            if device.card == card.id and device.fault and device.fault.reason is Reason.CORDONED:
                return f"it is {device.fault}"
        return None

    def _obey(self, state: CardState) -> None:
        cure = "make the folder readable, or remove it, which lifts every cordon"
        doubt = Fault(Reason.UNVERIFIED, f"it may be cordoned: {state.doubt}", cure=cure)
        self.cache.set_cordons(state.cordoned_names())
        self._embargo("cordons", doubt if state.doubt else None)

    def _embargo(self, cause: str, fault: Fault | None) -> None:
        self._embargoes[cause] = fault
        self.cache.set_embargo(next(filter(None, self._embargoes.values()), None))

    async def _apply_config(self) -> None:
        async for config in self.config.follow():
            self.cache.set_policy(config.policy)
            self._apply_discovery()

    def _apply_discovery(self) -> None:
        serials = tuple(self._cables.serials.items()) if self._cables else ()
        self.cache.set_discovery(evolve(self.config.value.discovery, remembered_serials=serials))

    async def _keep_journal(self) -> None:
        await asyncio.sleep(0)  # so that a front end is the first to hear of each change
        await keep_journal(self.cache)
