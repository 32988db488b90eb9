"""Which of the free devices to give a workload that asks for several."""

from collections.abc import Collection, Sequence

from fpgaplugin.cache import Device


def closest(
    available: Sequence[Device],
    required: Sequence[Device],
    size: int,
    links: Collection[tuple[str, str]] = (),
) -> list[Device]:
    """The required devices, then others in the order of their cards on the bus."""
    others = sorted((d for d in available if d not in required), key=lambda d: (d.card, d.id))
    return [*required, *others[: max(0, size - len(required))]]
