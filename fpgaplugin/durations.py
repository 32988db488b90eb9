"""Durations as people type them."""

import re

# Possessive, and begun only where a number begins, or a long row of digits would take minutes.
NUMBER = r"(?<![0-9])(?:[0-9]++(?:\.[0-9]*+)?+|\.[0-9]++)"
_SECONDS = {"ns": 1e-9, "us": 1e-6, "µs": 1e-6, "ms": 1e-3, "s": 1, "m": 60, "h": 3600}
_DURATION_PART = re.compile(rf"({NUMBER})({'|'.join(_SECONDS)})")
_LONGEST_DURATION = 366 * 24 * 3600


def duration(text: str) -> float:
    """Seconds, from Go's notation or a plain number."""
    compact = text.lower().replace(" ", "")
    if re.fullmatch(NUMBER, compact):
        compact += "s"
    if not compact or _DURATION_PART.sub("", compact):
        raise ValueError("expected a duration such as 500ms, 1s or 1h30m")
    seconds = sum(float(n) * _SECONDS[unit] for n, unit in _DURATION_PART.findall(compact))
    if seconds > _LONGEST_DURATION:
        raise ValueError("expected a year at most")
    return seconds
