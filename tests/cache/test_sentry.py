import asyncio
import errno
import os
import threading
import time

import pytest

from fpgaplugin.cache import DeviceCache, Observer, scanner
from fpgaplugin.cache.sentry import Sentry
from fpgaplugin.drivers import Probe
from fpgaplugin.drivers import probe as probe_module
from fpgaplugin.drivers.linux import polled
from fpgaplugin.sim import NLB3
from fpgaplugin.tasks import background
from tests.support.names import AF0, AF3
from tests.support.trees import discovery, summary
from tests.support.waiting import eventually


@pytest.fixture
def no_resync(monkeypatch):
    monkeypatch.setattr("fpgaplugin.cache.device_cache._POLLS_PER_RESYNC", 10**9)


class Polls(Observer):
    def __init__(self):
        self.threads = []

    def event(self, source):
        self.threads += [threading.current_thread()] * (source == "poll")


async def test_a_poll_that_finds_nothing_starts_no_read(root, node, monkeypatch, no_resync):
    monkeypatch.setattr("fpgaplugin.cache.sentry.STALL", 60)
    node.plug()
    polls, looks, real = Polls(), [], scanner._look
    async with DeviceCache(discovery(root), poll_interval=0.002, observer=polls) as cache:
        await cache.settle()
        monkeypatch.setattr(scanner, "_look", lambda *given: looks.append(given) or real(*given))

        async def is_quiet_for_ten_polls():
            looks.clear(), polls.threads.clear()
            await eventually(lambda: len(polls.threads) >= 10)
            return not looks

        await eventually(is_quiet_for_ten_polls)
    assert set(polls.threads) == {threading.current_thread()}


@pytest.mark.parametrize("fault", [None, "hot"])
async def test_a_poll_has_only_the_suspect_card_read(root, node, monkeypatch, no_resync, fault):
    monkeypatch.setattr("fpgaplugin.cache.sentry.STALL", 60)
    suspect, _ = node.plug("opae", fault=fault), node.plug("opae")
    read, real = set(), scanner._look
    async with DeviceCache(discovery(root), poll_interval=0.002) as cache:
        await cache.settle()
        monkeypatch.setattr(scanner, "_look", lambda *g: read.add(g[1].name) or real(*g))
        node.program(suspect, NLB3)
        await eventually(lambda: AF3 in cache.snapshot.offer.resources)
    assert read == {"intel-fpga-dev.0"}


async def test_a_card_that_hangs_the_poll_hides_no_other(root, node, monkeypatch, no_resync):
    monkeypatch.setattr(scanner, "HUNG_AFTER", 0.1)
    first, second = node.plug(), node.plug()
    async with DeviceCache(discovery(root), poll_interval=0.005, hold_down=0) as cache:

        async def until(expected):
            await eventually(lambda: summary(cache.snapshot.offer) == expected)

        await until({AF0: {"dfl-port.0": None, "dfl-port.1": None}})
        node.fault(first, "hung")
        await until({AF0: {"dfl-port.0": "hung", "dfl-port.1": None}})
        node.program(second, NLB3)
        await until({AF0: {"dfl-port.0": "hung"}, AF3: {"dfl-port.1": None}})
        node.heal(first)
        await until({AF0: {"dfl-port.0": None}, AF3: {"dfl-port.1": None}})


async def test_a_round_that_raises_is_an_alert_and_not_the_last():
    alerts = asyncio.Queue()
    sentry = Sentry(0.001, lambda: iter([1 / 0]), lambda: alerts.put_nowait(None))
    async with background() as tasks:
        tasks.start("sentry", sentry.run())
        await eventually(lambda: alerts.qsize() > 2)


async def test_slow_looks_come_out_of_the_rest_between_rounds(monkeypatch):
    rests = []
    sentry = Sentry(100, lambda: iter([time.sleep(0.01)]), lambda: None)
    monkeypatch.setattr(sentry._relieved, "wait", lambda rest: rests.append(rest) or rests[1:])
    async with background() as tasks:
        tasks.start("sentry", sentry.run())
        await eventually(lambda: len(rests) == 2)
    assert rests[0] == 100
    assert rests[1] <= 99.99


def test_a_change_in_a_sensor_that_rests_is_not_forgotten(root, monkeypatch):
    (root / "temp").write_text("1")
    probe = Probe(discovery(root))
    probe.watch_text(f"{root}/temp", int, rest=60)
    (root / "temp").write_text("2")
    monkeypatch.setattr(probe_module, "monotonic", lambda: 1e12)

    assert [probe.changed(), probe.changed()] == [True, True]


@pytest.mark.parametrize("vacancies", [0, 1])
def test_a_polled_attribute_follows_its_name(root, monkeypatch, vacancies):
    monkeypatch.setattr(polled, "_vacancies", threading.Semaphore(vacancies))
    file, attribute = root / "id", polled.Polled(f"{root}/id")

    def descriptors():
        paths = (f"/proc/self/fd/{name}" for name in os.listdir("/proc/self/fd"))
        return sum(os.path.realpath(path).startswith(str(file)) for path in paths)

    for text in (b"first", b"rewritten"):
        file.write_bytes(text)
        assert [attribute.read(), attribute.read()] == [text, text]
    (root / "new").write_bytes(b"replaced")
    (root / "new").replace(file)
    assert (attribute.read(), descriptors()) == (b"replaced", vacancies)
    file.unlink()
    assert attribute.read() == errno.ENOENT
    file.write_bytes(b"back")
    assert (attribute.read(), descriptors()) == (b"back", vacancies)
    del attribute
    assert descriptors() == 0
