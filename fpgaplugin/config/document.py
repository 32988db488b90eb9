"""The config file as a tree of text with line numbers.

YAML's own types are never applied. They would make 0x10ee, an ID that happens to be all digits and
0000:01:00.0 into numbers, and `off` into false. Each setting parses its own text instead.

Valid YAML is read as it stands. Only other text gets a second reading, with its tabs and its
typographic quotes and spaces made plain.
"""

import re
from collections.abc import Collection, Iterator

import yaml
from bs4.dammit import UnicodeDammit

from fpgaplugin.config.given import Value
from fpgaplugin.config.values import ConfigError
from fpgaplugin.text import quoted

#: After aliases have been expanded.
VALUE_LIMIT = 20_000
DEPTH_LIMIT = 8
_NULLS = ("", "~", "null", "Null", "NULL")
# What word processors, chat programs and web pages put in place of quotes and spaces.
_TYPOGRAPHY = str.maketrans("\u2018\u2019\u201c\u201d\u00a0", "''\"\" ", "\ufeff\u200b")
_PASTED = re.compile(r"^[\u2018\u2019\u201c\u201d]|[\u00a0\u200b\ufeff]")
_INDENT = re.compile(r"([ \t]+)[^ \t#]")
_TAB = "it is indented with a tab, and other lines with spaces; use spaces"


class _Unreadable(Exception):
    """The text is not YAML, or is so only by accident."""

    def __init__(self, line: int, problem: str) -> None:
        self.line, self.problem = line, problem


def _line(mark: object) -> int:
    return mark.line + 1 if isinstance(mark, yaml.Mark) else 1


class _Builder:
    """Works from the parser's events, so that a limit stops it before the rest is even parsed."""

    def __init__(self, name: str, events: Iterator[yaml.Event]) -> None:
        self._name = name
        self._events = events
        self._anchors: dict[str, tuple[Value, int]] = {}
        self._count = 0

    def documents(self) -> Iterator[Value]:
        for event in self._events:
            if isinstance(event, yaml.DocumentStartEvent):
                yield self._value(next(self._events), 0)

    def _value(self, event: yaml.Event, depth: int) -> Value:
        where = f"{self._name}, line {_line(event.start_mark)}"
        if depth > DEPTH_LIMIT:
            raise ConfigError(f"{where}: nested more than {DEPTH_LIMIT} deep")
        before = self._count
        self._count += 1
        if isinstance(event, yaml.AliasEvent):
            if event.anchor not in self._anchors:
                raise ConfigError(f"{where}: a value that starts with * needs quotes")
            value, size = self._anchors[event.anchor]
            self._count += size
        elif isinstance(event, yaml.ScalarEvent):
            is_null = event.value in _NULLS if event.implicit[0] else not event.value
            value = Value(where, None if is_null else event.value)
            # A long value costs more than a short one, and one with commas may be a list.
            self._count += len(event.value) // 64 + event.value.count(",")
        elif isinstance(event, yaml.SequenceStartEvent):
            value = Value(where, list(self._children(depth)))
        else:
            value = Value(where, self._mapping(self._children(depth)))
        if self._count > VALUE_LIMIT:
            raise ConfigError(f"{where}: more than {VALUE_LIMIT} values, with aliases expanded")
        if isinstance(event, yaml.ScalarEvent | yaml.CollectionStartEvent) and event.anchor:
            self._anchors[event.anchor] = value, self._count - before
        return value

    def _children(self, depth: int) -> Iterator[Value]:
        while not isinstance(event := next(self._events), yaml.CollectionEndEvent):
            yield self._value(event, depth + 1)

    @staticmethod
    def _mapping(children: Iterator[Value]) -> dict[str, Value]:
        merged: dict[str, Value] = {}
        own: dict[str, Value] = {}
        for name in children:
            key, value = name.parse(str).lower().replace("_", "-"), next(children)
            if key == "<<":
                for item in value.items():
                    if not isinstance(item.content, dict):
                        raise item.error("only mappings can be merged")
                    merged = item.content | merged
            elif key in own:
                raise name.error(f"{quoted(key)} is given twice")
            else:
                own[key] = Value(name.where, value.content, key)
        return merged | own


def _events(text: str, tabbed: Collection[int]) -> Iterator[yaml.Event]:
    """``tabbed`` has the numbers of the lines whose indents may not be as deep as they looked."""
    try:
        for event in yaml.parse(text, Loader=yaml.BaseLoader):
            if isinstance(event, yaml.ScalarEvent) and not event.style:
                first, last = _line(event.start_mark), _line(event.end_mark)
                if _PASTED.search(event.value):
                    raise _Unreadable(first, "it has a typographic quote or space")
                if swallowed := [n for n in range(first + 1, last + 1) if n in tabbed]:
                    raise _Unreadable(swallowed[0], _TAB)
            yield event
    except yaml.MarkedYAMLError as error:
        line, begun = _line(error.problem_mark), _line(error.context_mark or error.problem_mark)
        is_of_indents = re.search("block|not allowed here", f"{error.context} {error.problem}")
        if is_of_indents and (blamed := [n for n in tabbed if begun <= n <= line]):
            raise _Unreadable(max(blamed), _TAB) from None
        hint = "; a value that starts with * needs quotes" if "alias" in str(error.context) else ""
        raise _Unreadable(line, f"not valid YAML: {error.problem}{hint}") from None
    except yaml.reader.ReaderError as error:
        line = text.count("\n", 0, error.position) + 1
        raise _Unreadable(line, "has a character that is not text") from None
    except (ValueError, OverflowError) as error:  # an escape that names no character
        line = text.count("\n", 0, text.find("\\U")) + 1
        raise _Unreadable(line, f"not valid YAML: {error}") from None


def _documents(text: str, name: str, tabbed: Collection[int] = ()) -> list[Value]:
    return [value for value in _Builder(name, _events(text, tabbed)).documents() if value.content]


def _second_reading(text: str, name: str) -> list[Value]:
    lines = text.translate(_TYPOGRAPHY).rstrip("\0\x1a").splitlines()
    indents = {n: found[1] for n, line in enumerate(lines, 1) if (found := _INDENT.match(line))}
    is_mixed = any(" " in indent[:1] for indent in indents.values())
    tabbed = {n for n, indent in indents.items() if is_mixed and "\t" in indent}
    return _documents("\n".join(line.expandtabs(8).rstrip() for line in lines), name, tabbed)


def load(content: bytes, name: str) -> Value:
    """Parse a file's content. An empty file is an empty mapping."""
    text = UnicodeDammit(content, user_encodings=["utf-8", "cp1252"]).unicode_markup or ""
    try:
        documents = _documents(text, name)
    except _Unreadable as first:
        try:
            documents = _second_reading(text, name)
        except _Unreadable as second:
            # The reading that got further is the one that was meant.
            error = first if first.line > second.line else second
            raise ConfigError(f"{name}, line {error.line}: {error.problem}") from None
    if len(documents) > 1:
        raise documents[1].error("a second document; the file must hold one")
    return documents[0] if documents else Value(name, {})
