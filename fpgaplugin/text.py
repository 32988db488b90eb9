"""Keeps text from hardware, pods and config from acting as anything but text."""

import re
from collections.abc import Iterable
from fnmatch import fnmatchcase

_ID = re.compile(r"[0-9a-f]{32}")
# A UUID as OPAE's tools print it, whole or cut short by a wildcard.
_HYPHENATED_ID = re.compile(r"[0-9a-f]{8}-[0-9a-f*?-]+|\*[0-9a-f*?-]*-[0-9a-f]{12}")


def printable(text: str) -> str:
    """Spell out line breaks, terminal escapes and other unprintable characters."""
    if text.isprintable():
        return text
    return "".join(c if c.isprintable() else ascii(c)[1:-1] for c in text)


def quoted(text: str, limit: int = 64) -> str:
    """Quote a value in a message, cut to a length that a person will read."""
    return repr(text if len(text) <= limit else text[:limit] + "...")


def parse_id(text: str) -> str | None:
    """Return a function or interface ID as 32 lower-case hex digits, or None if it is not one."""
    digits = text.strip().replace("-", "").lower()
    return digits if _ID.fullmatch(digits) else None


def as_key(text: str) -> str:
    """One spelling for a name or an ID, whatever its letter case and hyphens."""
    return parse_id(text) or text.strip().lower()


def globs_of(pattern: str) -> tuple[str, ...]:
    """A pattern in lower case and, if it is an ID with hyphens, without those too."""
    glob = pattern.strip().lower()
    return (glob, glob.replace("-", "")) if _HYPHENATED_ID.fullmatch(glob) else (glob,)


def matches(pattern: str, terms: Iterable[str | None]) -> bool:
    """Match a glob, in any letter case and with or without an ID's hyphens."""
    globs = globs_of(pattern)
    return any(fnmatchcase(term.lower(), glob) for term in terms if term for glob in globs)


def spellings(names: Iterable[str | None]) -> list[str]:
    """Each name, and for a PCI address its form without the domain too."""
    return [spelt for name in names if name for spelt in (name, name.partition(":")[2]) if spelt]
