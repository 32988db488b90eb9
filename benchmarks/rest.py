"""The processor time of the work that a daemon at rest cannot do without, in ms a minute."""

import asyncio
import sys
import time
from unittest.mock import patch

import grpc

from benchmarks import bare
from benchmarks.bench import KUBELET_DIR
from fpgaplugin.drivers.linux.polled import Polled
from fpgaplugin.kube.pod_resources import SERVICE
from fpgaplugin.sim.kubelet import StandInKubelet
from fpgaplugin.wire import pod_resources_pb2 as api
from fpgaplugin.wire import rpc

ENTRIES = [f"intel-fpga-dev.{number}" for number in range(16)]
# gRPC's threads are busier at first.
_SETTLING_SECONDS = 10


def _every(seconds, work):
    start = time.thread_time()
    for _ in range(60 // seconds):
        time.sleep(seconds)
        work()
    return (time.thread_time() - start) * 1000


def _read_in_full():
    for entry in ENTRIES:
        bare.read_card(entry)


def _poller():
    with patch("fpgaplugin.drivers.probe.Polled", wraps=Polled) as spy:
        _read_in_full()
    attributes = [Polled(*call.args) for call in spy.call_args_list]
    return lambda: (bare.list_folders(), [attribute.read() for attribute in attributes])


async def _grpc(case):
    server = grpc.aio.server()
    server.add_insecure_port(rpc.address(KUBELET_DIR / f"{case}.sock"))
    await server.start()
    async with rpc.channel(KUBELET_DIR / "pod-resources/kubelet.sock") as channel:
        list_pods = rpc.caller(channel, SERVICE, "List")
        await list_pods(api.Question())
        await asyncio.sleep(_SETTLING_SECONDS)
        start = time.process_time()
        for _ in range(12 if case == "held" else 1):
            await asyncio.sleep(5 if case == "held" else 60)
            await list_pods(api.Question())
        took = time.process_time() - start
    await server.stop(None)
    return took * 1000


async def _in_a_process(case):
    command = sys.executable, "-m", __spec__.name, case
    process = await asyncio.create_subprocess_exec(*command, stdout=asyncio.subprocess.PIPE)
    return float((await process.communicate())[0])


async def measure():
    """Call it in a sandbox with 16 cards. Return each name with its time."""
    works = {
        "A gRPC server, with a question to the kubelet once a minute": _in_a_process("free"),
        "The same, with a question every 5 s": _in_a_process("held"),
        "Listing the folders and reading the polled files every second, 16 cards": (
            asyncio.to_thread(_every, 1, _poller())
        ),
        "Reading 16 cards in full every 30 s": asyncio.to_thread(_every, 30, _read_in_full),
    }
    async with StandInKubelet.running(KUBELET_DIR):
        return dict(zip(works, await asyncio.gather(*works.values()), strict=True))


if __name__ == "__main__":
    print(asyncio.run(_grpc(sys.argv[1])))
