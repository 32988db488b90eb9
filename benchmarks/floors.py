"""The time of work that the daemon cannot do without, with none of its own around it."""

import asyncio
import subprocess
import sys

from benchmarks import bare, chart, measures, rest, sandbox
from benchmarks.bench import Bench
from benchmarks.plugins import Plugin

_LIBRARIES = (
    "asyncio, attrs, click, google.protobuf.message_factory, grpc, pyudev, watchdog.observers"
)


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
    yield from ((name, "ms/min", took) for name, took in asyncio.run(rest.measure()).items())
    yield from asyncio.run(_of_a_bare_plugin(bench))
    yield "Starting Python and importing the daemon's libraries", "ms", _importing()


if __name__ == "__main__":
    sandbox.enter()
    print("| Work | Time |\n| --- | ---: |")
    with sandbox.memory_folder() as folder:
        for name, unit, value in floors(Bench(folder)):
            print(f"| {name} | {chart.number(value)} {unit} |")
