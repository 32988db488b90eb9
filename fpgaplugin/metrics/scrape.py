"""Puts one scrape together."""

import asyncio
from collections.abc import Callable, Iterable, Iterator

from attrs import frozen
from prometheus_client import CollectorRegistry, Metric, generate_latest

from fpgaplugin.allocation.holds import Holds
from fpgaplugin.cache import DeviceCache, Sensors
from fpgaplugin.cache.offer import unmatched_patterns
from fpgaplugin.metrics.devices import card_families, device_families, family
from fpgaplugin.metrics.sensors import sensor_families
from fpgaplugin.state.cards import CardState
from fpgaplugin.state.keeper import StateKeeper


@frozen
class _One:
    metric: Metric

    def collect(self) -> Iterable[Metric]:
        return [self.metric]


@frozen(kw_only=True)
class Scraper:
    registry: CollectorRegistry
    cache: DeviceCache
    sensors: Sensors
    holds: Holds
    keeper: StateKeeper | None
    #: Whether the config file, as it is now, is the one in force.
    config_is_current: Callable[[], bool]

    async def scrape(self) -> bytes:
        self.holds.freshen()
        readings = await self.sensors.read(self.cache.snapshot.inventory.values())
        inventory, offer = self.cache.snapshot.inventory, self.cache.snapshot.offer
        parts = []
        for families in (
            self.registry.collect(),
            self._status(),
            device_families(inventory, offer, self.holds.ledger.holders_by_port(inventory)),
            card_families(inventory, self.keeper.state if self.keeper else CardState()),
            sensor_families({card: readings[card] for card in inventory if card in readings}),
        ):
            for metric in families:
                parts.append(generate_latest(_One(metric)))
                await asyncio.sleep(0)  # lets an Allocate through
        return b"".join(parts)

    def _status(self) -> Iterator[Metric]:
        state_trouble = self.holds.store_problem or (self.keeper and self.keeper.problems)
        unmatched = unmatched_patterns(self.cache.snapshot.inventory, self.cache.policy)
        for name, text, value in (
            ("pod_resources_up", "1 if the pod-resources API answers.", self.holds.answering),
            (
                "state_healthy",
                "0 if the state folder cannot be read or written.",
                not state_trouble,
            ),
            (
                "config_last_reload_successful",
                "0 if the config file is bad, and the last good one is in force.",
                self.config_is_current(),
            ),
            (
                "unmatched_patterns",
                "Match and ignore patterns that pick no device.",
                len(unmatched),
            ),
        ):
            if value is not None:
                yield family(f"fpgaplugin_{name}", text, [({}, value)])
