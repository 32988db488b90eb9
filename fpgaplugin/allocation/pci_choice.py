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

from attrs import define, field

from fpgaplugin.allocation.topology import Level, Route, Step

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
    def __init__(self, routes: Sequence[Route], required: int, size: int) -> None:
        self._required, self._size, self._count = required, size, len(routes)
        # The lowest bits of a cost hold the set itself, negated.
        unit = [1 << (len(routes) + _DIGIT * digit) for digit in range(2 * len(Level))]
        self._per_leftover = [unit[Level.NUMA_NODE - min(x, Level.NUMA_NODE)] for x in Level]
        self._per_switch = unit[_SWITCHES_DIGIT]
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

    def best(self) -> int:
        _, (cost,) = self._cheapest(self._top, Level.NODE)
        return -cost & self._top.members

    def cost(self, chosen: int) -> int:
        """Lower is better."""
        total, pending = -chosen, [self._top]
        for group in pending:
            for part in group.parts.values():
                if taken := (part.members & chosen).bit_count():
                    total += self._own_cost(part, group.level, taken)
                    pending.append(part)
        return total

    def _own_cost(self, group: _Group, above: Level, taken: int) -> int:
        """Its pairs are charged as if they met one level up, so it refunds the difference."""
        level = group.level
        cost = (group.members.bit_count() - taken) * self._per_leftover[level]
        if taken > 1:
            cost -= taken * (taken - 1) // 2 * (self._per_pair[above] - self._per_pair[level])
        if level is Level.SWITCH:
            cost += taken * (self._size - taken) * self._per_switch
        return cost

    def _cheapest(self, group: _Group, above: Level) -> tuple[int, list[int]]:
        """The fewest devices that the group can give, and the cost of that many and each more."""
        if group.level is Level.CARD:
            fixed = group.members & self._required
            fewest, costs = fixed.bit_count(), [-fixed]
            for bit in sorted(bits(group.members ^ fixed), reverse=True):
                costs.append(costs[-1] - bit)
            fewest, costs = self._feasible(fewest, costs, group.members)
        else:
            first, *others = group.parts.values()
            (fewest, costs), members = self._cheapest(first, group.level), first.members
            for part in others:
                more, extra = self._cheapest(part, group.level)
                members |= part.members
                fewest, costs = self._feasible(fewest + more, _combined(costs, extra), members)
        for taken in range(max(fewest, 1), fewest + len(costs)):
            costs[taken - fewest] += self._own_cost(group, above, taken)
        return fewest, costs

    def _feasible(self, fewest: int, costs: list[int], members: int) -> tuple[int, list[int]]:
        """Keep the counts that the devices outside ``members`` can bring up to the size."""
        least = max(fewest, self._size - (self._count - members.bit_count()))
        return least, costs[least - fewest : self._size - fewest + 1]


def _combined(one: list[int], other: list[int]) -> list[int]:
    """For each total, the cheapest way to split it between two groups."""
    short, long = (one, other) if len(one) <= len(other) else (other, one)
    costs = [short[0] + cost for cost in long]
    for taken, extra in enumerate(short[1:], 1):
        costs[taken:] = [
            known if known < (split := extra + cost) else split
            for known, cost in zip(costs[taken:], long, strict=False)
        ]
        costs.append(extra + long[-1])
    return costs
