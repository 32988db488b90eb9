"""The closest set of devices on the PCI tree, found exactly.

Of two sets, the better has, in this order:

1. fewer pairs that share only the node, then only a NUMA node, and so on down to a switch;
2. fewer switches between its pairs;
3. fewer free devices left on the cards that it takes from, then on the switches, and so on up;
4. the first device in which they differ.

Each of these is a sum, over the tree's groups, of something that depends only on how many devices
a group gives. So they are packed into one integer, as digits, and the cheapest way to take N from
a group follows from the cheapest ways to take from its parts.

A set is a bit mask. The first device has the highest bit, which makes rule 4 "the greater mask".
"""

from collections.abc import Iterator, Sequence
from itertools import accumulate

from attrs import define, field

from fpgaplugin.node.placement.topology import Level, Route, Step

# A digit has room for the pairs of 4,096 devices, each across 16 switches.
_DIGIT = 28
_SWITCHES_DIGIT = Level.NODE


def bits(mask: int) -> Iterator[int]:
    while mask:
        yield (bit := mask & -mask)
        mask ^= bit


@define
class _Group:
    level: Level
    members: int = 0
    parts: dict[Step, "_Group"] = field(factory=dict)


class PciChoice:
    def __init__(self, routes: Sequence[Route], size: int) -> None:
        self._size, self._count = size, len(routes)
        # The lowest bits of a cost hold the set itself, negated.
        unit = [1 << (len(routes) + _DIGIT * digit) for digit in range(2 * len(Level))]
        self._per_leftover = [unit[Level.NUMA_NODE - min(x, Level.NUMA_NODE)] for x in Level]
        self._per_crossing = [unit[_SWITCHES_DIGIT] if x is Level.SWITCH else 0 for x in Level]
        self._per_pair = unit[_SWITCHES_DIGIT + 1 :]
        self._top = _Group(Level.NODE, (1 << len(routes)) - 1)
        for index, way in enumerate(reversed(routes)):
            group, bit = self._top, 1 << index
            for step in way:
                part = group.parts.get(step)
                if part is None:
                    part = group.parts[step] = _Group(step.level)
                part.members |= bit
                group = part

    def best(self, required: int) -> int:
        _, (cost,) = self._cheapest(self._top, Level.NODE, required)
        return -cost & self._top.members

    def cost(self, chosen: int) -> int:
        """Lower is better."""
        total, pending = -chosen, [self._top]
        for group in pending:
            for part in group.parts.values():
                if (taken := (part.members & chosen).bit_count()) and not _is_lone(part):
                    constant, linear, square = self._tariff(part, group.level)
                    total += constant + taken * (linear + taken * square)
                    pending.append(part)
        return total

    def _tariff(self, group: _Group, above: Level) -> tuple[int, int, int]:
        """What taking n > 0 from a group adds, as the coefficients of 1, n and n squared.

        It leaves ``free - n`` devices. A switch is crossed by ``n * (size - n)`` pairs. Its own
        ``n * (n - 1) / 2`` pairs are charged as if they met one level up, so it refunds the rest.
        """
        leftover, crossing = self._per_leftover[group.level], self._per_crossing[group.level]
        refund = (self._per_pair[above] - self._per_pair[group.level]) >> 1
        linear = self._size * crossing + refund - leftover
        return group.members.bit_count() * leftover, linear, -crossing - refund

    def _cheapest(self, group: _Group, above: Level, required: int) -> tuple[int, list[int]]:
        """The fewest devices that the group can give, and the cost of that many and each more."""
        if _is_lone(group):
            return (1, [-group.members]) if group.members & required else (0, [0, -group.members])
        if group.parts:
            first, *others = group.parts.values()
            (fewest, costs), members = self._cheapest(first, group.level, required), first.members
            for part in others:
                more, extra = self._cheapest(part, group.level, required)
                members |= part.members
                skip, stop = self._feasible(fewest + more, members)
                fewest, costs = fewest + more + skip, _combined(costs, extra, skip, stop)
        else:
            fixed = group.members & required
            optional = sorted(bits(group.members ^ fixed), reverse=True)
            skip, stop = self._feasible(fixed.bit_count(), group.members)
            costs = [-chosen for chosen in accumulate(optional, initial=fixed)][skip:stop]
            fewest = fixed.bit_count() + skip
        constant, linear, square = self._tariff(group, above)
        return fewest, [
            cost + constant + taken * (linear + taken * square) if taken else cost
            for taken, cost in enumerate(costs, fewest)
        ]

    def _feasible(self, fewest: int, members: int) -> tuple[int, int]:
        """The counts past ``fewest`` that devices outside ``members`` can bring to the size."""
        outside = self._count - members.bit_count()
        return max(0, self._size - outside - fewest), self._size - fewest + 1


def _is_lone(group: _Group) -> bool:
    """A card with one device adds no cost. Most groups are such, so skipping them saves time."""
    return not group.parts and group.members.bit_count() == 1


def _combined(one: list[int], other: list[int], skip: int, stop: int) -> list[int]:
    """For each total from ``skip`` up to ``stop``, the cheapest split between two groups."""
    short, long = (one, other) if len(one) <= len(other) else (other, one)
    # A first guess at each total, which takes as much as it can from the longer.
    costs = [short[0] + cost for cost in long] + [cost + long[-1] for cost in short[1:]]
    for taken, extra in enumerate(short[1:stop], 1):
        first, last = max(skip, taken), min(stop, taken + len(long) - 1)
        for total in range(first, last):
            if (split := extra + long[total - taken]) < costs[total]:
                costs[total] = split
    return costs[skip:stop]
