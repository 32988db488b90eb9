"""What the daemon counts as it runs."""

import platform

from prometheus_client import (
    CollectorRegistry,
    Counter,
    Gauge,
    Histogram,
    ProcessCollector,
    disable_created_metrics,
)

from fpgaplugin import __version__
from fpgaplugin.cache import Diff, Observer

LATENCY_BUCKETS = (0.0005, 0.001, 0.0025, 0.005, 0.01, 0.025, 0.1, 0.5, 2.5)


def new_registry() -> CollectorRegistry:
    disable_created_metrics()  # type: ignore[no-untyped-call]
    registry = CollectorRegistry()
    ProcessCollector(registry=registry)
    labels = {"version": __version__, "python_version": platform.python_version()}
    build = Gauge("fpgaplugin_build_info", "The running version.", [*labels], registry=registry)
    build.labels(**labels).set(1)
    return registry


def _counter(
    name: str, text: str, label: str, values: tuple[str, ...], registry: CollectorRegistry
) -> Counter:
    """Every series starts at zero, so that its first increase can be seen."""
    counter = Counter(name, text, [label], registry=registry)
    for value in values:
        counter.labels(value)
    return counter


def outcomes(name: str, text: str, registry: CollectorRegistry) -> Counter:
    """A counter whose ``result`` is ``success`` or ``failure``."""
    return _counter(name, text, "result", ("success", "failure"), registry)


class CacheCounters(Observer):
    is_thread_safe = True

    def __init__(self, registry: CollectorRegistry) -> None:
        sources = ("uevent", "dev", "poll", "resync", "overflow")
        kinds = ("added", "updated", "removed")
        events = _counter(
            "fpgaplugin_events", "Prompts to look at the cards.", "source", sources, registry
        )
        self._events = {source: events.labels(source) for source in sources}
        self._diffs = _counter(
            "fpgaplugin_diffs", "Changes to the resources offered.", "kind", kinds, registry
        )
        self._scans = Histogram(
            "fpgaplugin_scan_duration_seconds",
            "Time to read one card in full.",
            buckets=LATENCY_BUCKETS,
            registry=registry,
        )
        self._errors = Counter(
            "fpgaplugin_scan_errors",
            "Reads of a card that failed, hung or gave rubbish.",
            registry=registry,
        )

    def event(self, source: str) -> None:
        self._events[source].inc()

    def scanned(self, seconds: float, failed: bool) -> None:
        self._scans.observe(seconds)
        self._errors.inc(failed)

    def diffed(self, diff: Diff) -> None:
        for kind, _ in diff.changes():
            self._diffs.labels(kind).inc()
