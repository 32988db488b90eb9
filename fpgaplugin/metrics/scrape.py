"""Puts one scrape together."""

import asyncio
from collections.abc import Iterable, Iterator
from itertools import chain

from attrs import frozen
from prometheus_client import CollectorRegistry, Metric, generate_latest

from fpgaplugin.metrics.devices import card_families, device_families, family
from fpgaplugin.metrics.sensors import sensor_families
from fpgaplugin.node.service import NodeService
from fpgaplugin.node.status import Status


@frozen
class _One:
    metric: Metric

    def collect(self) -> Iterable[Metric]:
        return [self.metric]


def _status_families(node: Status) -> Iterator[Metric]:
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
            yield family(f"fpgaplugin_{name}", text, [({}, value)])


async def scrape(registry: CollectorRegistry, service: NodeService | None) -> bytes:
    """A daemon that is standing by has no node to describe."""
    groups: list[Iterable[Metric]] = [registry.collect()]
    if service:
        service.tenancy.hearing.freshen()
        node = await service.status(readings=True)
        groups += [
            _status_families(node),
            device_families(node.inventory, node.offer, node.holders_by_port),
            card_families(node.inventory, node.state),
            sensor_families(node.readings),
        ]
    parts = []
    for metric in chain.from_iterable(groups):
        parts.append(generate_latest(_One(metric)))
        await asyncio.sleep(0)  # lets an Allocate through
    return b"".join(parts)
