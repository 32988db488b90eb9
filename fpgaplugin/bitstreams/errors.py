"""These messages reach a pod's owner, so each names the thing, the cause and the next step."""

from fpgaplugin.drivers.operations import ProgrammingError, Rejected

__all__ = ["BitstreamError", "ProgrammingError", "Rejected"]


class BitstreamError(ProgrammingError):
    """A file cannot be used."""
