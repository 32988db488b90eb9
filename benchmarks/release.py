"""Times how long a device that is waiting on a pod takes to turn Healthy once that pod ends."""

import argparse
import asyncio
import os
import random
import statistics
import time

from benchmarks import sandbox
from fpgaplugin.sim import NLB0, NLB3, SimulatedNode
from fpgaplugin.sim.daemon import DaemonProcess
from fpgaplugin.sim.kubelet import StandInKubelet
from tests.support.names import AF0, AF3
from tests.support.tenants import Tenants

PORT = "dfl-port.0"


async def once(node, kubelet, tenants, *, init, rest):
    ((resource, _),) = tenants.free()
    await tenants.admit(resource, PORT, init=init)
    function, waiting = (NLB3, AF3) if resource == AF0 else (NLB0, AF0)
    node.program(PORT, function)
    await kubelet.until(lambda: kubelet.view == {waiting: {PORT: "Unhealthy"}})
    await asyncio.sleep(rest)
    tenants.release(*tenants.grants)
    start = time.perf_counter()
    await kubelet.until(lambda: kubelet.view == {waiting: {PORT: "Healthy"}})
    return time.perf_counter() - start


async def measure(samples, *, checkpoint, init):
    chance = random.Random(1)
    with sandbox.memory_folder() as root:
        node = SimulatedNode.create(root)
        node.plug()
        async with StandInKubelet.running(root, checkpoint=checkpoint) as kubelet:
            tenants = Tenants(node, kubelet)
            async with DaemonProcess.running(node, kubelet.plugin_dir):
                await kubelet.until(tenants.free)
                await asyncio.sleep(2.5)  # or the pod that is there already may be the holder
                # The rests spread the pods' ends evenly over the time between two questions.
                rests = [chance.uniform(1, 1.5) for _ in range(samples)]
                took = [await once(node, kubelet, tenants, init=init, rest=x) for x in rests]
    print(
        f"{'an init' if init else 'a main'} container, {'a' if checkpoint else 'no'} checkpoint: "
        f"p50 {statistics.median(took):.2f} s, worst {max(took):.2f} s"
    )


async def measure_all(samples):
    """At once, since each mostly waits."""
    cases = [{"checkpoint": a, "init": b} for a in (True, False) for b in (False, True)]
    await asyncio.gather(*(measure(samples, **case) for case in cases))
    print(f"load average {os.getloadavg()[0]:.1f} on {os.cpu_count()} cores")


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--samples", type=int, default=20)
    samples = parser.parse_args().samples
    sandbox.enter()
    asyncio.run(measure_all(samples))


if __name__ == "__main__":
    main()
