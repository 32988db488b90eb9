"""The closest set of devices when cards have direct links.

Two devices are neighbours if they share a card or a link. Of two sets, the better:

1. falls into fewer pieces that no neighbours join;
2. has more pairs of neighbours;
3. if it is in one piece, comes from a smaller island: the free devices that links join it to;
4. is closer on the PCI tree.

No quick method finds the best such set in every graph. Where there are few sets, all are tried.
Otherwise, sets are grown along the links from several starts. Sets are masks, as in pci_choice.
"""

from collections.abc import Iterator, Mapping
from itertools import accumulate, combinations

from fpgaplugin.node.placement.pci_choice import PciChoice, bits

_MOST_STARTS = 32
# The devices in all the sets that are grown for one answer, which bounds its time.
_EFFORT = 256


class LinkChoice:
    def __init__(self, neighbours: Mapping[int, int], required: int, size: int) -> None:
        """``neighbours`` has a mask for each device's bit, which includes that bit."""
        self._neighbours, self._required, self._size = neighbours, required, size
        self._islands = sorted(self._pieces(sum(neighbours)), key=int.bit_count, reverse=True)

    def best(self, pci: PciChoice) -> int:
        optional = [bit for bit in self._neighbours if not bit & self._required]
        wanted = self._size - self._required.bit_count()
        if len(self._neighbours) <= (16 if wanted <= 4 else 12):  # at most 1,820 sets
            nearby = pci.best(self._required)
            if self._is_unbeatable(nearby):
                return nearby
            sets = {self._required + sum(extra) for extra in combinations(optional, wanted)}
        else:
            nearby = pci.best(core := self._core())
            if all(island.bit_count() == 1 for island in self._islands if island & ~core):
                return nearby  # links have no say in the rest
            sets = {nearby, *(self._grow(start, nearby) for start in {*self._starts(nearby)})}
        ranks = {chosen: self._rank(chosen) for chosen in sets}
        top = min(ranks.values())
        tied = [chosen for chosen in sets if ranks[chosen] == top]
        return nearby if nearby in tied else min(tied, key=pci.cost)

    def _is_unbeatable(self, chosen: int) -> bool:
        """Whether all its devices are neighbours, on the smallest island that has room."""
        fitting = [n for island in self._islands if (n := island.bit_count()) >= self._size]
        return self._rank(chosen) == (1, -(self._size**2), min(fitting, default=0))

    def _core(self) -> int:
        """What is required, and the islands that a set in several pieces is sure to want whole.

        The rest of the set should be close to these on the PCI tree.
        """
        core = sum(island for island in self._islands if island & self._required)
        if core.bit_count() > self._size:
            return self._required
        others = [island for island in self._islands if not island & core]
        totals = accumulate(map(int.bit_count, others), initial=core.bit_count())
        needed = others[: sum(total < self._size for total in totals)]
        # Islands no larger than the last one needed can stand in for each other.
        return core + sum(i for i in needed if i.bit_count() > needed[-1].bit_count())

    def _rank(self, chosen: int) -> tuple[int, int, int]:
        pieces = len(list(self._pieces(chosen)))
        pairs = sum((self._neighbours[bit] & chosen).bit_count() for bit in bits(chosen))
        island = next(i for i in self._islands if i & chosen).bit_count() if pieces == 1 else 0
        return pieces, -pairs, island

    def _around(self, devices: int) -> int:
        found = 0
        while devices:
            found |= self._neighbours[bit := devices & -devices]
            devices ^= bit
        return found

    def _pieces(self, devices: int) -> Iterator[int]:
        while devices:
            piece = edge = devices & -devices
            while edge := self._around(edge) & devices & ~piece:
                piece |= edge
            yield piece
            devices ^= piece

    def _starts(self, nearby: int) -> list[int]:
        count = max(2, min(_MOST_STARTS, _EFFORT // self._size))
        if self._required:
            joined = (self._join(root) for root in list(bits(self._required))[:2])
            return [self._required, *(way for way in joined if way.bit_count() <= self._size)]
        fitting = [i for i in reversed(self._islands) if i.bit_count() >= self._size]
        islands = fitting or self._islands
        firsts = [_first(island & nearby or island) for island in islands[: count // 2]]
        others = list(bits(islands[0]))
        return [*firsts, *others[:: -(-len(others) // (count - len(firsts)))]]

    def _join(self, root: int) -> int:
        """The required devices, and the shortest ways along links from one of them to the rest."""
        came_from, reached, queue = {root: root}, root, [root]
        for bit in queue:
            fresh = self._neighbours[bit] & ~reached
            reached |= fresh
            for neighbour in bits(fresh):
                came_from[neighbour] = bit
                queue.append(neighbour)
        joined = root
        for bit in bits(self._required & reached):
            while not bit & joined:
                joined |= bit
                bit = came_from[bit]
        return joined | self._required

    def _grow(self, chosen: int, nearby: int) -> int:
        """Add neighbours, first those of two chosen devices, then those that are close on PCI."""
        once = twice = 0
        added = chosen
        while chosen.bit_count() < self._size:
            for bit in bits(added):
                twice |= once & self._neighbours[bit]
                once |= self._neighbours[bit]
            options = twice & ~chosen or once & ~chosen or self._next_island(chosen, nearby)
            added = _first(options & nearby or options)
            chosen |= added
        return chosen

    def _next_island(self, chosen: int, nearby: int) -> int:
        """One that has all that is still needed, or else a largest."""
        needed = self._size - chosen.bit_count()
        untouched = (island for island in self._islands if not island & chosen)
        options = next(untouched)
        enough = min(needed, options.bit_count())
        for island in untouched:
            if options & nearby or island.bit_count() < enough:
                break
            options = island
        return options


def _first(devices: int) -> int:
    return 1 << (devices.bit_length() - 1)
