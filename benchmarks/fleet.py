"""Times `kubectl fpga get cards` on a large fleet, from the start of its process to its end.

One real daemon reports on simulated Alveos, half of them held. A stand-in API server, with TLS,
gives that answer for every node.
"""

import argparse
import asyncio
import resource
import statistics
import subprocess
import sys
import time

from benchmarks import sandbox
from fpgaplugin.routes import CARDS_ROUTE
from fpgaplugin.sim import SimulatedNode
from fpgaplugin.sim.daemon import DaemonProcess
from fpgaplugin.sim.kubelet import StandInKubelet
from tests.support.fleet import Fleet, make_certificate, trusting
from tests.support.waiting import eventually

# With its managed fields, a pod of the chart's is about 12 kB of JSON.
BALLAST = {f"f:field-{n}": {".": {}, "f:name": {}} for n in range(280)}


async def real_answer(root, cards):
    node = SimulatedNode.create(root)
    alveos = [node.plug("xrt") for _ in range(cards)]
    async with (
        StandInKubelet.running(root) as kubelet,
        DaemonProcess.running(node, kubelet.plugin_dir) as daemon,
    ):
        await kubelet.until(
            lambda: [[*its.values()] for its in kubelet.view.values()] == [["Healthy"] * cards]
        )
        for number, alveo in enumerate(alveos[::2]):
            await kubelet.allocate(*kubelet.view, alveo, pod=f"job-{number}")

        async def named():
            _, body = await daemon.get(CARDS_ROUTE)
            return f"job-{number}" in body and body.encode()

        return await eventually(named)


def children_cpu():
    usage = resource.getrusage(resource.RUSAGE_CHILDREN)
    return usage.ru_utime + usage.ru_stime


def once(fleet, rows):
    command = [sys.executable, "-m", "fpgaplugin.kubectl", "get", "cards"]
    start, own, its = time.perf_counter(), time.process_time(), children_cpu()
    shown = subprocess.check_output([*command, f"--kubeconfig={fleet.kubeconfig}"], text=True)
    figures = time.perf_counter() - start, children_cpu() - its, time.process_time() - own
    assert shown.count(" Healthy ") == rows, "some node's cards are not shown"
    return figures


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--nodes", type=int, default=500)
    parser.add_argument("--cards", type=int, default=8)
    parser.add_argument("--latency", type=float, default=0.05, help="of each node, in seconds")
    parser.add_argument("--samples", type=int, default=7)
    given = parser.parse_args()
    sandbox.enter()
    with sandbox.memory_folder() as root:
        answer, certificate = asyncio.run(real_answer(root, given.cards)), make_certificate(root)
        with Fleet.running(root, certificate) as fleet:
            trusting(fleet, certificate)
            fleet.latency = given.latency
            for number in range(given.nodes):
                pod = fleet.add_node(f"node-{number:04}", lambda route: (200, answer))
                pod["metadata"]["managedFields"] = [BALLAST]
            samples = [once(fleet, given.nodes * given.cards) for _ in range(given.samples)]
    print(f"{given.nodes} nodes of {given.cards} cards, {fleet.most_at_once} asked at once at most")
    names = "wall time", "its CPU time", "the stand-in's CPU time"
    for name, seconds in zip(names, zip(*samples, strict=True), strict=True):
        print(f"{name}: median {statistics.median(seconds):.2f} s, worst {max(seconds):.2f} s")


if __name__ == "__main__":
    main()
