"""On a node with many cards or PCI functions, an event is looked up before any folder is listed."""

import pytest

from fpgaplugin.cache import DeviceCache, roster, scanner
from fpgaplugin.sim import NLB3
from tests.support.names import AF0, AF3
from tests.support.trees import discovery, summary, write
from tests.support.waiting import eventually

HOUR = 3600
UNANNOUNCED = {"class/fpga/intel-fpga-dev.7/intel-fpga-port.7/afu_id": NLB3}


@pytest.fixture
async def cache(root, node, monkeypatch):
    monkeypatch.setattr(roster, "_FEW", 0)
    node.plug()
    async with DeviceCache(discovery(root), poll_interval=HOUR, hold_down=0) as cache:
        await cache.settle()
        yield cache


@pytest.fixture
def no_listing(monkeypatch, cache):
    monkeypatch.setattr("fpgaplugin.drivers.entries", None)
    monkeypatch.setattr(roster.Roster, "relist", lambda *_: roster.Moves())


@pytest.mark.parametrize("driver", ["opae", "dfl"])
async def test_a_hot_plug_needs_no_listing(node, cache, no_listing, driver):
    card = node.plug(driver)
    await eventually(lambda: card in cache.snapshot.inventory)
    node.unplug(card)
    await eventually(lambda: card not in cache.snapshot.inventory)


async def test_nor_does_a_name_that_passes_to_another_card(node, cache, no_listing):
    node.unplug(*cache.snapshot.inventory)
    card = node.plug("dfl", function=NLB3, slot=5)
    await eventually(lambda: summary(cache.snapshot.offer) == {AF3: {"dfl-port.0": None}})
    assert [*cache.snapshot.inventory] == [card]


async def test_a_listing_follows_for_a_card_that_no_event_named(node, cache):
    write(node.sysfs, UNANNOUNCED)
    cache.refresh(*cache.snapshot.inventory)
    await eventually(lambda: summary(cache.snapshot.offer).keys() == {AF0, AF3})


async def test_it_comes_at_once_if_the_event_leads_nowhere(node, cache, monkeypatch):
    monkeypatch.setattr(scanner, "_RELIST_DELAY", HOUR)
    write(node.sysfs, UNANNOUNCED)
    (node.dev / "stranger").touch()
    await eventually(lambda: summary(cache.snapshot.offer).keys() == {AF0, AF3})


async def test_another_cards_event_does_not_put_that_off(node, cache, monkeypatch):
    monkeypatch.setattr(scanner, "_RELIST_DELAY", HOUR)
    write(node.sysfs, UNANNOUNCED)
    cache.refresh(*cache.snapshot.inventory)
    cache._node_changed("stranger")  # in the same turn of the loop, so both are looked up together
    await eventually(lambda: summary(cache.snapshot.offer).keys() == {AF0, AF3})


def test_a_step_of_a_path_that_names_no_child_is_no_entry(root, node, monkeypatch):
    monkeypatch.setattr(roster, "_FEW", 0)
    node.plug()
    words = "", ".", "..", "\0", "x" * 300
    assert roster.Roster().look_up(discovery(root), [words]) == roster.Moves()
