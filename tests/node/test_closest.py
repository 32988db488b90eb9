"""The choice is checked against every possible set, scored straight from the documented rules."""

from collections import Counter
from itertools import combinations

import pytest
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st

from fpgaplugin.cache import Device, PciFunction
from fpgaplugin.node.placement.closest import closest

thorough = settings(
    max_examples=120,
    deadline=None,
    derandomize=True,
    database=None,
    suppress_health_check=list(HealthCheck),
)
LEVELS = ["card", "switch", "root-port", "root-complex", "numa", "node"]


def address(card):
    return f"0001:{card:02x}:00.0"


class Node:
    """Synthetic devices, and beside them the groups that each was put in."""

    def __init__(self):
        self.devices, self.groups = [], {}

    def add(self, card, *, numa=0, bus=None, ports=1):
        """``bus`` numbers the root complex, then the root port, then each switch."""
        groups = [] if numa is None else [("numa", numa)]
        ancestors = []
        for depth, number in enumerate(bus or ()):
            groups.append(
                (["root-complex", "root-port", "switch"][min(depth, 2)], numa, *bus[: depth + 1])
            )
            ancestors.append(
                f"0000:{depth:02x}:{number:02x}.0" if depth else f"pci0000:{number:02x}"
            )
            if depth > 1:
                ancestors.append(f"0002:{card:02x}:{depth:02x}.0")
        pci = PciFunction(address=address(card), path="", numa_node=numa, ancestors=(*ancestors,))
        for port in range(ports):
            name = f"{card}.{port}"
            self.groups[name] = {*groups, ("card", card), ("node",)}
            common = {"resource": "r", "fault": None, "ports": (), "nodes": (), "driver": "dfl"}
            self.devices.append(
                Device(id=name, key=name, card=address(card), pci=pci if groups else None, **common)
            )
        return self

    def choose(self, size, required=(), links=(), without=()):
        free = [d for d in self.devices if d.id not in without]
        needed = [d for d in self.devices if d.id in required]
        pairs = [(address(one), address(other)) for one, other in links]
        return [device.id for device in closest(free, needed, size, pairs)]


def eight_cards(ports=1):
    node = Node()
    for card in range(8):
        node.add(card, numa=card // 4, bus=(card // 4, card // 2, 0), ports=ports)
    return node


def neighbours(node, links):
    cards = {device.id: int(device.id.split(".")[0]) for device in node.devices}
    return {
        one: {o for o, b in cards.items() if a == b or (a, b) in links or (b, a) in links}
        for one, a in cards.items()
    }


def pieces(ids, near):
    found = []
    for one in ids:
        touching = [piece for piece in found if piece & near[one]]
        found = [piece for piece in found if piece not in touching] + [{one}.union(*touching)]
    return found


def brute_force(node, size, required, links):
    ids, groups = [device.id for device in node.devices], node.groups
    free = Counter(group for one in ids for group in groups[one])
    near = neighbours(node, links)
    any_link = any(one[:-2] != other[:-2] for one in ids for other in near[one])
    meet, switches = {}, {}
    for pair in combinations(ids, 2):
        one, other = (groups[id_] for id_ in pair)
        meet[pair] = min((group[0] for group in one & other), key=LEVELS.index)
        switches[pair] = sum(group[0] == "switch" for group in one ^ other) + (
            meet[pair] == "switch"
        )
    islands = pieces(ids, near)

    def score(chosen):
        pairs = list(combinations(chosen, 2))
        by_links = ()
        if any_link:
            count = len(pieces(chosen, near))
            island = next(len(i) for i in islands if chosen[0] in i) if count == 1 else 0
            by_links = count, -sum(other in near[one] for one, other in pairs), island
        apart = Counter(meet[pair] for pair in pairs)
        taken = Counter(group for one in chosen for group in groups[one])
        left = [sum(free[g] - n for g, n in taken.items() if g[0] == level) for level in LEVELS]
        crossed = sum(switches[pair] for pair in pairs)
        return by_links, [apart[level] for level in reversed(LEVELS)], crossed, left

    return set(min((c for c in combinations(ids, size) if set(required) <= set(c)), key=score))


@st.composite
def questions(draw, least, most, *, linked):
    node, count, cards = Node(), draw(st.integers(least, most)), 0
    while len(node.devices) < count:
        ports = min(draw(st.sampled_from([1, 1, 2, 3])), count - len(node.devices))
        bus = draw(st.lists(st.sampled_from([0, 0, 1]), max_size=4))
        node.add(cards, numa=draw(st.sampled_from([0, 0, 1, None])), bus=bus, ports=ports)
        cards += 1
    size = draw(st.integers(1, count))
    ids = st.sampled_from([device.id for device in node.devices])
    required = draw(st.lists(ids, unique=True, max_size=min(size, 3)))
    ends = st.integers(0, cards)  # one more than there are: a link to a card that has gone
    links = (
        draw(st.lists(st.tuples(ends, ends), min_size=cards // 2, max_size=most)) if linked else []
    )
    return node, size, required, links


@pytest.mark.parametrize("linked", [False, True])
@pytest.mark.parametrize("counts", [(1, 8), (9, 12)])
@thorough
@given(data=st.data())
def test_no_set_is_better(counts, linked, data):
    node, *question = data.draw(questions(*counts, linked=linked))
    chosen = node.choose(*question)
    assert len(chosen) == question[0]
    assert set(chosen) == brute_force(node, *question)


@thorough
@given(questions(13, 40, linked=True))
def test_a_large_node_gets_a_connected_set_if_it_has_one(question):
    node, size, required, links = question
    chosen = node.choose(size, required, links)
    assert len(set(chosen)) == size
    assert set(required) <= set(chosen)
    near = neighbours(node, links)
    islands = [i for i in pieces(near, near) if len(i) >= size and set(required) <= i]
    if islands and len(required) <= 1:
        assert len(pieces(chosen, near)) == 1
    node.devices.reverse()
    assert set(node.choose(size, required, [link[::-1] for link in links[::-1]])) == set(chosen)


def many_cards(count, ports=1):
    node = Node()
    for card in range(count):
        node.add(card, numa=card // 4 % 2, bus=(card // 4, card // 2, 0), ports=ports)
    return node


def ring(*cards):
    return list(zip(cards, cards[1:] + cards[:1], strict=True))


@pytest.mark.parametrize(
    "links",
    [
        [(0, 15), (3, 12), (4, 11)],
        ring(0, 5, 10, 15) + ring(2, 7, 8, 14),
        [(0, 2), (0, 3), *combinations((0, 5, 10, 15), 2)],
    ],
    ids=["pairs", "rings", "a mesh with tails"],
)
@pytest.mark.parametrize("required", [[], ["0.0"]])
@pytest.mark.parametrize("size", [3, 4])
def test_no_set_of_up_to_four_among_sixteen_is_better(links, required, size):
    node = many_cards(16)
    assert set(node.choose(size, required, links)) == brute_force(node, size, required, links)


@pytest.mark.parametrize(
    ("ports", "links", "size"),
    [
        pytest.param(1, [(0, 1)], 4, id="the rest stays near the one link"),
        pytest.param(2, [(0, 1)], 7, id="so do whole cards"),
        pytest.param(1, [(0, 5), (5, 10), (10, 15)], 4, id="a chain across the node"),
        pytest.param(1, ring(0, 5, 10, 15) + ring(2, 7, 8, 14), 4, id="a whole ring"),
        pytest.param(1, [(0, 5), (5, 10), (2, 7), (3, 12)], 5, id="a chain and a pair"),
        pytest.param(1, [(1, 2), (6, 8), (6, 11), *ring(8, 9, 10)], 3, id="a triangle"),
        pytest.param(1, [(3, 8), (7, 9)], 3, id="a pair and a card near it"),
        pytest.param(1, ring(*range(18)), 4, id="part of a ring"),
    ],
)
def test_a_node_too_large_to_try_every_set_gets_the_best_for_usual_links(ports, links, size):
    node = many_cards(18 // ports, ports)
    del node.devices[13]
    assert set(node.choose(size, links=links)) == brute_force(node, size, [], links)


def test_a_pair_shares_a_switch():
    assert eight_cards().choose(2, without=["0.0", "3.0", "4.0"]) == ["6.0", "7.0"]


def test_ports_come_from_one_card():
    assert eight_cards(ports=2).choose(2, without=["0.0"]) == ["1.0", "1.1"]


def test_the_smallest_group_that_fits_is_used():
    assert eight_cards().choose(1, without=["6.0"]) == ["7.0"]
    assert eight_cards().choose(2, without=["4.0", "5.0"]) == ["6.0", "7.0"]


def test_the_set_forms_around_what_is_required():
    assert eight_cards().choose(4, required=["6.0"]) == ["6.0", "4.0", "5.0", "7.0"]


def test_a_link_outranks_a_switch():
    assert eight_cards().choose(2, links=[(1, 6)]) == ["1.0", "6.0"]


def test_a_connected_chain_beats_a_mesh_that_is_one_card_short():
    links = [*combinations(range(3), 2), (3, 4), (4, 5), (5, 6)]
    assert eight_cards().choose(4, links=links) == ["3.0", "4.0", "5.0", "6.0"]


def test_a_large_ring_is_followed_between_two_required_cards():
    node = Node()
    for card in range(32):
        node.add(card, bus=(0, card % 4, 0))
    links = ring(*range(32))
    assert set(node.choose(4, ["30.0", "1.0"], links)) == {"30.0", "31.0", "0.0", "1.0"}


def test_of_equal_links_the_one_to_the_closer_card_is_followed():
    star = [(9, 0), (9, 1), (9, 8)]
    assert many_cards(18).choose(3, ["9.0"], star) == ["9.0", "0.0", "8.0"]


@pytest.mark.parametrize(("size", "count"), [(-1, 1), (0, 1), (1, 1), (8, 8), (2**31 - 1, 8)])
def test_a_size_that_cannot_be_met_gets_the_nearest_that_can(size, count):
    chosen = eight_cards().choose(size, required=["3.0"], without=["3.0"])
    assert (chosen[0], len(chosen)) == ("3.0", count)
    assert closest([], [], size) == []
