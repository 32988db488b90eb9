"""Parsers for single values. Each takes text, and raises ValueError with what it expected."""

import math
import re
from collections.abc import Callable, Iterable
from enum import StrEnum
from pathlib import Path
from typing import TypeVar
from urllib.parse import urlsplit

from fpgaplugin.cache.naming import objection_to
from fpgaplugin.durations import duration as duration
from fpgaplugin.text import parse_id

E = TypeVar("E", bound=StrEnum)

_PCI_ADDRESS = re.compile(r"(?:([0-9a-f]{4,8}):)?([0-9a-f]{2}:[0-9a-f]{2}\.[0-7])")
_YES, _NO = ("true", "yes", "on", "1", "t", "y"), ("false", "no", "off", "0", "f", "n")


class ConfigError(Exception):
    """One line that says where the mistake is and what would be right."""


def suggestion(word: str, known: Iterable[str]) -> str:
    import difflib

    close = difflib.get_close_matches(word[:64].lower(), list(known), n=1)
    return f"; did you mean {close[0]}?" if close else ""


def choice(kind: type[E]) -> Callable[[str], E]:
    def parse(text: str) -> E:
        try:
            return kind(text.lower().replace("_", "-"))
        except ValueError:
            raise ValueError(f"choose from {', '.join(kind)}") from None

    return parse


def boolean(text: str) -> bool:
    if text.lower() not in _YES + _NO:
        raise ValueError("expected true or false")
    return text.lower() in _YES


def interval(text: str) -> float:
    if (seconds := duration(text)) < 0.001:
        raise ValueError("expected at least 1ms")
    return seconds


def celsius(text: str) -> float:
    try:
        degrees = float(text.upper().removesuffix("C").rstrip(" °"))
    except ValueError:
        degrees = math.nan
    if not 0 < degrees <= 200:
        raise ValueError("expected degrees Celsius, above 0 and up to 200")
    return degrees


def words(text: str) -> str:
    if not text or not text.isprintable():
        raise ValueError("expected printable text")
    return text


def path(text: str) -> Path:
    return Path(words(text)).absolute()


def is_off(text: str) -> bool:
    return text.lower() in ("off", "false", "no", "none")


def listen_address(text: str) -> tuple[str, int] | None:
    if is_off(text):
        return None
    host, _, port = text.rpartition(":")
    host = host.removeprefix("[").removesuffix("]")
    labels_fit = all(0 < len(label) < 64 for label in host.split(".")) or not host
    well_formed = re.fullmatch("[0-9]{1,5}", port) and re.fullmatch(r"[\w.:%-]*", host, re.ASCII)
    if not (well_formed and labels_fit) or int(port) > 65535:
        raise ValueError("expected HOST:PORT, :PORT or off")
    return host, int(port)


def url(text: str) -> str:
    parts = urlsplit(words(text))
    if parts.scheme not in ("http", "https") or not parts.hostname or parts.port == 0:
        raise ValueError("expected an http:// or https:// URL")
    return text


def pci_id(text: str) -> int:
    """Always hex, as lspci prints it, even where every digit is decimal."""
    if not re.fullmatch("(0x)?[0-9a-f]{1,4}", text.lower()):
        raise ValueError("expected up to four hex digits, such as 0x10ee")
    return int(text, 16)


def pci_address(text: str) -> str:
    found = _PCI_ADDRESS.fullmatch(text.lower())
    if not found:
        raise ValueError("expected a PCI address such as 0000:3b:00.0")
    return f"{found[1] or '0000'}:{found[2]}"


def address_or_serial(text: str) -> str:
    """A serial is told from a mistyped address by being eight or more letters and digits."""
    return text.upper() if re.fullmatch("[0-9A-Za-z]{8,}", text) else pci_address(text)


def id_pattern(text: str) -> str:
    """A function or interface ID, or a glob over one."""
    if not re.search(r"[*?\[]", text) and parse_id(text) is None:
        raise ValueError("expected 32 hex digits, with or without hyphens, or a glob")
    return parse_id(text) or text


def namespace(text: str) -> str:
    if not re.fullmatch("[a-z0-9]([-a-z0-9]{0,61}[a-z0-9])?", text):
        raise ValueError("expected the whole name of a namespace, in lower case")
    return text


def resource_name(text: str) -> str:
    if objection := objection_to(text):
        raise ValueError(objection)
    return text
