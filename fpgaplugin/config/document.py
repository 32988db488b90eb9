"""The config file as a tree of text with line numbers.

YAML's own types are never applied. They would make 0x10ee, an ID that happens to be all digits and
0000:01:00.0 into numbers, and `off` into false. Each setting parses its own text instead.
"""

from collections.abc import Iterator

import yaml

from fpgaplugin.config.given import Value
from fpgaplugin.config.values import ConfigError
from fpgaplugin.text import quoted

#: After aliases have been expanded.
VALUE_LIMIT = 20_000
DEPTH_LIMIT = 8
_NULLS = ("", "~", "null", "Null", "NULL")
# What word processors, chat programs and web pages put in place of quotes and spaces.
_TYPOGRAPHY = str.maketrans("\u2018\u2019\u201c\u201d\u00a0", "''\"\" ", "\ufeff\u200b")


def _decode(content: bytes) -> str:
    try:
        text = content.decode("utf-16" if content[:2] in (b"\xff\xfe", b"\xfe\xff") else "utf-8")
    except UnicodeDecodeError:
        text = content.decode("cp1252", errors="replace")  # an accent in a comment, most likely
    lines = text.translate(_TYPOGRAPHY).rstrip("\0\x1a").splitlines()
    # YAML forbids tabs almost everywhere, and no value of ours can hold one.
    return "\n".join(line.expandtabs(8).rstrip() for line in lines)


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
        where = f"{self._name}, line {event.start_mark.line + 1 if event.start_mark else 1}"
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
            value = Value(where, None if event.value in _NULLS else event.value)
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


def load(content: bytes, name: str) -> Value:
    """Parse a file's content. An empty file is an empty mapping."""
    text = _decode(content)
    try:
        events = yaml.parse(text, Loader=yaml.BaseLoader)
        documents = [value for value in _Builder(name, events).documents() if value.content]
    except yaml.MarkedYAMLError as error:
        line = error.problem_mark.line + 1 if error.problem_mark else 1
        hint = "; a value that starts with * needs quotes" if "alias" in str(error.context) else ""
        raise ConfigError(f"{name}, line {line}: not valid YAML: {error.problem}{hint}") from None
    except yaml.reader.ReaderError as error:
        line = text.count("\n", 0, error.position) + 1
        raise ConfigError(f"{name}, line {line}: has a character that is not text") from None
    except (ValueError, OverflowError) as error:  # an escape that names no character
        raise ConfigError(f"{name}: not valid YAML: {error}") from None
    if len(documents) > 1:
        raise documents[1].error("a second document; the file must hold one")
    return documents[0] if documents else Value(name, {})
