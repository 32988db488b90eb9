"""What upkeep counts."""

from prometheus_client import CollectorRegistry, Counter, Histogram

from fpgaplugin.config.cleaning import Level, Step

RUNGS = Step.RESET, Step.REBIND, Step.RESCAN


class Counters:
    def __init__(self, registry: CollectorRegistry | None) -> None:
        self._cleanings = Counter(
            "fpgaplugin_cleanings",
            "Cleanings that ended with the card reset, wiped, or failed.",
            ["result"],
            registry=registry,
        )
        self._seconds = Histogram(
            "fpgaplugin_cleaning_duration_seconds",
            "Time for a cleaning that succeeded.",
            buckets=(0.1, 0.5, 1, 2.5, 5, 10, 20, 30, 60, 120, 300),
            registry=registry,
        )
        self._attempts = Counter(
            "fpgaplugin_recovery_attempts",
            "Steps that were taken to recover a failed card.",
            ["step"],
            registry=registry,
        )
        self._recoveries = Counter(
            "fpgaplugin_recoveries",
            "Recoveries that ended with the card recovered, or given up.",
            ["result"],
            registry=registry,
        )
        for counter, labels in (
            (self._cleanings, (Level.RESET.done, Level.WIPE.done, "failed")),
            (self._attempts, RUNGS),
            (self._recoveries, ("recovered", "given-up")),
        ):
            for label in labels:
                counter.labels(label)

    def cleaned(self, level: Level, seconds: float) -> None:
        self._cleanings.labels(level.done).inc()
        self._seconds.observe(seconds)

    def failed_to_clean(self) -> None:
        self._cleanings.labels("failed").inc()

    def attempted(self, step: Step) -> None:
        self._attempts.labels(step).inc()

    def concluded(self, *, is_well: bool) -> None:
        self._recoveries.labels("recovered" if is_well else "given-up").inc()
