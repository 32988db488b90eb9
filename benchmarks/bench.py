"""The bench that a plugin is put on. It sees a node at the standard paths, and nothing else."""

import asyncio
import time
from contextlib import asynccontextmanager
from pathlib import Path

from benchmarks.sandbox import mount
from fpgaplugin.sim import NLB0, SimulatedNode
from fpgaplugin.sim.daemon import clean_environment
from fpgaplugin.sim.kubelet import StandInKubelet
from fpgaplugin.tasks import background

KUBELET_DIR = Path("/var/lib/kubelet")
NODE_NAME = "bench"


class PluginEnded(Exception):
    pass


class TimedNode(SimulatedNode):
    """Notes when a card enters its class, which is before any event about it is sent."""

    appeared_at = 0.0

    def _put(self, path, content):
        if path.parent.name == "fpga" and path.parent.parent.name == "class":
            self.appeared_at = time.perf_counter()
        super()._put(path, content)


class Bench:
    """All cards are under OPAE, the one driver that every Intel plugin knows."""

    def __init__(self, folder):
        self.log = folder / "plugin.log"
        self.node = TimedNode.create(folder)
        for name in ("null", "urandom"):
            (self.node.dev / name).touch()
            mount("--bind", f"/dev/{name}", self.node.dev / name)
        mount("--rbind", self.node.dev, "/dev")
        mount("--bind", self.node.sysfs, "/sys")
        mount("-t", "tmpfs", "none", KUBELET_DIR.parent)
        self.kubelet = None
        self.listed_at = 0.0

    def fit(self, cards, *, distinct=False):
        """Have this many cards, with one function or with one each."""
        for card in self.node.cards():
            self.node.unplug(card.address)
        for slot in range(cards):
            self.node.plug("opae", function=f"{slot + 1:032x}" if distinct else NLB0)

    @property
    def devices(self):
        return sum(len(listed.devices) for listed in self.kubelet.lists.values())

    async def until(self, condition):
        """Return when the list arrived that made the condition true."""
        await self.kubelet.until(condition, timeout=120)
        return self.listed_at

    @asynccontextmanager
    async def running(self, command):
        """Yield the plugin's process once it has listed every card, and how long that took."""
        cards = len(self.node.cards())
        async with StandInKubelet.running(KUBELET_DIR) as self.kubelet:
            self.kubelet.on_list = self._note_time
            with self.log.open("w") as log:
                start = time.perf_counter()
                process = await asyncio.create_subprocess_exec(
                    *command,
                    env=clean_environment() | {"NODE_NAME": NODE_NAME},
                    stdout=log,
                    stderr=log,
                )
            try:
                async with background() as tasks:
                    tasks.start("plugin", self._must_stay_up(process))
                    yield process, await self.until(lambda: self.devices == cards) - start
            finally:
                if process.returncode is None:
                    process.terminate()
                await process.wait()

    async def _must_stay_up(self, process):
        status = await process.wait()
        raise PluginEnded(f"the plugin ended with status {status}: {self.log.read_text()[-2000:]}")

    def _note_time(self, resource, listed):
        self.listed_at = time.perf_counter()
