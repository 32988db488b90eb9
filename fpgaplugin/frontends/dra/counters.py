"""What this front end counts."""

from prometheus_client import CollectorRegistry, Gauge

from fpgaplugin.metrics.counters import outcomes


class Counters:
    def __init__(self, registry: CollectorRegistry) -> None:
        self.registrations = outcomes(
            "fpgaplugin_registrations", "The kubelet's verdicts on the DRA driver.", registry
        )
        self.prepares = outcomes("fpgaplugin_dra_prepares", "Claims asked to prepare.", registry)
        self.unprepares = outcomes(
            "fpgaplugin_dra_unprepares", "Claims asked to unprepare.", registry
        )
        self.slice_writes = outcomes(
            "fpgaplugin_dra_slice_writes", "ResourceSlices created, updated or deleted.", registry
        )
        self.slices_current = Gauge(
            "fpgaplugin_dra_slices_current",
            "1 if the API server has the node's devices as they are now.",
            registry=registry,
        )
        self.prepared = Gauge(
            "fpgaplugin_dra_prepared_claims", "Claims prepared on this node.", registry=registry
        )
