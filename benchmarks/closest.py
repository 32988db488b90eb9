"""Times the choice of the closest devices: ``python -m benchmarks.closest``.

It exits with status 1 if the median of any case is over the budget.
"""

import statistics
import sys
import time
from itertools import combinations

from fpgaplugin.cache import Device, PciFunction
from fpgaplugin.drivers.simulation import SimulatedCard
from fpgaplugin.node.placement.closest import closest

BUDGET_MS = 10
DEVICES = 256
SIZES = (1, 2, 4, 8, 16, 32, 64, 128, 192, 255)
RUNS = 15


def node(cards, ports=1, *, on_pci=True):
    """Devices in the simulator's layout: two cards to a switch, four to a root complex."""
    devices = []
    for slot in range(cards):
        card = SimulatedCard(driver="dfl", slot=slot)
        ancestors = tuple(card.pci_path.split("/")[2:-1])
        pci = PciFunction(
            address=card.address, path=card.pci_path, numa_node=card.numa_node, ancestors=ancestors
        )
        common = {"resource": "example.com/fpga", "fault": None, "ports": (), "nodes": ()}
        common |= {"card": card.address, "driver": "dfl", "pci": pci if on_pci else None}
        names = (f"dfl-port.{slot * ports + port}" for port in range(ports))
        devices += [Device(id=name, key=name, **common) for name in names]
    return devices


def groups(devices, length):
    cards = list(dict.fromkeys(device.card for device in devices))
    return (cards[start : start + length] for start in range(0, len(cards), length))


def rings(devices, length):
    return [(ring[n - 1], ring[n]) for ring in groups(devices, length) for n in range(len(ring))]


def meshes(devices, length):
    return [link for mesh in groups(devices, length) for link in combinations(mesh, 2)]


def median_ms(devices, links):
    """By size, for the slower of two questions: with no required devices, and with many.

    It counts processor time, and the questions take turns, so that a busy spell hits all alike.
    """
    sizes = SIZES if len(devices) == DEVICES else range(1, len(devices))
    times = {(size, count): [] for size in sizes for count in (0, size // 2)}
    for _ in range(RUNS):
        for (size, count), samples in times.items():
            start = time.thread_time()
            closest(devices, devices[::5][:count], size, links)
            samples.append((time.thread_time() - start) * 1000)
    return {size: max(statistics.median(times[size, n]) for n in (0, size // 2)) for size in sizes}


def main():
    cards, quads, few = node(DEVICES), node(DEVICES // 4, 4), node(16)
    cases = {
        "256 cards": (cards, []),
        "64 cards of 4 ports": (quads, []),
        "256 cards with no PCI parent": (node(DEVICES, on_pci=False), []),
        "256 cards in linked pairs": (cards, rings(cards, 2)),
        "256 cards in rings of 8": (cards, rings(cards, 8)),
        "256 cards in one ring": (cards, rings(cards, DEVICES)),
        "256 cards in meshes of 8": (cards, meshes(cards, 8)),
        "256 cards with one link": (cards, rings(cards[::200], 2)),
        "16 cards in one ring": (few, rings(few, 16)),
        "16 cards in one mesh": (few, meshes(few, 16)),
    }
    print(f"{'median ms':<30}{'size 4':>8}{'slowest':>9}  at size")
    slowest = 0
    for name, (devices, links) in cases.items():
        times = median_ms(devices, links)
        size = max(times, key=times.get)
        print(f"{name:<30}{times[4]:>8.1f}{times[size]:>9.1f}  {size}")
        slowest = max(slowest, times[size])
    return int(slowest > BUDGET_MS)


if __name__ == "__main__":
    sys.exit(main())
