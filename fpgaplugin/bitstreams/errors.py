"""These messages reach a pod's owner, so each names the thing, the cause and the next step."""


class ProgrammingError(Exception):
    """A port is not known to have the function that was asked for."""


class BitstreamError(ProgrammingError):
    """A file cannot be used."""


class Rejected(ProgrammingError):
    """The card was given an image and did not take it. The message is the card's reason."""
