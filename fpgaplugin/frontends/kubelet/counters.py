"""What this front end counts. No label names a resource, as those come and go without bound."""

from prometheus_client import CollectorRegistry, Counter, Histogram

from fpgaplugin.metrics.counters import LATENCY_BUCKETS, outcomes


class Counters:
    def __init__(self, registry: CollectorRegistry) -> None:
        self.registrations: Counter = outcomes(
            "fpgaplugin_registrations",
            "Attempts to register a resource with the kubelet.",
            registry,
        )
        self.allocations: Counter = outcomes(
            "fpgaplugin_allocations", "Allocate calls from the kubelet.", registry
        )
        self.latency = Histogram(
            "fpgaplugin_event_to_kubelet_seconds",
            "Time from an event to sending the kubelet the list that it changed.",
            buckets=LATENCY_BUCKETS,
            registry=registry,
        )
