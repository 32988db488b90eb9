"""How a workload names what it wants, and how we name what a port has."""

import re

from attrs import frozen

from fpgaplugin.drivers.operations import OperationError
from fpgaplugin.text import as_key, parse_id, quoted

_PINNED = re.compile(r"(?P<function>.*)@\s*sha256\s*:(?P<pin>.*)", re.IGNORECASE | re.DOTALL)
_PIN = re.compile(r"[0-9a-f]{4,64}")
_SHORT = 12


@frozen
class Reference:
    """A function's name or ID, and perhaps the start of one build's hash."""

    key: str
    pin: str | None = None

    @classmethod
    def parse(cls, text: str) -> "Reference":
        if (found := _PINNED.fullmatch(text)) is None:
            return cls(as_key(text))
        key, pin = as_key(found["function"]), found["pin"].strip().lower()
        if not (key and _PIN.fullmatch(pin)):
            raise OperationError(
                f"{quoted(text, 128)} pins no build; write NAME@sha256:HASH, with 4 to 64 hex "
                "digits of the hash that `fpgaplugin bitstream list` shows"
            )
        return cls(key, pin)

    @property
    def function_id(self) -> str | None:
        """If any build with this ID will do."""
        return None if self.pin else parse_id(self.key)

    def allows(self, *hashes: str | None) -> bool:
        """People pin what ``sha256sum`` prints, so a file's hash serves as well as a payload's."""
        return self.pin is None or any(known and known.startswith(self.pin) for known in hashes)

    def __str__(self) -> str:
        return f"{self.key}@sha256:{self.pin}" if self.pin else self.key


@frozen(kw_only=True)
class Design:
    """What a port has loaded."""

    function_id: str
    name: str | None = None
    #: Of the payload. None unless we loaded it.
    sha256: str | None = None

    def __str__(self) -> str:
        name = self.name or self.function_id
        return f"{name}@sha256:{self.sha256[:_SHORT]}" if self.sha256 else name
