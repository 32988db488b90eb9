"""Puts one scrape together."""

import asyncio
import time
from collections.abc import Iterable, Iterator
from itertools import chain

from prometheus_client import CollectorRegistry

from fpgaplugin.metrics.devices import (
    activity_families,
    card_families,
    design_family,
    device_families,
    lifecycle_families,
)
from fpgaplugin.metrics.exposition import Family, collected, family, forget_old_labels, labels
from fpgaplugin.metrics.sensors import sensor_families
from fpgaplugin.metrics.usage import Ledger
from fpgaplugin.node.service import NodeService
from fpgaplugin.node.status import Status

# In seconds. After this long a scrape lets an Allocate through.
_STRETCH = 0.001
# How often the event loop has to go round for gRPC to take in a call and answer it.
_TURNS_OF_A_CALL = 6


def _status_families(node: Status) -> Iterator[Family]:
    for name, text, value in (
        ("pod_resources_up", "1 if the pod-resources API answers.", node.answering),
        (
            "state_healthy",
            "0 if the state folder cannot be read or written.",
            not node.state_problems,
        ),
        (
            "config_last_reload_successful",
            "0 if the config file is bad, and the last good one is in force.",
            node.config_problem is None,
        ),
        (
            "unmatched_patterns",
            "Match and ignore patterns that pick no device.",
            len(node.unmatched_patterns),
        ),
    ):
        if value is not None:
            yield family(f"fpgaplugin_{name}", text, [(labels(), value)])
    yield family(
        "fpgaplugin_alias_devices",
        "Devices that have this alias's name, whatever their health.",
        [(labels(alias=name), count) for name, count in node.devices_by_alias.items()],
    )


async def scrape(registry: CollectorRegistry, ledger: Ledger, service: NodeService | None) -> bytes:
    """A daemon that is standing by has no node to describe."""
    groups: list[Iterable[Family]] = [map(collected, registry.collect())]
    if service:
        service.tenancy.hearing.freshen()
        node = await service.status(readings=True)
        groups += [
            ledger.collect(),
            _status_families(node),
            device_families(node.inventory, node.offer, node.holders_by_port),
            [design_family(node)],
            lifecycle_families(node) if service.lifecycle else (),
            card_families(node.inventory, node.state),
            sensor_families(node.readings),
            activity_families(node),
        ]
    parts, since = [], time.monotonic()
    for part in chain.from_iterable(groups):
        parts.append(part.encode())
        if time.monotonic() > since + _STRETCH:
            for _ in range(_TURNS_OF_A_CALL):
                await asyncio.sleep(0)
            since = time.monotonic()
    body = b"".join(parts)
    forget_old_labels(body.count(b"\n"))
    return body
