"""What the API server's client and the scheduler's share. Importing this loads httpx."""

import ipaddress
from contextlib import suppress
from datetime import UTC, datetime
from email.utils import parsedate_to_datetime
from urllib.parse import urlsplit

import httpx2


def may_use_proxy(url: str) -> bool:
    """As in Go programs, HTTPS_PROXY and its kin do not apply to this machine."""
    host = urlsplit(url).hostname or ""
    with suppress(ValueError):
        return not ipaddress.ip_address(host).is_loopback
    return host != "localhost"


def retry_after(response: httpx2.Response) -> float | None:
    """The seconds that Retry-After asks for, in either of its forms."""
    text = response.headers.get("Retry-After", "").strip()
    if text.isascii() and text.isdigit():
        return float(text)
    with suppress(ValueError, TypeError, OverflowError):
        return max(0.0, (parsedate_to_datetime(text) - datetime.now(UTC)).total_seconds())
    return None


def cause_of(error: BaseException) -> str:
    """httpx wraps the telling error in vaguer ones, some of which have no text at all."""
    text = type(error).__name__
    link: BaseException | None = error
    while link:
        text = str(link) or text
        link = link.__cause__
    return text
