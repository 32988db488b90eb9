"""An answer can be JSON and still not be the object that was asked for, as from a proxy."""

from collections.abc import Iterator
from contextlib import contextmanager

from fpgaplugin.kube.kinds import Kind
from fpgaplugin.kube.retry import RemoteError
from fpgaplugin.text import printable


@contextmanager
def reading(kind: Kind) -> Iterator[None]:
    """Within this, a field that is missing or of the wrong type is a request that failed."""
    try:
        yield
    except (AttributeError, LookupError, TypeError) as error:
        flaw = printable(repr(error))
        raise RemoteError(f"the API server's {kind.name} makes no sense: {flaw}") from None
