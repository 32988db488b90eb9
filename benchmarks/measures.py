"""The measurements. Each yields rows of (name, unit, value), with the plugin as a black box."""

import asyncio
import itertools
import random
import statistics
import sys
import time

import grpc

from benchmarks import load
from benchmarks.bench import KUBELET_DIR
from benchmarks.sandbox import cpu_seconds, status
from fpgaplugin.sim import NLB0, NLB3
from fpgaplugin.wire import device_plugin_pb2 as api
from fpgaplugin.wire import rpc

SETTLING_SECONDS = 35
IDLE_SECONDS = 60
CALL_SECONDS = 3


async def sample(once, most, seconds):
    """Milliseconds of up to ``most`` samples, or as many as fit, but at least five."""
    samples, deadline = [], time.monotonic() + seconds
    while len(samples) < 5 or (len(samples) < most and time.monotonic() < deadline):
        samples.append(await once() * 1000)
    return samples


def p99(samples):
    return sorted(samples)[int(len(samples) * 0.99)]


async def hot_plug(bench, plugin):
    chance = random.Random(1)

    async def once():
        before = bench.devices
        card = bench.node.plug("opae")
        took = await bench.until(lambda: bench.devices > before) - bench.node.appeared_at
        bench.node.unplug(card)
        start = time.perf_counter()
        await bench.until(lambda: bench.devices == before)
        # A plugin that polls has just shown its period. This spreads the plugs evenly over it.
        await asyncio.sleep(0.02 + chance.uniform(0, time.perf_counter() - start))
        return took

    for cards in (16, 256):
        bench.fit(cards)
        async with bench.running(plugin.command):
            samples = await sample(once, 500, plugin.patience)
        yield f"Hot-plug to list, {cards} cards, p50", "ms", statistics.median(samples)
        if cards == 16:
            yield f"Hot-plug to list, {cards} cards, p99", "ms", p99(samples)


async def reprogramming(bench, plugin):
    functions = [NLB0, NLB3]

    async def once():  # straight after the last was noticed, which is the worst moment
        functions.reverse()
        bench.node.program("intel-fpga-port.0", functions[0])
        start = time.perf_counter()
        lists = bench.kubelet.lists

        def moved():
            holding = [
                name
                for name, listed in lists.items()
                if any(d.id == "intel-fpga-port.0" for d in listed.devices)
            ]
            return any(functions[0] in name for name in holding)

        return await bench.until(moved) - start

    bench.fit(16)
    async with bench.running(plugin.command):
        yield "Reprogramming with no event, worst", "ms", max(await sample(once, 10, 20))


async def starting(bench, plugin):
    async def start():
        async with bench.running(plugin.command) as (_, took):
            return took

    async def restart():
        await bench.kubelet.stop()
        await asyncio.sleep(0.25)
        begun = time.perf_counter()
        await bench.kubelet.start()
        took = await bench.until(lambda: bench.devices == 16) - begun
        await asyncio.sleep(0.05)
        return took

    bench.fit(16)
    yield "Start to first list, p50", "ms", statistics.median(await sample(start, 50, 15))
    async with bench.running(plugin.command):
        yield "Kubelet restart to list, p50", "ms", statistics.median(await sample(restart, 30, 10))


def _call_repeatedly(method="Allocate", pause=0):
    """With a blocking client, whose own share of the time is smaller than an asyncio one's."""
    (socket,) = (p for p in KUBELET_DIR.glob("device-plugins/*.sock") if p.name != "kubelet.sock")
    demands = [api.Demands(containers=[{"ids": [f"intel-fpga-port.{n}"]}]) for n in range(16)]
    requests = itertools.cycle(demands if method == "Allocate" else [api.Nothing()])
    options, samples = [("grpc.default_authority", "localhost")], []
    with grpc.insecure_channel(rpc.address(socket), options) as channel:
        call = rpc.caller(channel, api.DESCRIPTOR.services_by_name["DevicePlugin"], method)
        deadline = time.perf_counter() + CALL_SECONDS
        while (start := time.perf_counter()) < deadline:
            call(next(requests))
            samples.append((time.perf_counter() - start) * 1000)
            if pause:
                time.sleep(pause)
    return statistics.median(samples)


async def allocate(bench, plugin):
    bench.fit(16)
    async with bench.running(plugin.command):
        floor = await asyncio.to_thread(_call_repeatedly, "GetDevicePluginOptions")
        yield "A call that does nothing, p50", "ms", floor
        yield "Allocate, p50", "ms", await asyncio.to_thread(_call_repeatedly)
        cold = await asyncio.to_thread(_call_repeatedly, pause=0.02)
        yield "Allocate after 20 ms of rest, p50", "ms", cold
        for kind, name in (("scrape", "while scraped"), ("storm", "in an event storm")):
            if kind == "storm" or plugin.has_metrics:
                other = await asyncio.create_subprocess_exec(
                    sys.executable, "-m", "benchmarks.load", kind, stdout=asyncio.subprocess.PIPE
                )
                assert await other.stdout.readline()
                median = await asyncio.to_thread(_call_repeatedly)
                other.terminate()
                await other.communicate()
                yield f"Allocate {name}, p50", "ms", median


async def idle(bench, plugin):
    bench.fit(16)
    async with bench.running(plugin.command) as (process, _):
        await asyncio.sleep(SETTLING_SECONDS)
        before = cpu_seconds(process.pid)
        await asyncio.sleep(IDLE_SECONDS)
        used = cpu_seconds(process.pid) - before
    yield "Idle CPU, 16 cards", "ms/min", used * 1000 * 60 / IDLE_SECONDS


async def memory(bench, plugin):
    cases = [(16, "", plugin.command), (256, "", plugin.command)]
    for resources, variant, command in [*cases, (16, ", API client on", plugin.command_with_api)]:
        bench.fit(resources, distinct=True)
        async with bench.running(command) as (process, _):
            await asyncio.sleep(6)
            if plugin.has_metrics:
                await asyncio.to_thread(load.scrape)
            yield f"RSS, {resources} resources{variant}", "MiB", status(process.pid, "VmRSS") / 1024


async def scrape(bench, plugin):
    for cards in (16, 256) if plugin.has_metrics else ():
        bench.fit(cards)
        async with bench.running(plugin.command):
            await asyncio.sleep(0.5)
            samples = await sample(lambda: asyncio.to_thread(load.scrape), 50, 10)
        yield f"Scrape, {cards} cards, p50", "ms", statistics.median(samples)


ALL = [hot_plug, reprogramming, starting, allocate, idle, memory, scrape]
