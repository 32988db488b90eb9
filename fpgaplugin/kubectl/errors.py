"""What ends a command."""

from collections.abc import Iterable
from difflib import get_close_matches


class Failure(Exception):
    status = 1


class Mistake(Failure):
    """In the command, or in the kubeconfig."""

    status = 2


def did_you_mean(name: str, known: Iterable[str], cutoff: float = 0.6) -> str:
    """The end of a sentence, or nothing if no name is near."""
    spelt = {each.lower(): each for each in known}
    near = get_close_matches(name[:300].lower(), spelt, n=1, cutoff=cutoff)
    return f"; did you mean {spelt[near[0]]}?" if near else ""
