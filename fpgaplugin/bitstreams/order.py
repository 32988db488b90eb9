"""Decides which build one workload gets on one card, and sees to it. All of it blocks.

The store is never read while the card is locked, so one that hangs holds up only those who need it.
"""

from collections.abc import Callable, Mapping, Sequence
from contextlib import AbstractContextManager, ExitStack, suppress
from functools import partial

from attrs import define, frozen

from fpgaplugin.bitstreams.build import Build
from fpgaplugin.bitstreams.errors import NoSuchBuild
from fpgaplugin.bitstreams.history import NOBODY, Loading
from fpgaplugin.bitstreams.loader import Loader, LockedCard, read_port
from fpgaplugin.bitstreams.permissions import Barred, Permissions, barred_to
from fpgaplugin.bitstreams.reference import Reference
from fpgaplugin.bitstreams.store import Index, Store
from fpgaplugin.cache import Mode
from fpgaplugin.config import Config
from fpgaplugin.drivers import why_unprogrammable
from fpgaplugin.drivers.operations import OperationError
from fpgaplugin.hardware import Card, Port
from fpgaplugin.state.turns import Waiting
from fpgaplugin.tenant import Tenant
from fpgaplugin.text import quoted

#: What each port has, for a workload that has not been told yet.
News = list[tuple[Port, Loading]]


@frozen(kw_only=True)
class Order:
    tenant: Tenant
    #: With None, any function will do that the tenant may have.
    wanted: Reference | None
    card: Card
    ports: Sequence[Port]
    #: Why nothing may be loaded, if that is so. The ports are then only checked.
    refusal: str | None = None
    #: Raises unless these ports may go down now.
    confirm: Callable[[Sequence[Port]], None]
    #: Raises once nobody is waiting for the outcome.
    waiting: Waiting


def _of_known_builds(loadings: Mapping[str, Loading]) -> dict[str, Loading]:
    """After an attempt that failed, a record has only the names of a port's function."""
    return {key: loading for key, loading in loadings.items() if loading.design.sha256}


@define
class Fulfilment:
    _order: Order
    _config: Config
    _store: Store
    _loader: Loader

    def carry_out(self) -> News:
        order = self._order
        barred = barred_to(order.tenant.namespace, self._config.functions)
        if order.card.whole and order.wanted is None and not barred:
            return self._take_as_it_is()
        if obstacle := why_unprogrammable(order.card):
            return self._check_fixed(obstacle, barred)
        with self._lock() as seen:
            pass
        if self._is_restart(seen, barred):
            return []
        if not barred and self._needs_no_build(seen):
            return self._take_as_it_is()
        permissions = Permissions(order.tenant.namespace, barred, self._store.index())
        build = self._choose(seen, permissions)
        return self._provide(build, seen, permissions.index) if build else self._take_as_it_is()

    def _lock(self) -> AbstractContextManager[LockedCard]:
        return self._loader.lock(self._order.card, self._order.ports, self._order.waiting)

    def _is_open_to_its_holder(self) -> bool:
        """Whether its holders load what they like, unseen, and under any ID."""
        return self._order.card.whole or self._config.mode is Mode.REGION_DEVEL

    def _take_as_it_is(self) -> News:
        """A claim can come back to a card, and must not take what this one left for its own."""
        order, history = self._order, self._loader.history
        recorded = [port for port in order.ports if history.has_record(port)]
        if recorded and self._may_load() and self._is_open_to_its_holder():
            with suppress(OperationError), history.turn_at(order.card.id, order.waiting):
                for port in recorded:
                    history.note_start(port, NOBODY)
        return []

    def _check_fixed(self, obstacle: str, barred: frozenset[str]) -> News:
        order = self._order
        ports = [] if order.card.whole else [read_port(order.card, port) for port in order.ports]
        if order.wanted and not (ports and self._has_its_id(ports)):
            asked = quoted(str(order.wanted))
            raise OperationError(f"{asked} cannot be loaded on {order.card.id}: {obstacle}")
        for port in ports if barred else ():
            permissions = Permissions(order.tenant.namespace, barred, self._store.index())
            permissions.check_loaded(port, (), trusting=False)
        return []

    def _has_its_id(self, ports: Sequence[Port]) -> bool:
        asked = self._order.wanted and self._order.wanted.function_id
        return bool(asked) and all(port.function_id == asked for port in ports)

    def _may_load(self) -> bool:
        return not (self._order.refusal or all(port.place for port in self._order.ports))

    def _needs_no_build(self, seen: LockedCard) -> bool:
        return self._order.wanted is None or (self._has_its_id(seen.ports) and not self._may_load())

    def _is_restart(self, seen: LockedCard, barred: frozenset[str]) -> bool:
        """Whether it began on what is loaded, which it keeps whatever the store has by now."""
        wanted, tenant = self._order.wanted, self._order.tenant

        def is_its_own(loading: Loading | None) -> bool:
            if not (wanted and loading and loading.answers_to(wanted)) or barred & loading.keys:
                return False
            return loading.tenant == tenant.uid if loading.tenant else tenant.has_begun

        return not tenant.is_new and all(is_its_own(seen.loadings.get(p.key)) for p in seen.ports)

    def _choose(self, seen: LockedCard, permissions: Permissions) -> Build | None:
        """None if what is loaded will do."""
        wanted = self._order.wanted
        if wanted and not self._needs_no_build(seen):
            try:
                build = permissions.index.find(wanted, seen.platform)
            except NoSuchBuild:
                # The last holder of a whole card could have given any design that ID.
                if seen.card.whole or not self._has_its_id(seen.ports):
                    raise
            else:
                permissions.check_build(build)
                return build
        try:
            self._check_loaded(seen, permissions)
        except Barred:
            if wanted is None and self._may_load() and (other := self._stand_in(seen, permissions)):
                return other
            raise
        return None

    def _check_loaded(self, seen: LockedCard, permissions: Permissions) -> None:
        for port in seen.ports if permissions.barred else ():
            if port.opaque and port.function_id is None:
                permissions.check_unknown(port, seen.platform)
            loading = seen.loadings.get(port.key)
            permissions.check_loaded(
                port, loading.keys if loading else (), trusting=seen.card.whole
            )

    def _stand_in(self, seen: LockedCard, permissions: Permissions) -> Build | None:
        """Any build that the tenant may have, so that it does not stick on what another left."""
        for path, build in sorted(permissions.index.fitting(seen.platform).items()):
            with suppress(OperationError):
                permissions.check_build(build)
                if not self._loader.history.objection_to(permissions.index.verify(path).sha256):
                    return build
        return None

    def _lacking(self, locked: LockedCard, build: Build, index: Index) -> list[Port]:
        order = self._order
        lacking = locked.lacking(build)
        if self._may_load() and self._is_open_to_its_holder():
            # A load can outlast the call that began it, and the retry must not begin it again.
            tenants = {key: each.tenant or each.meant_for for key, each in locked.loadings.items()}
            own = order.tenant.uid
            return [p for p in locked.ports if p in lacking or not own or tenants[p.key] != own]
        if (order.wanted and order.wanted.pin) or index.shares_its_id(build):
            return lacking

        def may_have_it(port: Port) -> bool:
            """Where nothing can be loaded, or a pod ran before we kept records, the ID must do."""
            if port.function_id != build.header.function_id:
                return False
            if self._may_load():
                return order.tenant.has_begun and not self._loader.history.has_record(port)
            return port.key not in _of_known_builds(locked.loadings)

        return [port for port in lacking if not may_have_it(port)]

    def _provide(self, build: Build, seen: LockedCard, index: Index) -> News:
        order, history = self._order, self._loader.history
        with ExitStack() as stack:
            if self._may_load() and self._lacking(seen, build, index):
                stack.enter_context(self._loader.payloads.of(build.image))
            locked = stack.enter_context(self._lock())
            if lacking := self._lacking(locked, build, index):
                if not self._may_load():
                    raise OperationError(
                        order.refusal
                        or f"{quoted(str(order.wanted))} cannot be loaded through "
                        f"{order.ports[0].name}, which is only one function of {order.card.id}; "
                        "use a region"
                    )
                confirm = partial(order.confirm, lacking)
                self._loader.load(locked, build, lacking, confirm, order.tenant.uid)
            order.waiting()  # or a call that has been given up could take its successor's place
            now = [history.recall(read_port(order.card, port)) for port in locked.ports]
            for port in now if self._may_load() else ():
                history.note_start(port, order.tenant.uid, build)
            loadings = _of_known_builds(history.loadings(now))
        return [(port, loadings[port.key]) for port in now if port.key in loadings]
