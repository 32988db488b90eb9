"""Does random things to the real daemon for a long time, and checks that nothing drifts."""

import argparse
import asyncio
import os
import random
import sys
import time
from collections import Counter

from benchmarks import sandbox
from benchmarks.soak_world import World
from fpgaplugin.sim import SimulatedNode
from fpgaplugin.sim.daemon import DaemonProcess
from fpgaplugin.sim.kubelet import StandInKubelet
from tests.support.tenants import Daemons, TwoHolders

WEIGHTS = {
    "plug_or_unplug": 300,
    "reprogram": 250,
    "fault_or_heal": 250,
    "allocate": 130,
    "release": 25,
    "renumber": 25,
    "scrape": 25,
    "reload": 20,
    "restart_the_kubelet": 10,
    "recover": 10,
    "hang_briefly": 10,
    "flood": 5,
}
OPERATIONS_PER_CHECK = 100
#: The share of the operations among which the daemon is killed, once for each check.
WITH_KILLS = 0.4
PATIENCE = 60
#: Bounded caches fill for longer than a short run's warm-up, and gRPC's thread pool breathes.
ALLOWANCE = {"RSS KiB": 6144, "peak RSS KiB": 8192, "threads": 2}
QUIET_SECONDS = 2
# A namespace's time on a resource is kept for a day after its last pod, by design.
NOT_COUNTED = ("#", "fpgaplugin_device_seconds_total")


class Failed(Exception):
    pass


async def settle(problems):
    """Wait until an async function has no more problems to report."""
    deadline = time.monotonic() + PATIENCE
    while found := await problems():
        if time.monotonic() > deadline:
            raise Failed("\n".join(found))
        await asyncio.sleep(0.01)


class Soak:
    def __init__(self, world, daemons):
        self.world, self.daemons, self.done = world, daemons, Counter()

    @property
    def daemon(self):
        return self.daemons.current

    async def agree(self, **how):
        async def problems():
            return [*self.world.disagreements(**how)]

        # A daemon that has never had an answer offers nothing. A blank one will do.
        self.world.kubelet.pods.failing, self.world.kubelet.pods.delay = False, 0
        await settle(problems)
        await self.world.tenants.covet()

    async def replace_the_daemon(self, *, cdi):
        self.require_silence(since=len(self.daemon.log))
        await self.daemons.kill()
        await self.daemons.start(f"--cdi={cdi}")
        await self.daemon.metrics_port()
        self.done["kill_the_daemon"] += 1

    def require_silence(self, since):
        if noise := self.daemon.log[since:] or [x for x in self.daemon.log if " ERROR " in x]:
            raise Failed("it logged an error, or logged at rest:\n" + "\n".join(noise[:10]))

    async def scrape(self):
        status, text = await self.daemon.get("/metrics")
        if status != 200:
            raise Failed(f"/metrics answered {status}")
        return text

    async def churn(self, operations, *, kills=False):
        for count in range(1, operations + 1):
            if kills and count % OPERATIONS_PER_CHECK == OPERATIONS_PER_CHECK // 2:
                await self.replace_the_daemon(cdi=self.world.chance.random() < 0.5)
            (name,) = self.world.chance.choices([*WEIGHTS], [*WEIGHTS.values()])
            await getattr(self if name == "scrape" else self.world, name)()
            self.done[name] += 1
            await asyncio.sleep(0)
            if count % OPERATIONS_PER_CHECK == 0:
                await self.agree()

    async def come_to_rest(self):
        async def holders():
            return [line for line in (await self.scrape()).splitlines() if "holder_pod=" in line]

        await self.world.reset()
        await self.agree(at_rest=True)
        await settle(holders)

    async def footprint(self):
        pid, metrics = self.daemon.process.pid, await self.scrape()
        names = [*os.scandir(self.world.kubelet.plugin_dir)]
        # Whether a socket has its one spare name depends on when the kubelet last restarted.
        spares = [n for n in Counter(name.inode() for name in names).values() if n > 1]
        return {
            "RSS KiB": sandbox.status(pid, "VmRSS"),
            "peak RSS KiB": sandbox.status(pid, "VmHWM"),
            "threads": sandbox.status(pid, "Threads"),
            "descriptors": len(os.listdir(f"/proc/{pid}/fd")),
            "sockets": len(names) - len(spares),
            "series": sum(not line.startswith(NOT_COUNTED) for line in metrics.splitlines()),
        }

    async def run(self, operations, *, cdi):
        with_kills = int(operations * WITH_KILLS)
        await self.churn(with_kills, kills=True)
        await self.come_to_rest()
        # Only a process that lasts can show a leak.
        await self.replace_the_daemon(cdi=cdi)
        # The baseline follows a warm-up, so that late imports and caches are in it.
        await self.churn(max(operations // 20, OPERATIONS_PER_CHECK))
        await self.come_to_rest()
        before = await self.footprint()
        await self.churn(operations - with_kills)
        await self.come_to_rest()

        async def growth():
            now = await self.footprint()
            grown = [name for name in now if now[name] > before[name] + ALLOWANCE.get(name, 0)]
            return [f"{name} grew from {before[name]} to {now[name]}" for name in grown]

        await settle(growth)
        after, lines = await self.footprint(), len(self.daemon.log)
        await asyncio.sleep(QUIET_SECONDS)
        self.require_silence(since=lines)
        print(f"{self.done.total()} operations: {dict(self.done.most_common())}")
        print(f"{lines} log lines, none at rest")
        for name in before:
            print(f"{name}: {before[name]} before, {after[name]} after")


async def soak(operations, seed, cdi):
    with sandbox.memory_folder() as root:
        node, config = SimulatedNode.create(root), root / "etc/config.yaml"
        # Quick timers, so that a check does not mostly wait.
        flags = [f"--config={config}", "--poll-interval=20ms", "--hold-down=20ms"]
        flags += [f"--state-dir={root}/state", f"--cdi-dir={root}/cdi"]

        def serve(*more):
            return DaemonProcess.running(node, kubelet.plugin_dir, [*flags, *more])

        async with (
            StandInKubelet.running(root, checkpoint=True) as kubelet,
            Daemons(serve) as daemons,
        ):
            world = World(node, kubelet, config, random.Random(seed))
            await world.reset()
            await daemons.start(f"--cdi={cdi}")
            try:
                await Soak(world, daemons).run(operations, cdi=cdi)
            except (Failed, TwoHolders) as failure:
                print(*daemons.current.log[-40:], f"\nFAILED: {failure}", sep="\n", file=sys.stderr)
                return 1
            return await daemons.current.stop()


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--operations", type=int, default=100_000)
    parser.add_argument("--seed", type=int, default=1)
    parser.add_argument("--cdi", action=argparse.BooleanOptionalAction, default=True)
    arguments = parser.parse_args()
    sandbox.enter()
    sys.exit(asyncio.run(soak(arguments.operations, arguments.seed, arguments.cdi)))


if __name__ == "__main__":
    main()
