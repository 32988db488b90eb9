from hypothesis import given, settings
from hypothesis import strategies as st

from fpgaplugin.cache import Card, Policy, catalogue, patterns
from fpgaplugin.cache.offer import Restrictions, make_offer, unmatched_patterns
from fpgaplugin.sim import NLB0
from fpgaplugin.text import matches


@settings(derandomize=True, max_examples=300)
@given(st.text("aB-*?[]! \n", max_size=6), st.lists(st.text("Ab-[]!\n", max_size=3), max_size=3))
def test_the_short_cut_finds_what_trying_every_pattern_would(pattern, terms):
    assert (pattern in patterns.matching((pattern,), terms)) == matches(pattern, terms)


def test_only_the_patterns_that_may_match_are_tried(monkeypatch):
    tried, hyphenated = [], f"{NLB0[:8]}-{NLB0[8:12]}-*"
    monkeypatch.setattr(patterns, "matches", lambda p, terms: tried.append(p) or matches(p, terms))
    many = tuple(f"dfl-port.{n}x*" for n in range(5000))

    assert [*patterns.matching((*many, hyphenated), ["dfl-port.1", None, NLB0])] == [hyphenated]
    assert tried == [hyphenated]


def test_one_more_card_is_all_that_is_worked_out_however_many_there_are(monkeypatch):
    cards = {f"c{n}": Card(id=f"c{n}", driver="dfl", path="") for n in range(600)}
    policy, worked, real = Policy(ignore=["c1", "new"]), [], catalogue.devices_of
    assert unmatched_patterns(cards, policy) == ["new"]
    monkeypatch.setattr(catalogue, "devices_of", lambda c, p: worked.append(c.id) or real(c, p))
    cards["new"] = Card(id="new", driver="dfl", path="")

    assert len(make_offer(cards, policy, Restrictions()).withheld) == 601
    assert unmatched_patterns(cards, policy) == []
    assert worked == ["new"]
