"""The time of work that the daemon cannot do without, with none of its own around it."""

import asyncio
import statistics
import subprocess
import sys
import time
from unittest.mock import patch

import grpc

from benchmarks import bare, chart, measures, sandbox
from benchmarks.bench import Bench
from benchmarks.plugins import Plugin
from fpgaplugin.drivers.linux.polled import Polled

REST_SECONDS = 30
_LIBRARIES = (
    "asyncio, attrs, click, google.protobuf.message_factory, grpc, pyudev, watchdog.observers"
)


def _milliseconds(work):
    """With warm caches, which makes it a lower bound."""

    def once():
        start = time.thread_time()
        work()
        return (time.thread_time() - start) * 1000

    return statistics.median(once() for _ in range(50))


def _polled_attributes():
    with patch("fpgaplugin.drivers.probe.Polled", wraps=Polled) as spy:
        for number in range(16):
            bare.read_card(f"intel-fpga-dev.{number}")
    return [Polled(*call.args) for call in spy.call_args_list]


def _poll_at_rest(attributes):
    start = time.thread_time()
    for _ in range(REST_SECONDS):
        time.sleep(1)
        bare.list_folders()
        for attribute in attributes:
            attribute.read()
    return time.thread_time() - start


async def _at_rest(folder):
    attributes, server = _polled_attributes(), grpc.aio.server()
    server.add_insecure_port(f"unix:{folder}/idle.sock")
    await server.start()
    await asyncio.sleep(10)  # its threads are busier at first
    start = time.process_time()
    poll = await asyncio.to_thread(_poll_at_rest, attributes)
    others = time.process_time() - start - poll
    await server.stop(None)
    return [seconds * 1000 * 60 / REST_SECONDS for seconds in (others, poll)]


def _importing():
    script = f"import {_LIBRARIES}, time; print(time.process_time() * 1000)"
    return min(float(subprocess.check_output([sys.executable, "-c", script])) for _ in range(5))


async def _of_a_bare_plugin(bench):
    plugin = Plugin("bare", [sys.executable, "-m", bare.__name__])
    takes = measures.scrape, measures.hot_plug, measures.hot_plug_160, measures.hot_plug_2560
    rows = [row for take in takes async for row in take(bench, plugin)]
    return [(f"A bare plugin: {name}", *figure) for name, *figure in rows if "p50" in name]


def floors(bench):
    bench.fit(16)
    server, poll = asyncio.run(_at_rest(bench.folder))
    yield "A gRPC server at rest", "ms/min", server
    yield "Listing the folders and reading the polled files, 16 cards", "ms/min", poll
    reading = _milliseconds(lambda: bare.read_card("intel-fpga-dev.0"))
    yield "Reading one card in full", "ms", reading
    yield from asyncio.run(_of_a_bare_plugin(bench))
    yield "Starting Python and importing the daemon's libraries", "ms", _importing()


if __name__ == "__main__":
    sandbox.enter()
    print("| Work | Time |\n| --- | ---: |")
    with sandbox.memory_folder() as folder:
        for name, unit, value in floors(Bench(folder)):
            print(f"| {name} | {chart.number(value)} {unit} |")
