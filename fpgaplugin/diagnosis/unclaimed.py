"""The PCI functions that look like FPGAs, whether or not a driver has made a card of them."""

from functools import partial

from fpgaplugin.cache import Discovery
from fpgaplugin.config import ConfigError
from fpgaplugin.diagnosis.patience import patiently
from fpgaplugin.drivers import candidates
from fpgaplugin.node.status import Status
from fpgaplugin.text import matches

_SEARCH_PATIENCE = 10.0


async def find_candidates(discovery: Discovery) -> list[candidates.Candidate]:
    """Only a tree that no kernel made can hang this."""
    found = await patiently(partial(candidates.search, discovery), _SEARCH_PATIENCE)
    if found is None:
        raise ConfigError("reading the IDs of the PCI functions does not return")
    return found


def idle_patterns(node: Status, found: list[candidates.Candidate]) -> list[str]:
    """The patterns that name neither a device nor a function that has yet to become one."""
    terms = [term for candidate in found for term in candidate.terms]
    return [pattern for pattern in node.unmatched_patterns if not matches(pattern, terms)]
