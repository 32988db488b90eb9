"""Which of the free devices to give a workload that asks for several."""

from collections.abc import Sequence

from fpgaplugin.cache import Device
from fpgaplugin.node.placement.link_choice import LinkChoice
from fpgaplugin.node.placement.pci_choice import PciChoice, bits
from fpgaplugin.node.placement.topology import Links, linked_cards, route


def closest(
    available: Sequence[Device],
    required: Sequence[Device],
    size: int,
    links: Links = (),
) -> list[Device]:
    """The required devices, then those that make the closest set of ``size``, or all there are.

    The choice does not depend on the order of any argument. link_choice and pci_choice say what
    closest means.
    """
    fixed = {device.id: device for device in required}
    others = {device.id: device for device in available if device.id not in fixed}
    # By length first, which puts port 10 after port 9.
    devices = sorted((others | fixed).values(), key=lambda d: (d.card, len(d.id), d.id))
    if size <= len(fixed):
        return [*fixed.values()]
    if size < len(devices):
        by_bit = {1 << index: device for index, device in enumerate(reversed(devices))}
        chosen = _choose(by_bit, sum(b for b, d in by_bit.items() if d.id in fixed), size, links)
        devices = [by_bit[bit] for bit in sorted(bits(chosen), reverse=True)]
    return [*fixed.values(), *(device for device in devices if device.id not in fixed)]


def _choose(by_bit: dict[int, Device], required: int, size: int, links: Links) -> int:
    routes = {bit: route(device) for bit, device in by_bit.items()}
    pci = PciChoice([*reversed(routes.values())], size)
    if not (linked := linked_cards(links, by_bit.values())):
        return pci.best(required)
    cards: dict[str, int] = {}
    for bit, way in routes.items():
        cards[way[-1].id] = cards.get(way[-1].id, 0) | bit
    reach = dict(cards)
    for one, other in linked:
        reach[one] |= cards[other]
        reach[other] |= cards[one]
    neighbours = {bit: reach[way[-1].id] for bit, way in routes.items()}
    return LinkChoice(neighbours, required, size).best(pci)
