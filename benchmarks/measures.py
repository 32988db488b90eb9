"""The measurements. Each yields rows of (name, unit, value), with the plugin as a black box."""

import asyncio
import itertools
import json
import random
import statistics
import subprocess
import sys
import time
from contextlib import asynccontextmanager
from functools import partial

import grpc

from benchmarks import load
from benchmarks.bad_snapshots import bad_snapshots
from benchmarks.bench import KUBELET_DIR
from benchmarks.sandbox import status
from fpgaplugin.sim import NLB0, NLB3
from fpgaplugin.wire import device_plugin_pb2 as api
from fpgaplugin.wire import rpc

CALL_SECONDS = 1.5
PORT = "intel-fpga-port.0"
# A child inherits its parent's peak, so a small parent has to stand between us and it.
_PEAK_OF_A_REFUSAL = """import resource, subprocess, sys
assert subprocess.run(sys.argv[1:], stderr=subprocess.DEVNULL).returncode == 2
print(resource.getrusage(resource.RUSAGE_CHILDREN).ru_maxrss)"""


async def sample(once, most, seconds):
    """Milliseconds of up to ``most`` samples, or as many as fit, but at least five."""
    samples, deadline = [], time.monotonic() + seconds
    while len(samples) < 5 or (len(samples) < most and time.monotonic() < deadline):
        samples.append(await once() * 1000)
    return samples


def p99(samples):
    return sorted(samples)[int(len(samples) * 0.99)]


async def _plug_and_unplug(bench, chance):
    before = bench.devices
    bench.node.push()
    took = await bench.until(lambda: bench.devices > before) - bench.node.appeared_at
    bench.node.pop()
    start = time.perf_counter()
    await bench.until(lambda: bench.devices == before)
    # A plugin that polls has just shown its period. This spreads the plugs evenly over it.
    await asyncio.sleep(0.02 + chance.uniform(0, time.perf_counter() - start))
    return took


async def _hot_plugs(bench, plugin, cards):
    bench.fit(cards)
    async with bench.running(plugin.command):
        once = partial(_plug_and_unplug, bench, random.Random(1))
        return await sample(once, 500, plugin.patience)


async def hot_plug(bench, plugin):
    samples = await _hot_plugs(bench, plugin, 16)
    yield "Hot-plug to list, 16 cards, p50", "ms", statistics.median(samples)
    yield "Hot-plug to list, 16 cards, p99", "ms", p99(samples)


async def hot_plug_160(bench, plugin):
    samples = await _hot_plugs(bench, plugin, 160)
    yield "Hot-plug to list, 160 cards, p50", "ms", statistics.median(samples)


async def hot_plug_2560(bench, plugin):
    samples = await _hot_plugs(bench, plugin, 2560)
    yield "Hot-plug to list, 2,560 cards, p50", "ms", statistics.median(samples)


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
        yield "Reprogramming with no event, worst", "ms", max(await sample(once, 5, 0))
    bench.fit(0)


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
    yield "Start to first list, p50", "ms", statistics.median(await sample(start, 50, 6))
    async with bench.running(plugin.command):
        yield "Kubelet restart to list, p50", "ms", statistics.median(await sample(restart, 30, 3))


def _call_repeatedly(method="Allocate", pause=0, seconds=CALL_SECONDS):
    """With a blocking client, whose own share of the time is smaller than an asyncio one's."""
    (socket,) = (p for p in KUBELET_DIR.glob("device-plugins/*.sock") if p.name != "kubelet.sock")
    demands = [api.Demands(containers=[{"ids": [f"intel-fpga-port.{n}"]}]) for n in range(16)]
    requests = itertools.cycle(demands if method == "Allocate" else [api.Nothing()])
    options, samples = [("grpc.default_authority", "localhost")], []
    with grpc.insecure_channel(rpc.address(socket), options) as channel:
        call = rpc.caller(channel, api.DESCRIPTOR.services_by_name["DevicePlugin"], method)
        deadline = time.perf_counter() + seconds
        while (start := time.perf_counter()) < deadline:
            call(next(requests))
            samples.append((time.perf_counter() - start) * 1000)
            if pause:
                time.sleep(pause)
    return samples


async def _median_call(*arguments, **keywords):
    return statistics.median(await asyncio.to_thread(_call_repeatedly, *arguments, **keywords))


@asynccontextmanager
async def _under(kind):
    other = await asyncio.create_subprocess_exec(
        sys.executable, "-m", "benchmarks.load", kind, stdout=asyncio.subprocess.PIPE
    )
    assert await other.stdout.readline()
    yield
    other.terminate()  # which raises if the load has failed
    await other.communicate()


async def allocate(bench, plugin):
    bench.fit(16)
    async with bench.running(plugin.command):
        yield "A call that does nothing, p50", "ms", await _median_call("GetDevicePluginOptions")
        yield "Allocate, p50", "ms", await _median_call()
        yield "Allocate after 20 ms of rest, p50", "ms", await _median_call(pause=0.02)
        for kind, name in (("scrape", "while scraped"), ("storm", "in an event storm")):
            if kind == "storm" or plugin.is_ours:
                async with _under(kind):
                    yield f"Allocate {name}, p50", "ms", await _median_call()


async def crowd(bench, plugin):
    if plugin.is_ours:
        bench.fit(160)
        async with bench.running(plugin.command), _under("crowd"):
            # The pause keeps the quick calls between two crowds from outnumbering the rest.
            samples = await asyncio.to_thread(_call_repeatedly, pause=0.01, seconds=4)
        yield f"Allocate during {load.CROWD} scrapes at once, 160 cards, p99", "ms", p99(samples)


async def patterns(bench, plugin):
    if not plugin.is_ours:
        return
    shapes = itertools.cycle(["{:032x}", "serial-{}-*", "*:{:04x}:00.?"])
    config = bench.folder / "patterns.yaml"
    config.write_text(json.dumps({"ignore": [next(shapes).format(n) for n in range(5000)]}))
    bench.fit(16)
    async with bench.running([*plugin.command, f"--config={config}"]):
        await bench.kubelet.call(bench.resource, "GetDevicePluginOptions", api.Nothing())
        calls = asyncio.create_task(asyncio.to_thread(_call_repeatedly, pause=0.001, seconds=2))
        while not calls.done():
            await _plug_and_unplug(bench, random.Random(1))
        yield "Allocate during hot-plugs, 5,000 `ignore` patterns, worst", "ms", max(calls.result())


async def memory(bench, plugin):
    cases = (16, "", ()), (16, ", API client on", plugin.api_flags), (256, "", ())
    for resources, variant, flags in cases:
        bench.fit(resources, distinct=True)
        async with bench.running([*plugin.command, *flags]) as (process, _):
            await asyncio.sleep(2.5)
            if plugin.is_ours:
                await asyncio.to_thread(load.scrape)
            yield f"RSS, {resources} resources{variant}", "MiB", status(process.pid, "VmRSS") / 1024


async def scrape(bench, plugin):
    for cards in (16, 256) if plugin.is_ours else ():
        bench.fit(cards)
        async with bench.running(plugin.command):
            await asyncio.sleep(0.5)
            samples = await sample(lambda: asyncio.to_thread(load.scrape), 50, 2)
        yield f"Scrape, {cards} cards, p50", "ms", statistics.median(samples)


async def _output_of(bench, *command):
    run = partial(subprocess.check_output, command, env=bench.environment, text=True)
    return await asyncio.to_thread(run)


async def listing(bench, plugin):
    async def once():
        start = time.perf_counter()
        assert (await _output_of(bench, *plugin.command, "list")).count("Healthy") == 16
        return time.perf_counter() - start

    if plugin.is_ours:
        bench.fit(16)
        async with bench.running(plugin.command):
            samples = await sample(once, 20, 4)
        yield "`list` with the daemon running, p50", "ms", statistics.median(samples)


async def next_pod(bench, plugin):
    names = itertools.count()

    async def once():
        kubelet, start = bench.kubelet, time.perf_counter()
        kubelet.containers.clear()
        await kubelet.until(lambda: kubelet.view[bench.resource][PORT] == "Healthy")
        await kubelet.allocate(bench.resource, PORT, pod=f"pod-{next(names)}")
        if kubelet.options[bench.resource].wants_pre_start:
            await kubelet.call(bench.resource, "PreStartContainer", api.DeviceIds(ids=[PORT]))
        took = time.perf_counter() - start
        await asyncio.sleep(0.3)
        return took

    for level in ("none", "reset") if plugin.cleans else ("none",):
        bench.fit(16)
        flags = [f"--state-dir={bench.folder}/{plugin.name}-{level}"] if plugin.is_ours else []
        flags += [f"--clean={level}"] if plugin.cleans else []
        async with bench.running([*plugin.command, *flags], checkpoint=True):
            await once()
            samples = await sample(once, 5, 0)
        (KUBELET_DIR / "device-plugins/kubelet_internal_checkpoint").unlink()
        yield f"A pod's end to the next one's start, `--clean {level}`, worst", "ms", max(samples)


async def bad_snapshot(bench, plugin):
    file, peaks = bench.folder / "snapshot.txt", []
    for text in bad_snapshots() if plugin.is_ours else ():
        file.write_text(text)
        command = *plugin.command, "list", f"--snapshot={file}"
        peaks.append(await _output_of(bench, sys.executable, "-c", _PEAK_OF_A_REFUSAL, *command))
    if peaks:
        yield "Peak RSS in refusing a bad snapshot", "MiB", max(map(int, peaks)) / 1024


ALL = [
    hot_plug,
    hot_plug_160,
    hot_plug_2560,
    patterns,
    reprogramming,
    starting,
    allocate,
    crowd,
    scrape,
    listing,
    next_pod,
    memory,
    bad_snapshot,
]
