"""The processor time of a plugin at rest: ``python -m benchmarks.idle free|held COMMAND...``.

Each case has a sandbox of its own, so that they can all wait out the same minute.
"""

import asyncio
import sys

from benchmarks import api_server, sandbox
from benchmarks.bench import Bench

SETTLING_SECONDS = 15
IDLE_SECONDS = 60
CASES = {"free": "Idle CPU, 16 cards", "held": "Idle CPU, 16 cards, one device held"}


async def _rest(case, command):
    with sandbox.memory_folder() as folder, api_server.serving(folder) as access:
        # The caller's API server is in another network.
        command = [access if word.startswith("-kubeconfig=") else word for word in command]
        bench = Bench(folder)
        bench.fit(16)
        async with bench.running(command) as (process, _):
            if case == "held":
                await bench.kubelet.allocate(bench.resource, "intel-fpga-port.0", pod="tenant")
            await asyncio.sleep(SETTLING_SECONDS)
            before = sandbox.cpu_seconds(process.pid)
            await asyncio.sleep(IDLE_SECONDS)
            return (sandbox.cpu_seconds(process.pid) - before) * 1000 * 60 / IDLE_SECONDS


async def measure(plugins):
    """Return each plugin with a row."""

    async def one(plugin, case):
        command = [*sandbox.COMMAND, sys.executable, "-m", __spec__.name, case, *plugin.command]
        process = await asyncio.create_subprocess_exec(*command, stdout=asyncio.subprocess.PIPE)
        printed, _ = await process.communicate()
        return plugin, (CASES[case], "ms/min", float(printed))

    return await asyncio.gather(*(one(plugin, case) for case in CASES for plugin in plugins))


if __name__ == "__main__":
    sandbox.enter()
    print(asyncio.run(_rest(sys.argv[1], sys.argv[2:])))
