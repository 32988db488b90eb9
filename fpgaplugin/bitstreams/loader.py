"""Puts an image on ports of one card. All of it blocks.

- Nothing is decided from the cache: the card is read again once it is locked.
- Every port is held, and every check made, before the first one is changed.
"""

import logging
import time
from collections.abc import Callable, Collection, Iterator, Mapping, Sequence
from contextlib import ExitStack, contextmanager, suppress

from attrs import evolve, frozen

from fpgaplugin import drivers
from fpgaplugin.bitstreams.build import Build
from fpgaplugin.bitstreams.history import History, Loading, held_back
from fpgaplugin.bitstreams.payloads import Payloads
from fpgaplugin.drivers.images import Platform
from fpgaplugin.drivers.linux.host import Host
from fpgaplugin.drivers.operations import Engine, OperationError, Programming, Rejected
from fpgaplugin.drivers.workshop import Workshop, slots_of
from fpgaplugin.hardware import Card, Port
from fpgaplugin.state.records import StateError
from fpgaplugin.state.turns import Waiting, forever

log = logging.getLogger(__name__)


def programming_of(card: Card) -> Programming:
    programming, obstacle = drivers.driver_of(card).programming(), drivers.why_unprogrammable(card)
    if programming is None or obstacle:
        raise OperationError(f"{card.id} cannot be programmed: {obstacle}")
    return programming


def read_port(card: Card, port: Port) -> Port:
    """The port with the function that it has at this moment."""
    programming = drivers.driver_of(card).programming()
    return programming.read_port(card, port) if programming else port


@frozen(kw_only=True)
class LockedCard:
    """A card that no other fpgaplugin process can change, as it is now."""

    card: Card
    platform: Platform
    ports: tuple[Port, ...]
    #: By port key, where it is known.
    loadings: Mapping[str, Loading]
    engine: Engine
    waiting: Waiting

    def lacking(self, build: Build) -> list[Port]:
        """The ports that are not known to have this very build."""
        known = self.loadings
        return [p for p in self.ports if p.key not in known or not known[p.key].is_of(build)]


class Loader:
    """``observe`` is told the seconds that each load took, and whether the port got its image."""

    def __init__(
        self,
        host: Host,
        workshop: Workshop,
        history: History,
        observe: Callable[[float, bool], None] = lambda seconds, succeeded: None,
    ) -> None:
        self._host, self._workshop, self._observe = host, workshop, observe
        self.history, self.payloads = history, Payloads()

    @contextmanager
    def lock(
        self, card: Card, ports: Collection[Port], waiting: Waiting = forever
    ) -> Iterator[LockedCard]:
        with ExitStack() as stack:
            host = self._host
            # Looking needs no record. Nobody can program meanwhile, since a trial needs a lock too.
            with suppress(StateError):
                lock = stack.enter_context(self.history.turns.at(card.id, waiting))
                host = evolve(host, locks=(lock,))
            yield stack.enter_context(self.open(host, card, ports, waiting))

    @contextmanager
    def open(
        self, host: Host, card: Card, ports: Collection[Port], waiting: Waiting = forever
    ) -> Iterator[LockedCard]:
        """For a caller that has the card's lock."""
        programming = programming_of(card)
        with self._workshop.engine(host, card) as engine:
            with suppress(OperationError):  # an attempt will report it
                self.history.settle(card.id)
            platform = programming.read_platform(host.discovery, card)
            now = [self.history.recall(read_port(card, port)) for port in slots_of(card, ports)]
            yield LockedCard(
                card=card,
                platform=platform,
                ports=tuple(now),
                loadings=self.history.loadings(now),
                engine=engine,
                waiting=waiting,
            )

    def check_fit(self, locked: LockedCard, build: Build) -> None:
        if not locked.platform.takes(build.header.platform):
            raise OperationError(
                f"{build.label} is incompatible: it is for {build.header.platform}, "
                f"and {locked.card.id} takes those for {locked.platform}"
            )

    def check(self, locked: LockedCard, build: Build, ports: Sequence[Port]) -> None:
        """Raise unless these ports can take this image. It touches nothing."""
        self.check_fit(locked, build)
        card = locked.card
        if card.fault:
            raise OperationError(f"{card.id} is not programmed while unhealthy ({card.fault})")
        for port in ports:
            if port.index is None:
                raise OperationError(f"{port.name}'s number on its card is not known")
        if objection := self.history.objection_to(build.sha256):
            raise held_back(build, objection)

    def load(
        self,
        locked: LockedCard,
        build: Build,
        ports: Sequence[Port],
        confirm: Callable[[], None],
        meant_for: str = "",
    ) -> None:
        """``confirm`` raises if the ports are no longer the caller's to change."""
        self.check(locked, build, ports)
        confirm()  # before the ports are so much as opened, since closing one resets it
        with self.payloads.of(build.image) as payload, ExitStack() as held:
            functions = {p.group: p for p in locked.card.ports if p.place and p.group}
            # Functions first, since closing a port resets the design behind them.
            for port in (*functions.values(), *ports):
                held.enter_context(locked.engine.hold(port))
            for port in ports:
                with self.history.trial(build, locked.waiting):
                    confirm()  # again, since each of the waits above can be long
                    # Or the new record could replace all that tells of a rejection.
                    self.history.settle(locked.card.id)
                    self.history.begin(build, locked.card, port, meant_for)
                    self._program(locked, build, port, payload)

    def _program(self, locked: LockedCard, build: Build, port: Port, payload: memoryview) -> None:
        log.info("programming %s with %s", port.name, build.label)
        started, succeeded = time.monotonic(), False
        try:
            locked.engine.program(port, payload)
            _read_back(locked.card, port, build)
            succeeded = True
        except Rejected as reason:
            # Logged here, as whoever asked may have stopped waiting.
            log.error("%s rejected %s: %s", port.name, build.label, reason)
            self.history.reject(port.key, build.sha256, str(reason))
            raise OperationError(
                f"{port.name} rejected {build.label} ({reason}), which is now held back"
            ) from None
        except OperationError:
            self.history.abandon(port.key)
            raise
        finally:
            seconds = time.monotonic() - started
            self._observe(seconds, succeeded)
        clocks, problem = build.header.clocks, _set_clocks(locked, port, build)
        self.history.accept(
            port.key, build.sha256, clocks=str(clocks) if clocks else None, clock_problem=problem
        )
        log.info("programmed %s with %s in %.1f s", port.name, build.design, seconds)


def _set_clocks(locked: LockedCard, port: Port, build: Build) -> str | None:
    """Return why they could not be set. Many functions work all the same."""
    try:
        if build.header.clocks:
            locked.engine.set_clocks(port, build.header.clocks)
    except OperationError as error:
        log.warning("cannot set the clocks of %s to %s: %s", port.name, build.header.clocks, error)
        return str(error)
    return None


def _read_back(card: Card, port: Port, build: Build) -> None:
    try:
        loaded = read_port(card, port).function_id
    except OperationError as error:
        raise Rejected(f"afterwards, {error}") from None
    if not port.opaque and loaded != build.header.function_id:
        raise Rejected(f"afterwards its function was {loaded}, not {build.header.function_id}")
