"""The node: its config, cards, cordons and leases, wired together once.

A front end tells it what it has learnt of holders (:meth:`NodeService.observe`), asks it for
devices (:meth:`~NodeService.acquire`), and before a tenant starts has them cleaned
(:meth:`~NodeService.hand_over`) and programmed (:meth:`~NodeService.prepare`).
Commands and metrics show its :meth:`~NodeService.status`.
"""

import logging
from collections.abc import AsyncIterator, Awaitable, Callable, Collection, Mapping, Sequence
from contextlib import AsyncExitStack, asynccontextmanager, closing
from functools import cached_property, partial
from typing import TYPE_CHECKING

from attrs import evolve

from fpgaplugin.cache import (
    Card,
    Device,
    Fault,
    Observer,
    Port,
    Reason,
    Sensors,
    Snapshot,
)
from fpgaplugin.cache.journal import Typos, keep_journal
from fpgaplugin.cache.offer import devices_by_alias, unmatched_aliases, unmatched_patterns
from fpgaplugin.config import Config
from fpgaplugin.config.cleaning import Level
from fpgaplugin.config.live import LiveConfig
from fpgaplugin.hardware import Kind
from fpgaplugin.node.cdi import CdiSpecs, is_fully_read
from fpgaplugin.node.evidence import Evidence, Prepared, Witness
from fpgaplugin.node.grant import AllocationError, Grant, make_grant
from fpgaplugin.node.lease import Binding, Holder, Lease, Name, Owner, Scheduler
from fpgaplugin.node.tenancy import Tenancy
from fpgaplugin.state.cards import CardState
from fpgaplugin.state.keeper import StateKeeper
from fpgaplugin.state.upkeep import end_tracking
from fpgaplugin.tasks import Background, background, in_thread

if TYPE_CHECKING:
    from prometheus_client import CollectorRegistry

    from fpgaplugin.bitstreams.programmer import Programmer
    from fpgaplugin.bitstreams.reference import Design
    from fpgaplugin.drivers.workshop import Workshop
    from fpgaplugin.node.designs import Designs
    from fpgaplugin.node.status import Status
    from fpgaplugin.node.upkeep.lifecycle import Lifecycle
    from fpgaplugin.state.cables import CableKeeper
    from fpgaplugin.tenant import Notice, PodName, Tenant

log = logging.getLogger(__name__)


class NodeService:
    """``serving`` is the scheduler that gets the devices. With None it only looks, for a command.

    Whoever serves must have the state folder's lock. ``workshop`` is called once a card may have to
    be changed, so that a node which only looks never imports what that takes.
    """

    def __init__(
        self,
        config: LiveConfig,
        *,
        serving: Scheduler | None,
        witness: Witness | None = None,
        observer: Observer | None = None,
        workshop: "Callable[[Config], Workshop]",
        registry: "CollectorRegistry | None" = None,
    ) -> None:
        settings = config.value
        self.config, self.serving = config, serving
        self.cache = settings.new_cache(observer)
        self._typos = Typos(self.cache)
        self._embargoes: dict[str, Fault | None] = dict.fromkeys(("cordons", "leases", "cdi"))
        self.tenancy = Tenancy(
            self.cache, settings.state_dir, serving, witness, partial(self._embargo, "leases")
        )
        self.cards = (
            StateKeeper(settings.state_dir, self.cache, self._obey) if settings.state_dir else None
        )
        self._cables: CableKeeper | None = None
        if settings.jtag:
            from fpgaplugin.state import cables

            self._cables = cables.CableKeeper(settings.state_dir, self.cache, self._apply_discovery)
        self.cdi: CdiSpecs | None = None
        if serving in (Scheduler.KUBELET, Scheduler.HOST) and settings.uses_cdi:
            self.cdi = CdiSpecs(self.cache, settings, partial(self._embargo, "cdi"))
        self.programmer: Programmer | None = None
        if settings.bitstream_dir:
            from fpgaplugin.bitstreams import programmer

            self.programmer = programmer.Programmer(
                config, self.cache, workshop(settings), registry
            )
        self._patience = 0.5 if serving else 2.0
        self.sensors = Sensors(self._patience)
        self._workshop, self._registry = workshop, registry
        self._tasks: Background | None = None
        #: None until cleaning or recovery is needed.
        self.lifecycle: Lifecycle | None = None
        #: Replaced by whoever can reach the tenants.
        self.tell: Callable[[Notice], None] = lambda notice: None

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
            stack.callback(self._remove_unused_spec)
            tasks = self._tasks = await stack.enter_async_context(background())
            await self._begin_upkeep()
            tasks.start("config file", self.config.run())
            tasks.start("config changes", self._apply_config())
            if self.cards:
                tasks.start("state folder", self.cards.run(remembering=bool(self.serving)))
            if self._cables and self.serving:
                tasks.start("cables", self._cables.run())
            if self.cdi:
                tasks.start("CDI specs", self.cdi.run())
            if self.serving:
                tasks.start("journal", keep_journal(self.cache, self._typos))
            yield

    def snapshot(self) -> Snapshot:
        """The cache's snapshot, once it obeys every lease and a runtime could honour it."""
        self.tenancy.follow_cache()
        if self.lifecycle:
            self.lifecycle.follow_cache()
        if self.cdi:
            self.cdi.sync()
        return self.cache.snapshot

    async def snapshots(self) -> AsyncIterator[Snapshot]:
        async for _ in self.cache.snapshots():
            yield self.snapshot()

    def observe(self, evidence: Evidence) -> None:
        self.tenancy.observe(evidence)

    def acquire(
        self,
        demands: Sequence[Sequence[Device]],
        holder: Holder | None = None,
        owner: Owner | None = None,
    ) -> list[Grant]:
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
                nodes=frozenset(() if self.cdi else device.own_nodes),
                binding=Binding.CDI if self.cdi else Binding.PATH,
                holders=frozenset([holder] if holder else ()),
                owner=owner,
            )
            for grant in grants
            for device in grant.devices
        ]
        for lease in leases:
            self.tenancy.require_stopped(lease)
        begun = self.tenancy.begin(leases)
        if self.lifecycle:
            self.lifecycle.granted(begun)
        return grants

    def renew(self, leases: Sequence[Lease]) -> tuple[Grant, list[Lease]]:
        """Lease the same ports by the names and paths that cleaning and programming have left.

        Raises AllocationError, and they have then ended.
        """

        def devices() -> list[Device]:
            offered = {frozenset(d.ports): d for d in self.snapshot().offer.devices() if d.resource}
            if gone := [lease for lease in leases if lease.ports not in offered]:
                raise AllocationError(f"cannot allocate {min(gone[0].ports)}: it has just gone")
            return [offered[lease.ports] for lease in leases]

        renewed: list[Lease] = []
        try:
            if not {x.number for x in leases} <= {x.number for x in self.tenancy.leases}:
                raise AllocationError("cannot allocate: the lease has ended meanwhile")
            renewed = self.tenancy.begin(
                evolve(
                    lease,
                    key="",
                    name=Name(device.resource or "", device.id),
                    nodes=frozenset(device.own_nodes),
                    binding=Binding.UNKNOWN,  # its holder is given both paths and CDI names
                )
                for lease, device in zip(leases, devices(), strict=True)
            )
            self.tenancy.end(leases)
            grant = self._grant(devices())
            for lease, device in zip(renewed, grant.devices, strict=True):
                if lease.nodes != set(device.own_nodes):
                    raise AllocationError(f"cannot allocate {device.id}: it was just renumbered")
        except AllocationError:
            self.tenancy.end([*leases, *renewed])
            raise
        return grant, renewed

    def leases_of(self, grant: Grant) -> list[Lease]:
        names = (Name(device.resource or "", device.id) for device in grant.devices)
        return [*filter(None, map(self.tenancy.leases.named, names))]

    def acquire_for_claim(self, claim: Prepared, devices: Sequence[Device]) -> None:
        """Lease the devices of a claim, or raise AllocationError."""
        self.tenancy.require_unclaimed(claim)
        self._grant(devices)
        self.observe(claim)

    @property
    def cleans(self) -> bool:
        return self.config.value.clean is not Level.NONE

    def preferred(self, free: list[Device], count: int) -> list[Device]:
        """Those to choose from. One device had best be clean; more are better close than clean."""
        if self.lifecycle and count == 1:
            return [*filter(self.lifecycle.is_clean, free)] or free
        return free

    async def hand_over(
        self, leases: Collection[Lease], pods: Sequence["PodName"] = (), *, as_it_is: bool = False
    ) -> None:
        """Return once these leases' ports are clean of every other tenant, and marked as dirty.

        Cleaning can give a card other nodes. ``pods`` are told of it. A tenant that is running
        already takes them ``as_it_is``. Raises OperationError, and cancelling stops no cleaning.
        """
        if not (self.lifecycle and self.cleans):
            return
        notices = await self.lifecycle.hand_over(leases, tuple(pods), as_it_is=as_it_is)
        self.snapshot()  # for the runtime to find the nodes that they have now
        for notice in notices:
            self.tell(notice)

    async def upkeep(self) -> "Lifecycle":
        """The lifecycle, which a command can use even where it is off."""
        if self.lifecycle is None:
            from fpgaplugin.node.upkeep.grounds import Grounds
            from fpgaplugin.node.upkeep.lifecycle import Lifecycle

            assert self._tasks
            grounds = Grounds(
                config=self.config,
                cache=self.cache,
                tenancy=self.tenancy,
                serving=self.serving,
                workshop=self._workshop(self.config.value),
                programmer=self.programmer,
                cordon_doubt=self._cordon_doubt,
            )
            doubt = partial(self._embargo, "upkeep")
            self.lifecycle = Lifecycle(grounds, self._tasks, self._registry, doubt)
            await self.lifecycle.start()
        return self.lifecycle

    def for_repair(self, device: Device, claim_uid: str) -> Device:
        """A cordoned or failed device without its fault, for this claim to acquire as it is.

        The fault hides whatever else keeps the device back, so that raises AllocationError here.
        """
        fault = device.masked or device.fault
        objection = self.tenancy.objection_to_programming(
            device.ports, lambda lease: lease.claim_uid == claim_uid or lease.watching
        )
        if not device.ports:
            objection = "it has no port"
        elif self.lifecycle and self.lifecycle.is_at_work_on(device.card):
            objection = "it is being cleaned or recovered"
        elif fault and fault.reason.kind is Kind.BUSY:
            objection = f"it is {fault}"
        if objection:
            raise AllocationError(f"cannot hand {device.id} over for repair, since {objection}")
        return evolve(device, fault=None)

    async def prepare(
        self,
        ports: Collection[str],
        function: str | None,
        tenant: "Tenant",
        *,
        is_own: Callable[[Lease], bool],
        confirm: Callable[[], Awaitable[None]] | None = None,
        refusal: str | None = None,
    ) -> None:
        """Return once the ports have a function that the tenant may use: the one named, if any.

        Nothing is programmed under a lease that is not the tenant's own, on a card that is
        cordoned, or where there is a ``refusal`` to give instead. ``confirm`` asks the kubelet
        afresh, and raises if the ports have changed hands. Raises OperationError.
        """
        from fpgaplugin.node import programming

        async def gate(card: Card, changing: Sequence[Port]) -> None:
            await (confirm() if confirm else self.tenancy.hearing.ask())
            programming.require_changeable(
                card,
                changing,
                snapshot=self.cache.snapshot,
                tenancy=self.tenancy,
                is_own=is_own,
                cordon_doubt=self._cordon_doubt(),
            )

        assert self.programmer
        news = await self.programmer.ensure(function, ports, tenant, confirm=gate, refusal=refusal)
        for notice in programming.notices(tenant, news):
            self.tell(notice)

    async def designs(self, cards: Collection[Card]) -> Mapping[str, "Design"]:
        """What each port of these cards has loaded, by its key."""
        return await self._designs.of(cards, await self.sensors.read(cards))

    async def status(self, *, readings: bool = False) -> "Status":
        from fpgaplugin.node.status import Status

        cards = [*self.cache.snapshot.inventory.values()] if readings else []
        taken = await self.sensors.read(cards)
        designs = await self._designs.of(cards, taken) if cards else {}
        snapshot, config, hearing = self.cache.snapshot, self.config.value, self.tenancy.hearing
        return Status(
            inventory=snapshot.inventory,
            offer=snapshot.offer,
            readings={card: taken[card] for card in snapshot.inventory if card in taken},
            designs=designs,
            upkeep=self.lifecycle.conditions() if self.lifecycle else {},
            given_up=self.lifecycle.given_up() if self.lifecycle else {},
            state=self.cards.state if self.cards else CardState(),
            leases=tuple(
                lease for lease in self.tenancy.enforced() if lease.ports or lease.damaged
            ),
            holders_by_port=self.tenancy.holders_by_port(),
            serving=self.serving,
            answering=hearing.answering,
            pod_resources_problem=hearing.problem,
            state_problems=tuple(
                problem
                for keeper in (self.cards, self._cables, self.tenancy)
                for problem in (keeper.problems if keeper else ())
            ),
            config_problem=self.config.problem,
            unmatched_patterns=tuple(unmatched_patterns(snapshot.inventory, self.cache.policy)),
            devices_by_alias=devices_by_alias(snapshot.offer, self.cache.policy),
            unmatched_aliases=tuple(unmatched_aliases(snapshot.offer, self.cache.policy)),
            claims=self.cache.policy.claims,
            node_name=config.node_name,
            state_dir=str(config.state_dir) if config.state_dir else None,
            links=config.links,
        )

    async def _begin_upkeep(self) -> None:
        config = self.config.value
        unmarked = config.state_dir if self.serving and not self.cleans else None
        if unmarked and (problem := await in_thread(partial(end_tracking, unmarked))):
            log.error("before cleaning is next turned on, remove this file: %s", problem)
        if config.has_upkeep:
            await self.upkeep()

    @cached_property
    def _designs(self) -> "Designs":
        from fpgaplugin.node.designs import Designs

        store = self.programmer.store if self.programmer else None
        return Designs(self.config.value, store, self._patience)

    def _remove_unused_spec(self) -> None:
        """We may never be back. Without the state folder's lock, a successor may be using it."""
        knows_holders = self.serving is Scheduler.HOST or self.tenancy.hearing.answering
        if self.cdi and self.config.value.state_dir and knows_holders:
            cards = self.cache.snapshot.inventory.values()
            ports = [port.key for card in cards for port in card.ports]
            if is_fully_read(self.cache) and not self.tenancy.on_ports(ports):
                self.cdi.remove()

    def _grant(self, devices: Sequence[Device]) -> Grant:
        grant = make_grant(self.cache, devices)
        return evolve(grant, cdi_names=tuple(self.cdi.names_for(grant))) if self.cdi else grant

    def _cordon_doubt(self) -> str | None:
        return self.cards.state.doubt if self.cards else None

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
            before = self.cache.policy
            self.cache.set_policy(config.policy)
            if self.serving and config.policy != before:
                self._typos.tell()  # a rule that picks nothing changes no snapshot
            self._apply_discovery()

    def _apply_discovery(self) -> None:
        serials = tuple(self._cables.serials.items()) if self._cables else ()
        self.cache.set_discovery(evolve(self.config.value.discovery, remembered_serials=serials))
