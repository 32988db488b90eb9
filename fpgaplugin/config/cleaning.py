"""How cards are cleaned between tenants, and the ``cleaning`` rules of the config file."""

import shlex
from enum import StrEnum

from attrs import frozen

from fpgaplugin.config import values
from fpgaplugin.config.given import Value


class Level(StrEnum):
    NONE = "none"
    RESET = "reset"
    WIPE = "wipe"

    @property
    def done(self) -> str:
        """What a card is, once it has been cleaned at this level."""
        return {Level.NONE: "untouched", Level.RESET: "reset", Level.WIPE: "wiped"}[self]

    def covers(self, other: "Level") -> bool:
        return [*Level].index(self) >= [*Level].index(other)


class Between(StrEnum):
    PODS = "pods"
    NAMESPACES = "namespaces"


class Step(StrEnum):
    """Of a cleaning or a recovery. A site can supply a command for each."""

    RESET = "reset"
    BLANK = "blank"
    WIPE = "wipe"
    CHECK = "check"
    REBIND = "rebind"
    RESCAN = "rescan"


@frozen(kw_only=True)
class CleaningRule:
    #: Globs. With none it is for every card.
    cards: tuple[str, ...] = ()
    #: A function in the store.
    blank: str | None = None
    commands: tuple[tuple[Step, tuple[str, ...]], ...] = ()
    #: In seconds, for each command.
    timeout: float = 120.0

    def command(self, step: Step) -> tuple[str, ...] | None:
        return dict(self.commands).get(step)


def _word(text: str) -> str:
    if "\0" in text:
        raise ValueError("it has a NUL character")
    return text


def _line(text: str) -> list[str]:
    words = shlex.split(_word(text))
    is_for_a_shell = any(word.startswith("-") and word.endswith("c") for word in words[1:2])
    if not is_for_a_shell and any(sign in text for sign in "$`|;&<>"):
        raise ValueError("no shell runs it, so write [sh, -c, '...'] for variables or pipes")
    return words


def _command(given: Value) -> tuple[str, ...]:
    if isinstance(given.content, list):
        words = [item.parse(_word) if item.content else "" for item in given.content]
    else:
        words = given.parse(_line)
    if not (words and words[0]):
        raise given.error("a command needs a program")
    return tuple(words)


def rules(given: Value) -> tuple[CleaningRule, ...]:
    found = []
    for item in given.items():
        fields = item.fields(["cards", "blank", "commands", "timeout"])
        cards = fields["cards"].parse_each(values.words) if "cards" in fields else ()
        if not cards and "cards" in item.keys:
            raise item.error("cards is empty; name some, or leave the key out to mean every card")
        commands = fields["commands"].fields([*Step]) if "commands" in fields else {}
        if "blank" in fields and Step.BLANK in commands:
            raise item.error("name a blank image or a command for that step, and not both")
        limit = {"timeout": fields["timeout"].parse(values.interval)} if "timeout" in fields else {}
        rule = CleaningRule(
            cards=cards,
            blank=fields["blank"].parse(values.words) if "blank" in fields else None,
            commands=tuple((step, _command(commands[step])) for step in Step if step in commands),
            **limit,
        )
        found.append(rule)
    return tuple(found)
