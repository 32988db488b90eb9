"""One cleaning of one card: reset, blank, wipe, check. All of it blocks."""

from collections.abc import Callable, Collection
from contextlib import AbstractContextManager, nullcontext

from attrs import define, frozen

from fpgaplugin.bitstreams.build import Build
from fpgaplugin.bitstreams.loader import Loader, programming_of
from fpgaplugin.bitstreams.reference import Reference
from fpgaplugin.bitstreams.store import Store
from fpgaplugin.cache import Mode
from fpgaplugin.config import Api, Config
from fpgaplugin.config.cleaning import CleaningRule, Level, Step
from fpgaplugin.drivers.operations import OperationError
from fpgaplugin.hardware import Card, Port
from fpgaplugin.node.upkeep.tools import Tools, rule_for
from fpgaplugin.state.turns import Waiting


class Unable(OperationError):
    """This card cannot be cleaned at this level, so it was not touched."""


@frozen(kw_only=True)
class Plan:
    level: Level
    rule: CleaningRule
    #: The keys of the ports that it cleans.
    keys: frozenset[str]
    #: The function to leave on them.
    blank: str | None
    #: Whether it can disturb all that is on the card, and not these ports alone.
    is_wide: bool


def plan_for(card: Card, keys: Collection[str], level: Level, config: Config) -> Plan:
    rule = rule_for(card, config)
    # There a port's function is its resource's name, and no tenant can have changed it.
    is_fixed = config.mode is Mode.AF and config.api is Api.DEVICE_PLUGIN and not card.whole
    blank = None if is_fixed else rule.blank
    # A card's ports share its memory, and nothing says what a site's command leaves alone.
    commanded = any(map(rule.command, (Step.RESET, Step.BLANK)))
    behind_a_slot = blank is not None and any(port.place for port in card.ports)
    # A slot that shows no function takes the card's functions down with it, clean or not.
    has_the_slot = any(port.opaque and port.key in keys for port in card.ports)
    is_wide = card.whole or level is Level.WIPE or commanded or behind_a_slot or has_the_slot
    keys = frozenset(port.key for port in card.ports if is_wide or port.key in keys)
    return Plan(level=level, rule=rule, keys=keys, blank=blank, is_wide=is_wide)


@define(kw_only=True)
class Routine:
    plan: Plan
    #: As it was last seen to be well. A reset can give it other nodes.
    card: Card
    tools: Tools
    #: None where programming is off.
    programming: tuple[Store, Loader] | None
    #: Raises unless the ports may go down now.
    confirm: Callable[[], None]
    #: Returns the card once it is well, and raises if it does not get well.
    until_well: Callable[[], Card]
    waiting: Waiting
    #: Held over a reset that can renumber the card, so that two cards do not swap numbers.
    renumbering: AbstractContextManager[object]

    @property
    def _ports(self) -> list[Port]:
        return [port for port in self.card.ports if port.key in self.plan.keys]

    def carry_out(self) -> str:
        """Return what was done, as a phrase. Raises OperationError."""
        blank = self._find_blank()
        with self.tools.locked(self.card, self.waiting) as self.tools:
            self._require_able()
            done = [self._reset(), self._blank(blank)]
            if self.plan.level is Level.WIPE:
                done.append(self._wipe())
            if self.tools.run(Step.CHECK, self.card, self._ports):
                done.append("checked by the site's command")
        return "; ".join(filter(None, done))

    def _find_blank(self) -> Build | None:
        if self.plan.blank is None:
            return None
        try:
            if self.programming is None:
                raise OperationError("it needs a store, and bitstream-dir is not set")
            discovery = self.tools.host.discovery
            platform = programming_of(self.card).read_platform(discovery, self.card)
            return self.programming[0].index().find(Reference.parse(self.plan.blank), platform)
        except OperationError as error:
            raise Unable(f"its blank image cannot be loaded: {error}") from None

    def _require_able(self) -> None:
        upkeep, command = self.tools.upkeep(self.card), self.plan.rule.command
        if not command(Step.RESET) and (why := upkeep.why_no_reset(self._ports)):
            raise Unable(f"it cannot be reset: {why}")
        wiping = self.plan.level is Level.WIPE and not command(Step.WIPE)
        if wiping and (why := upkeep.why_no_wipe()):
            raise Unable(f"it cannot be wiped: {why}")
        if wiping and upkeep.wipes_through_blank and not (self.plan.blank or command(Step.BLANK)):
            raise Unable(
                "it cannot be wiped: its memory can be reached only through a design; name a "
                "blank image that connects all of it in a `cleaning` rule"
            )

    def _require_free(self) -> None:
        self.confirm()  # first, since on some cards to ask who has a port open resets it
        self.tools.upkeep(self.card).require_unused(self._ports)

    def _reset(self) -> str:
        upkeep = self.tools.upkeep(self.card)
        with self.renumbering if upkeep.renumbers else nullcontext():
            self._require_free()
            self.tools.history.settle(self.card.id)  # a reset wipes out what tells of a bad image
            if not (by_command := self.tools.run(Step.RESET, self.card, self._ports)):
                upkeep.reset(self._ports)
            self.card = self.until_well()
        return "reset by the site's command" if by_command else "reset"

    def _blank(self, build: Build | None) -> str | None:
        if self.plan.rule.command(Step.BLANK):
            self._require_free()
            self.tools.run(Step.BLANK, self.card, self._ports)
            done = "blanked by the site's command"
        elif build and self.programming:
            loader = self.programming[1]
            with loader.open(self.tools.host, self.card, self._ports, self.waiting) as locked:
                # Even if it seems to be there, since the last tenant may have forged its ID.
                loader.load(locked, build, locked.ports, self.confirm)
            done = f"loaded {build.design}"
        else:
            return None
        self.card = self.until_well()
        return done

    def _wipe(self) -> str:
        self._require_free()
        if self.tools.run(Step.WIPE, self.card, self._ports):
            done = "wiped by the site's command"
        else:
            done = f"zeroed {self.tools.upkeep(self.card).wipe()}"
        self.card = self.until_well()
        return done
