import json
import re

import pytest
from attrs import evolve
from hypothesis import example, given, settings
from hypothesis import strategies as st

from fpgaplugin.cache import Card, Policy, Snapshot
from fpgaplugin.cache.offer import Restrictions, make_offer
from fpgaplugin.config import Publication
from fpgaplugin.kube import node_metadata
from fpgaplugin.kube.labels import labels_for, legal
from fpgaplugin.kube.node_metadata import ANNOTATION
from tests.support.waiting import eventually

BOTH = (Publication.LABELS, Publication.TOPOLOGY)
texts = (
    st.text("aZ9 _-./:\n\0é٣", max_size=70)
    | st.text("aZ9 ", min_size=45, max_size=55)
    | st.text("a _-./", max_size=6)
)


def metadata(server, part="labels"):
    return server.get("nodes", "node-1")["metadata"].get(part, {})


@settings(deadline=None, derandomize=True, database=None)
@given(texts, texts)
@example("a b", "a_b")
@example("a  b", "a__b")
@example("a" * 60 + "1", "a" * 60 + "2")
@example("a\n", "\udcff")
def test_any_text_makes_a_legal_key_of_its_own(one, other):
    for text in (one, other):
        assert re.fullmatch(r"[-\w.]{0,62}[A-Za-z0-9]", f"vendor-count.{legal(text)}", re.ASCII)
    assert (legal(one) == legal(other)) == (one == other)
    assert legal(legal(one)) != legal(one) or legal(one) == one


def test_cards_are_counted_but_not_their_functions_or_ignored_ones():
    card = Card(id="a", driver="dfl", path="", vendor="intel", model="PAC D5005")
    cards = [
        card,
        evolve(card, id="b", model="8086:0d58"),
        evolve(card, id="virtual", parent="a"),
        evolve(card, id="ignored", vendor="amd"),
    ]
    inventory = {card.id: card for card in cards}
    offer = make_offer(inventory, Policy(ignore="ignored"), Restrictions())
    assert labels_for(Snapshot(inventory, offer)) == {
        "fpgaplugin.io/present": "true",
        "fpgaplugin.io/count": "2",
        "fpgaplugin.io/vendor.intel": "true",
        "fpgaplugin.io/vendor-count.intel": "2",
        "fpgaplugin.io/model.PAC_D5005": "true",
        "fpgaplugin.io/model-count.PAC_D5005": "1",
        "fpgaplugin.io/model.8086_0d58__5b6565dd8e61": "true",
        "fpgaplugin.io/model-count.8086_0d58__5b6565dd8e61": "1",
    }


async def test_the_node_follows_cards_and_links(node, server, publishing):
    theirs = {"zone": "a", "fpgaplugin.io/enabled": "true"}
    stale = {"fpgaplugin.io/model.Gone": "true"}
    server.put("nodes", {"metadata": {"name": "node-1", "labels": theirs | stale}})
    cards = node.plug(), node.plug()
    async with publishing(publish=BOTH) as running:
        await eventually(lambda: metadata(server).get("fpgaplugin.io/count") == "2")
        assert not stale.keys() & metadata(server).keys()

        running.config.set(evolve(running.config.value, links=(cards,)))
        await eventually(lambda: json.loads(metadata(server, "annotations")[ANNOTATION])["links"])

        for card in cards:
            node.unplug(card)
        await eventually(lambda: metadata(server) == theirs)
        assert metadata(server, "annotations") == {}
    assert {(r.verb, r.name) for r in server.requests} == {("get", "node-1"), ("patch", "node-1")}


async def test_nothing_is_written_while_nothing_differs(node, server, publishing):
    card = node.plug()
    async with publishing(publish=BOTH) as running:
        await eventually(lambda: running.attempts("node"))
    written = metadata(server)
    node.fault(card, "hot")
    async with publishing(publish=BOTH, repeat=0.01) as running:
        await eventually(lambda: (running.attempts("node") or 0) >= 3)
        assert len(server.seen("patch", "nodes")) == 1

        server.put("nodes", {"metadata": {"name": "node-1", "labels": {"zone": "a"}}})
        await eventually(lambda: metadata(server) == written)


@pytest.mark.parametrize("publish", BOTH)
async def test_what_is_turned_off_is_removed(node, server, publishing, publish):
    node.plug()
    for chosen in (BOTH, (publish,)):
        async with publishing(publish=chosen) as running:
            await eventually(lambda: running.attempts("node"))
    assert ("fpgaplugin.io/present" in metadata(server)) == (publish is Publication.LABELS)
    assert (ANNOTATION in metadata(server, "annotations")) == (publish is Publication.TOPOLOGY)


async def test_too_large_a_tree_does_not_cost_the_labels(
    node, server, publishing, monkeypatch, caplog
):
    monkeypatch.setattr(node_metadata, "LONGEST_ANNOTATION", 100)
    node.plug()
    async with publishing(publish=BOTH):
        await eventually(lambda: "fpgaplugin.io/present" in metadata(server))
    assert metadata(server, "annotations") == {}
    assert caplog.text.count("topology is left out") == 1
