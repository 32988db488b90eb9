import asyncio
import math
import os
import shutil
import threading
import time

import pytest

from fpgaplugin import drivers
from fpgaplugin.cache import DeviceCache, Observer, Policy, Sensors, scanner
from fpgaplugin.cache.tracker import Tracker
from fpgaplugin.sim import NLB3, SimulatedNode
from tests.support.names import AF0, AF3, REGION
from tests.support.pci_trees import folder, u30_chip
from tests.support.trees import attribute, discovery, summary, write
from tests.support.waiting import eventually

HOUR = 3600


class Counts(Observer):
    def __init__(self):
        self.events, self.scans = [], 0

    def event(self, source):
        self.events.append(source)

    def scanned(self, seconds, failed):
        self.scans += 1


def cache_of(root, poll_interval=HOUR, observer=None, **policy):
    rules = discovery(root), Policy(**policy)
    return DeviceCache(*rules, poll_interval=poll_interval, hold_down=0, observer=observer)


async def until(cache, expected):
    await eventually(lambda: summary(cache.snapshot.offer) == expected)


def kinds(diff):
    return [(kind, resource.name) for kind, resource in diff.changes()]


async def test_hot_plug_needs_no_poll(root, node):
    async with cache_of(root) as cache:
        diffs = cache.diffs()
        first = node.plug()
        assert kinds(await anext(diffs)) == [("added", AF0)]
        second = node.plug("opae")
        assert kinds(await anext(diffs)) == [("updated", AF0)]
        node.unplug(first)
        node.unplug(second)
        assert kinds(await anext(diffs)) == [("removed", AF0)]


async def test_the_poll_sees_what_sends_no_event(root, node):
    card = node.plug()
    async with cache_of(root, 0.01) as cache:
        await until(cache, {AF0: {"dfl-port.0": None}})
        node.program(card, NLB3)
        await until(cache, {AF3: {"dfl-port.0": None}})
        node.fault(card, "hot")
        await until(cache, {AF3: {"dfl-port.0": "overheated"}})


async def test_closing_the_fme_prompts_a_look(root, node):
    card = node.plug()
    async with cache_of(root) as cache:
        await until(cache, {AF0: {"dfl-port.0": None}})
        node.program(card, NLB3)
        os.close(os.open(node.dev / "dfl-fme.0", os.O_RDONLY))
        await until(cache, {AF3: {"dfl-port.0": None}})


async def test_a_busy_port_is_read_again_soon(root, node):
    card = node.plug(fault="busy")
    async with cache_of(root) as cache:
        await until(cache, {None: {"dfl-port.0": "programming"}})
        node.heal(card)
        await until(cache, {AF0: {"dfl-port.0": None}})


async def test_polls_resyncs_and_a_wandering_temperature_emit_nothing(root, node):
    node.plug()
    counts = Counts()
    async with cache_of(root, 0.001, counts) as cache:
        await until(cache, {AF0: {"dfl-port.0": None}})
        before = cache.snapshot
        write(root, {"new": "60000\n"})
        (root / "new").replace(attribute(node, "temp1_input"))
        resyncs = counts.events.count("resync")
        await eventually(lambda: counts.events.count("resync") >= resyncs + 3)
        assert cache.snapshot is before


async def test_an_event_has_only_its_own_card_read(root, node, monkeypatch):
    for _ in range(8):
        node.plug("opae")
    async with cache_of(root) as cache:
        await eventually(lambda: len(cache.snapshot.inventory) == 8)
        read, real = set(), drivers.read
        monkeypatch.setattr(drivers, "read", lambda *where: read.add(where[2]) or real(*where))
        card = node.plug("opae")
        await eventually(lambda: card in cache.snapshot.inventory)

    assert read - {card} == {"intel-fpga-dev.8"}


async def test_a_slow_consumer_gets_one_merged_diff(root, node):
    card = node.plug()
    async with cache_of(root, 0.01) as cache:
        diffs = cache.diffs()
        await anext(diffs)
        for function in ("1" * 32, "2" * 32, NLB3):
            node.program(card, function)
            await until(cache, {f"intel.com/fpga-{function}": {"dfl-port.0": None}})

        assert kinds(await anext(diffs)) == [("removed", AF0), ("added", AF3)]


async def test_a_half_built_card_and_a_port_that_comes_later(root, node):
    card = "sys/class/fpga/intel-fpga-dev.0"
    write(root, {f"{card}/intel-fpga-port.0": None})
    async with cache_of(root) as cache:
        await until(cache, {None: {"intel-fpga-port.0": "incomplete"}})
        for number in (0, 1):
            write(root, {f"{card}/intel-fpga-port.{number}/afu_id": NLB3})
            write(root, {f"dev/intel-fpga-port.{number}": ""})
            await until(cache, {AF3: {f"intel-fpga-port.{n}": None for n in range(number + 1)}})


async def test_roots_that_appear_later_and_go_again(root):
    async with cache_of(root, 0.01) as cache:
        for _ in range(2):
            SimulatedNode.create(root).plug()
            await until(cache, {AF0: {"dfl-port.0": None}})
            shutil.rmtree(root / "sys")
            shutil.rmtree(root / "dev")
            await until(cache, {})


async def test_cards_that_swap_numbers_keep_their_identity(root, node):
    first, second = node.plug(), node.plug(function=NLB3)
    async with cache_of(root) as cache:
        await until(cache, {AF0: {"dfl-port.0": None}, AF3: {"dfl-port.1": None}})
        node.unplug(first)
        node.unplug(second)
        node.plug(function=NLB3, slot=1)
        node.plug(slot=0)
        await until(cache, {AF0: {"dfl-port.1": None}, AF3: {"dfl-port.0": None}})
        assert cache.snapshot.offer.resources[AF0].devices["dfl-port.1"].card == first


async def test_hung_cards_hold_up_no_other_and_take_one_thread_each(root, node, monkeypatch):
    monkeypatch.setattr(scanner, "HUNG_AFTER", 1.0)
    cards = [node.plug() for _ in range(4)]
    counts, threads = Counts(), set(threading.enumerate())

    def reasons():
        return [*summary(cache.snapshot.offer).get(REGION, {}).values()]

    async with cache_of(root, 0.005, counts, mode="region") as cache:
        await eventually(lambda: reasons() == [None] * 4)
        for card in cards[:3]:
            node.fault(card, "hung")
        node.plug()
        await eventually(lambda: reasons().count("hung") == 3 and reasons().count(None) == 2)
        polls = len(counts.events)
        await eventually(lambda: len(counts.events) > polls + 40)
        new = set(threading.enumerate()) - threads
        assert sum(thread.name == "sysfs reader" for thread in new) < 10

        for card in cards:
            node.heal(card)
        await eventually(lambda: reasons() == [None] * 5)


async def test_a_read_that_outlives_its_card_is_dropped(root, node, monkeypatch):
    card, counts = node.plug(), Counts()
    real, reading, release, done = drivers.read, *(threading.Event() for _ in range(3))

    def slow(*where):
        found = real(*where)
        if found:
            reading.set()
            release.wait()
            done.set()
        return found

    async with cache_of(root, 0.01, counts) as cache:
        await until(cache, {AF0: {"dfl-port.0": None}})
        monkeypatch.setattr(drivers, "read", slow)
        cache.rescan()
        await eventually(reading.is_set)
        node.unplug(card)
        await until(cache, {})
        gone = cache.snapshot
        release.set()
        await eventually(done.is_set)
        polls = len(counts.events)
        await eventually(lambda: len(counts.events) > polls + 3)
        assert cache.snapshot is gone


async def test_a_driver_that_raises_costs_one_card(root, node, monkeypatch):
    node.plug("opae"), node.plug("dfl")
    async with cache_of(root) as cache:
        await until(cache, {AF0: {"intel-fpga-port.0": None, "dfl-port.0": None}})
        monkeypatch.setattr(drivers.FOLDERS["class/fpga"][0], "read", lambda *_: 1 / 0)
        cache.rescan()
        await until(cache, {AF0: {"intel-fpga-port.0": "unreadable", "dfl-port.0": None}})


async def test_a_bug_in_the_cache_ends_the_block(root, node, monkeypatch):
    async def use():
        async with cache_of(root):
            monkeypatch.setattr(drivers, "join", lambda cards: 1 / 0)
            node.plug()
            await asyncio.Future()

    with pytest.raises(ZeroDivisionError):
        await use()


async def test_leaving_the_block_leaves_nothing_running(root, node):
    node.plug()
    tasks = asyncio.all_tasks()
    with pytest.raises(KeyError):
        async with cache_of(root):
            raise KeyError

    assert asyncio.all_tasks() == tasks


async def test_a_sensor_that_blocks_costs_only_those_after_it(root, node):
    slow, quick = node.plug(), node.plug()
    async with cache_of(root) as cache:
        await eventually(lambda: len(cache.snapshot.inventory) == 2)
        power = attribute(node, "hwmon1/power1_input")
        power.unlink()
        os.mkfifo(power)
        sensors = Sensors(patience=1)

        first = await sensors.read(cache.snapshot.inventory.values())
        second = await sensors.read(cache.snapshot.inventory.values())

        sensors.close()
        os.close(os.open(power, os.O_RDWR))
    assert (first[slow].complete, first[quick].complete, second[quick].complete) == (
        False,
        True,
        True,
    )
    assert "temp1" in {reading.sensor for reading in first[slow].readings}
    assert second[slow].readings == ()


async def test_a_hung_card_that_leaves_is_no_longer_waited_for(root, node):
    node.plug("opae", fault="hung")
    wake = asyncio.Event()
    reader = scanner.Scanner(discovery(root), Tracker(time.monotonic, 0), wake.set, print)
    reader.advance()
    await eventually(lambda: reader.next_due < math.inf and wake.is_set())

    (node.sysfs / "class/fpga/intel-fpga-dev.0").unlink()
    reader.hint(["stranger"], arrival=True)

    # Nothing is due while another read has yet to start, so that alone would be too early.
    await eventually(lambda: (reader.advance(), reader.settled)[1])
    assert reader.next_due == math.inf
    reader.close()
    node.heal("intel-fpga-port.0")


async def test_a_hot_card_whose_sensor_falls_silent_stays_out(root, node):
    node.plug(fault="hot"), node.plug()
    hot, cool = (attribute(node, f"hwmon{n}/temp1_input") for n in (0, 2))
    counts = Counts()
    async with cache_of(root, 0.01, counts) as cache:
        await until(cache, {AF0: {"dfl-port.0": "overheated", "dfl-port.1": None}})
        hot.write_text("!EIO"), cool.write_text("!EIO")
        scans = counts.scans
        await eventually(lambda: counts.scans > scans + 10)
        assert summary(cache.snapshot.offer) == {
            AF0: {"dfl-port.0": "overheated", "dfl-port.1": None}
        }
        assert (
            "sensors rule" in cache.snapshot.offer.resources[AF0].devices["dfl-port.0"].fault.cure
        )

        hot.write_text("50000")
        await until(cache, {AF0: {"dfl-port.0": None, "dfl-port.1": None}})


async def test_a_busy_interface_id_withdraws_no_region(root, node):
    card = node.plug("opae")
    async with cache_of(root, 0.01, mode="region") as cache:
        await until(cache, {REGION: {"intel-fpga-fme.0": None}})
        write(root, {"busy": "!EBUSY"})
        (root / "busy").replace(attribute(node, "interface_id"))

        await eventually(lambda: cache.snapshot.inventory[card].region.fault)
        assert summary(cache.snapshot.offer) == {REGION: {"intel-fpga-fme.0": None}}


async def test_a_reread_covers_every_chip_of_a_card(root):
    low, high = "0000:12:00.1", "0000:13:00.1"
    u30_chip(root, low, 128), u30_chip(root, high, 129)
    async with cache_of(root) as cache:
        await eventually(lambda: [d.healthy for d in cache.snapshot.offer.devices()] == [True])
        (folder(root, high) / "ready").write_text("0x0")

        await cache.reread([low, "no such card"])

        assert [device.healthy for device in cache.snapshot.offer.devices()] == [False]
