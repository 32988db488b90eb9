"""A setting as it was given: still text, and knowing where it came from."""

import re
from collections.abc import Callable, Collection
from typing import TypeVar

from attrs import frozen

from fpgaplugin.config.values import ConfigError, suggestion
from fpgaplugin.text import quoted

T = TypeVar("T")

# Up to a comma, unless that is in a glob's brackets, as in dfl-port.[0,1].
_ITEM = re.compile(r"(?:\[[^\[\]]*\]|[^,])+")


@frozen
class Value:
    """Part of the file, or a flag's or a variable's text."""

    #: Says where it is, in messages.
    where: str
    content: "str | list[Value] | dict[str, Value] | None"
    key: str = ""

    def error(self, problem: str) -> ConfigError:
        return ConfigError(": ".join(filter(None, (self.where, self.key, problem))))

    def parse(self, parser: Callable[[str], T]) -> T:
        if not isinstance(self.content, str):
            raise self.error("expected a single value")
        try:
            return parser(self.content.strip())
        except ValueError as error:
            raise self.error(f"{quoted(self.content)} is not valid: {error}") from None

    @property
    def keys(self) -> Collection[str]:
        """Of a mapping, with or without a value."""
        return self.content if isinstance(self.content, dict) else ()

    def items(self) -> "list[Value]":
        """A single value stands for a list of one."""
        items = self.content if isinstance(self.content, list) else [self]
        return [Value(item.where, item.content, self.key) for item in items if item.content]

    def parse_each(self, parser: Callable[[str], T]) -> tuple[T, ...]:
        """Parse a list, whose items may also be separated by commas."""
        return tuple(
            Value(item.where, part, self.key).parse(parser)
            for item in self.items()
            for part in item.parse(_ITEM.findall)
            if part.strip()
        )

    def fields(self, known: Collection[str], required: Collection[str] = ()) -> "dict[str, Value]":
        """The keys that have a value."""
        if not isinstance(self.content, dict):
            raise self.error("expected lines of the form key: value")
        for key, value in self.content.items():
            if key not in known:
                raise ConfigError(
                    f"{value.where}: unknown key {quoted(key)}{suggestion(key, known)}"
                )
        given = {key: value for key, value in self.content.items() if value.content is not None}
        if absent := [key for key in required if key not in given]:
            raise self.error(f"{absent[0]} is required")
        return given
