import asyncio
import logging
import sys
import time
from http import HTTPStatus
from types import SimpleNamespace

import pytest
from prometheus_client import Counter, Histogram, generate_latest
from prometheus_client.parser import text_string_to_metric_families

from fpgaplugin.metrics.counters import new_registry
from fpgaplugin.metrics.exposition import collected, family, labels
from fpgaplugin.metrics.http import Endpoint
from fpgaplugin.metrics.scrape import scrape
from fpgaplugin.metrics.usage import Ledger
from tests.support.waiting import eventually


@pytest.fixture
async def slow(caplog):
    """A route that answers once it is allowed to, and the means to ask for it."""
    caplog.set_level(logging.INFO, "fpgaplugin")
    calls, allowed, writers = [], asyncio.Event(), []

    async def route():
        calls.append(asyncio.current_task())
        await allowed.wait()
        return HTTPStatus.OK, b"answer %d" % len(calls)

    async def quick():
        return HTTPStatus.OK, b""

    async def send(path):
        reader, writer = await asyncio.open_connection(*listening.args)
        writers.append(writer)
        writer.write(b"GET %s HTTP/1.0\r\n\r\n" % path)
        return reader, writer

    async def catch_up():
        await (await send(b"/quick"))[0].read()

    async def ask():
        client = await send(b"/slow")
        await catch_up()
        return client

    task = asyncio.create_task(Endpoint("127.0.0.1", 0, {"/slow": route, "/quick": quick}).run())
    (listening,) = await eventually(lambda: caplog.records)
    yield SimpleNamespace(ask=ask, catch_up=catch_up, calls=calls, allow=allowed.set)
    for writer in writers:
        writer.close()
    task.cancel()
    await asyncio.gather(task, return_exceptions=True)


async def test_clients_that_ask_at_once_share_an_answer_and_a_later_one_gets_its_own(slow):
    (_, leaver), *stayers = [await slow.ask() for _ in range(4)]
    leaver.close()
    await slow.catch_up()
    slow.allow()

    assert [(await reader.read())[-8:] for reader, _ in stayers] == [b"answer 1"] * 3
    assert (await (await slow.ask())[0].read()).endswith(b"answer 2")


async def test_an_answer_whose_client_has_gone_is_dropped(slow):
    _, writer = await slow.ask()
    writer.close()

    await eventually(slow.calls[0].cancelled)


async def test_a_client_that_closes_only_its_own_half_is_answered(slow):
    reader, writer = await slow.ask()
    writer.write_eof()
    opening = await reader.read(1)
    slow.allow()

    answer = opening + await reader.read()
    assert (answer[:17], answer[-8:]) == (b"HTTP/1.1 200 OK\r\n", b"answer 1")


def test_a_registry_is_written_as_the_library_writes_it():
    registry = new_registry()
    Counter("a", "Text.", ["z", "y"], registry=registry).labels("1", 'a"b\\').inc(1e9)
    Histogram("b", "Text.", registry=registry).observe(0.3)
    metrics = [*registry.collect()]

    expected = generate_latest(SimpleNamespace(collect=lambda: metrics)).decode()
    assert "".join(map(collected, metrics)) == expected


def test_a_label_stays_text_and_no_series_comes_twice():
    odd = labels(model='a"} 1\n\\', number=1, absent=None)
    samples = [(odd, 1), (odd, 2), (labels(number=True), 3)]

    (metric,) = text_string_to_metric_families(family("a", "Text.", samples))
    assert [(sample.labels, sample.value) for sample in metric.samples] == [
        ({"model": 'a"} 1\\n\\', "number": "1"}, 1),
        ({"number": "True"}, 3),
    ]


async def test_the_labels_of_pods_that_have_gone_are_not_kept():
    pods = [f"pod-{number}" for number in range(1000)]
    unused = sys.getrefcount(pods[0])
    family("holder", "", [(labels(pod=pod), 1) for pod in pods])
    await scrape(new_registry(), Ledger(time.monotonic), None)
    references = sys.getrefcount(pods[0])  # apart, since pytest's assert holds one more
    assert references == unused
