"""Puts an image on ports of one card. All of it blocks.

- Nothing is decided from the cache: the card is read again once it is locked.
- Every port is held, and every check made, before the first one is changed.
- An image that no card has taken yet goes to one port at a time, so a bad one costs one port.
"""

import logging
import threading
import time
from collections.abc import Callable, Collection, Iterator, Sequence
from contextlib import ExitStack, contextmanager
from pathlib import Path

from attrs import evolve, frozen

from fpgaplugin import drivers
from fpgaplugin.bitstreams.errors import ProgrammingError, Rejected
from fpgaplugin.bitstreams.history import History
from fpgaplugin.bitstreams.image import Image
from fpgaplugin.bitstreams.payloads import Payloads
from fpgaplugin.cache import Inventory
from fpgaplugin.drivers import Discovery
from fpgaplugin.drivers.operations import Engine, OpenEngine, Programming
from fpgaplugin.hardware import Card, Port, Region

log = logging.getLogger(__name__)

UNPROGRAMMABLE = "it has no management engine, or its shell has no partial reconfiguration"


def is_programmable(card: Card) -> bool:
    reloadable = card.region is not None and not card.region.fixed
    return reloadable and drivers.driver_of(card).programming() is not None


def _programming(card: Card) -> Programming:
    if (programming := drivers.driver_of(card).programming()) is None:
        raise ProgrammingError(f"{card.id} cannot be programmed: {UNPROGRAMMABLE}")
    return programming


def through_driver(dev_root: Path) -> OpenEngine:
    return lambda card, region: _programming(card).open(dev_root, card, region)


def slots_of(card: Card, ports: Collection[Port]) -> list[Port]:
    """The ports to program for these. A function under VFIO is programmed through its card's."""
    keys = {port.key for port in ports if not port.place}
    return [port for port in card.ports if port.key in keys] or [p for p in card.ports if p.opaque]


def disturbed_ports(inventory: Inventory, card: Card, ports: Collection[Port]) -> set[str]:
    """The keys of these ports and of the card's virtual functions, which go down with them."""
    children = (other for other in inventory.values() if other.parent == card.id)
    virtual = [port for port in card.ports if port.pci and port.pci.address != card.id]
    return {
        port.key
        for port in (
            *ports,
            *slots_of(card, ports),
            *virtual,
            *(p for c in children for p in c.ports),
        )
    }


def read_port(card: Card, port: Port) -> Port:
    """The port with the function that it has at this moment."""
    programming = drivers.driver_of(card).programming()
    return programming.read_port(card, port) if programming else port


@frozen(kw_only=True)
class LockedCard:
    """A card that no other fpgaplugin process can program, as it is now."""

    card: Card
    region: Region
    ports: tuple[Port, ...]
    engine: Engine


class Loader:
    """``observe`` is told the seconds that each ioctl took, and whether the port got its image."""

    def __init__(
        self,
        discovery: Discovery,
        open_engine: OpenEngine,
        history: History,
        observe: Callable[[float, bool], None] = lambda seconds, succeeded: None,
    ) -> None:
        self._discovery = discovery
        self._open_engine = open_engine
        self._history = history
        self._observe = observe
        self._payloads = Payloads()
        self._trials: dict[str, threading.Lock] = {}

    @contextmanager
    def lock(self, card: Card, ports: Sequence[Port]) -> Iterator[LockedCard]:
        if card.region is None or not is_programmable(card):
            raise ProgrammingError(f"{card.id} cannot be programmed: {UNPROGRAMMABLE}")
        with self._open_engine(card, card.region) as engine:
            self._history.settle()
            interface = _programming(card).read_interface(self._discovery, card.region)
            yield LockedCard(
                card=card,
                region=evolve(card.region, interface_id=interface),
                ports=tuple(
                    self._history.recall(read_port(card, p)) for p in slots_of(card, ports)
                ),
                engine=engine,
            )

    def lacking(self, locked: LockedCard, image: Image, *, shared_id: bool) -> list[Port]:
        """With ``shared_id`` the ID proves nothing, and only our own record of the port counts."""
        sha256 = image.contents.payload_sha256
        return [
            port
            for port in locked.ports
            if port.function_id != image.header.function_id
            or (
                (shared_id or port.opaque) and self._history.loaded_on(port).get("sha256") != sha256
            )
        ]

    def check_fit(self, locked: LockedCard, image: Image) -> None:
        card, interface_id = locked.card, locked.region.interface_id
        if image.header.interface_id != interface_id:
            raise ProgrammingError(
                f"{image.label} is incompatible: it is for interface "
                f"{image.header.interface_id}, and {card.id} has {interface_id}"
            )

    def check(self, locked: LockedCard, image: Image, ports: Sequence[Port]) -> None:
        """Raise unless these ports can take this image. It touches nothing."""
        self.check_fit(locked, image)
        card = locked.card
        if card.fault:
            raise ProgrammingError(f"{card.id} is not programmed while unhealthy ({card.fault})")
        for port in ports:
            if port.index is None:
                raise ProgrammingError(f"{port.name}'s number on its card is not known")
        self._check_history(image)

    def load(
        self, locked: LockedCard, image: Image, ports: Sequence[Port], confirm: Callable[[], None]
    ) -> None:
        """``confirm`` raises if the ports are no longer the caller's to change."""
        self.check(locked, image, ports)
        confirm()  # before the ports are so much as opened, since closing one resets it
        with self._payloads.of(image) as payload, ExitStack() as held:
            functions = {p.group: p for p in locked.card.ports if p.place and p.group}
            # Functions first, since closing a port resets the design behind them.
            for port in (*functions.values(), *ports):
                held.enter_context(locked.engine.hold(port))
            for port in ports:
                with self._turn_for(image):
                    self._check_history(image)
                    confirm()  # again, since each of the waits above can be long
                    self._program(locked, image, port, payload)

    def _check_history(self, image: Image) -> None:
        sha256 = image.contents.payload_sha256
        if objection := self._history.objection_to(sha256):
            raise ProgrammingError(
                f"{image.label} is held back: {objection}; replace the file, or if it is sound, "
                f"run `fpgaplugin bitstream release {sha256}`"
            )

    @contextmanager
    def _turn_for(self, image: Image) -> Iterator[None]:
        sha256 = image.contents.payload_sha256
        with self._trials.setdefault(sha256, threading.Lock()):
            if not self._history.is_accepted(sha256):
                yield
                return
        yield

    def _program(self, locked: LockedCard, image: Image, port: Port, payload: memoryview) -> None:
        with self._history.attempt(image, locked.region, port):
            log.info("programming %s with %s", port.name, image.label)
            started, succeeded = time.monotonic(), False
            try:
                locked.engine.program(port, payload)
                _read_back(locked.card, port, image)
                succeeded = True
            except Rejected as reason:
                # Logged here, as whoever asked may have stopped waiting.
                log.error("%s rejected %s: %s", port.name, image.label, reason)
                self._history.conclude(image, port, str(reason))
                raise ProgrammingError(
                    f"{port.name} rejected {image.label} ({reason}), which is now held back"
                ) from None
            except ProgrammingError:
                self._history.withdraw(port)
                raise
            finally:
                seconds = time.monotonic() - started
                self._observe(seconds, succeeded)
            self._history.conclude(image, port)
            log.info("programmed %s with %s in %.1f s", port.name, image.label, seconds)


def _read_back(card: Card, port: Port, image: Image) -> None:
    try:
        loaded = read_port(card, port).function_id
    except ProgrammingError as error:
        raise Rejected(f"afterwards, {error}") from None
    if not port.opaque and loaded != image.header.function_id:
        raise Rejected(f"afterwards its function was {loaded}, not {image.header.function_id}")
