"""The bench that a plugin is put on. It sees a node at the standard paths, and nothing else."""

import asyncio
import time
from contextlib import asynccontextmanager
from pathlib import Path

from benchmarks.sandbox import mount
from fpgaplugin.sim import INTERFACE, NLB0, SimulatedCard, SimulatedNode
from fpgaplugin.sim.daemon import clean_environment
from fpgaplugin.sim.kubelet import StandInKubelet
from fpgaplugin.tasks import background

KUBELET_DIR = Path("/var/lib/kubelet")
NODE_NAME = "bench"


class PluginEnded(Exception):
    pass


class TimedNode(SimulatedNode):
    """Notes when a card enters its class, which is before any event about it is sent.

    Cards leave it in the reverse order of their coming, so it need search for no number or name.
    """

    appeared_at = 0.0
    count = 0

    def push(self, function=NLB0):
        self._change(None, self._card(self.count, function))
        self.count += 1

    def pop(self):
        self.count -= 1
        self._change(self._load(self.count), None)

    def _card(self, slot, function):
        numbers = {"fme": [slot], "port": [slot]}
        return SimulatedCard(
            driver="opae", slot=slot, numbers=numbers, functions=[function], interface=INTERFACE
        )

    def _put(self, path, content):
        if path.parent.name == "fpga" and path.parent.parent.name == "class":
            self.appeared_at = time.perf_counter()
        super()._put(path, content)


class Bench:
    """All cards are under OPAE, the one driver that every Intel plugin knows."""

    def __init__(self, folder):
        self.folder = folder
        self.log = folder / "plugin.log"
        self.node = TimedNode.create(folder)
        for name in ("null", "urandom"):
            (self.node.dev / name).touch()
            mount("--bind", f"/dev/{name}", self.node.dev / name)
        mount("--rbind", self.node.dev, "/dev")
        mount("--bind", self.node.sysfs, "/sys")
        mount("-t", "tmpfs", "none", KUBELET_DIR.parent)
        mount("-t", "tmpfs", "none", "/run")  # for the daemon's control socket
        self.environment = clean_environment() | {"NODE_NAME": NODE_NAME}
        self.kubelet = None
        self.listed_at = 0.0
        self._distinct = False

    def fit(self, cards, *, distinct=False):
        """Have this many cards, with one function or with one each."""
        while self.node.count > (cards if distinct == self._distinct else 0):
            self.node.pop()
        while self.node.count < cards:
            self.node.push(f"{self.node.count + 1:032x}" if distinct else NLB0)
        self._distinct = distinct

    @property
    def resource(self):
        (name,) = self.kubelet.lists
        return name

    @property
    def devices(self):
        return sum(len(listed.devices) for listed in self.kubelet.lists.values())

    async def until(self, condition):
        """Return when the list arrived that made the condition true."""
        await self.kubelet.until(condition, timeout=120)
        return self.listed_at

    @asynccontextmanager
    async def running(self, command, *, checkpoint=False):
        """Yield the plugin's process once it has listed every card, and how long that took."""
        cards = self.node.count
        async with StandInKubelet.running(KUBELET_DIR, checkpoint=checkpoint) as self.kubelet:
            self.kubelet.on_list = self._note_time
            with self.log.open("w") as log:
                start = time.perf_counter()
                process = await asyncio.create_subprocess_exec(
                    *command,
                    env=self.environment,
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
