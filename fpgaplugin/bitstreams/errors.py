"""These messages reach a pod's owner, so each names the thing, the cause and the next step."""

from fpgaplugin.drivers.operations import OperationError


class BitstreamError(OperationError):
    """A file cannot be used."""


class NoSuchBuild(OperationError):
    """The store has nothing that fits both the request and the card."""


class Unknown(NoSuchBuild):
    """Nor has it anything of that name for another card of the same family."""
