"""``fpgaplugin demo``"""

import asyncio
import re
import tempfile
import time
from collections.abc import Callable
from functools import partial
from pathlib import Path

import click
from rich.text import Text

from fpgaplugin.cli import display, options, signals
from fpgaplugin.sim import NLB0, NLB3, SHELL, SimulatedNode, SimulationError
from fpgaplugin.sim.daemon import DaemonProcess
from fpgaplugin.sim.kubelet import StandInKubelet

_FIRST, _SECOND = (f"intel.com/fpga-{function}" for function in (NLB0, NLB3))
_ALVEO = f"amd.com/{SHELL}-0"
_METRICS = re.compile(
    r"fpgaplugin_(devices|diffs_total|allocations_total|device_holder|temperature_celsius)\{"
)


class _Tour:
    def __init__(self, node: SimulatedNode, kubelet: StandInKubelet, daemon: DaemonProcess) -> None:
        self._node, self._kubelet, self._daemon = node, kubelet, daemon
        self._out = display.console()
        self._steps = 0
        self._step_began = 0.0

    async def run(self) -> None:
        node, kubelet = self._node, self._kubelet
        await self._announce("The daemon starts on a node with one card.")
        await self._show(lambda: _FIRST in kubelet.view)

        await self._announce("A second card is plugged in.")
        second = node.plug()
        await self._show(lambda: self._health(_FIRST, "dfl-port.1") == "Healthy")

        await self._announce("A pod asks for one, and gets its node and variables.")
        grant = await kubelet.allocate(_FIRST, "dfl-port.0", pod="trainer")
        for name in ("FPGA_DEVICE_NODES", "FPGA_PCI_ADDRESSES", "FPGA_MODELS", "FPGA_FUNCTION_IDS"):
            self._out.print(f"   {name}={grant.variables[name]}")

        await self._announce(
            "The free card is reprogrammed. That sends no event; the poll sees it."
        )
        node.program("dfl-port.1", NLB3)
        await self._show(lambda: self._health(_SECOND, "dfl-port.1") == "Healthy")

        await self._announce("It overheats. It keeps its name, and the daemon says why.")
        node.fault(second, "hot")
        await self._show(lambda: self._health(_SECOND, "dfl-port.1") == "Unhealthy")
        await self._show_reason("overheated")

        await self._announce("It is unplugged.")
        node.unplug(second)
        await self._show(lambda: _SECOND not in kubelet.view)

        await self._announce("An AMD Alveo is plugged in. One daemon serves both vendors.")
        alveo = node.plug("xrt")
        await self._show(lambda: self._health(_ALVEO, alveo) == "Healthy")

        await self._announce("A design trips its firewall, and the daemon gives the cure.")
        node.fault(alveo, "firewall")
        await self._show(lambda: self._health(_ALVEO, alveo) == "Unhealthy")
        await self._show_reason("firewall")

        await self._announce("The kubelet restarts.")
        await kubelet.restart()
        await self._show(lambda: {_FIRST, _ALVEO} <= kubelet.view.keys())

        await self._announce("Prometheus scrapes /metrics. Some of what it gets:")
        _, metrics = await self._daemon.get("/metrics")
        for line in filter(_METRICS.match, metrics.splitlines()):
            self._out.print(f"   {line}")

    def _health(self, resource: str, device: str) -> str | None:
        return self._kubelet.view.get(resource, {}).get(device)

    async def _announce(self, text: str) -> None:
        if self._steps and self._out.is_terminal:
            await asyncio.sleep(0.8)  # time to read
        self._steps += 1
        self._out.print(f"\n{self._steps}. {text}", style="bold")
        self._step_began = time.monotonic()

    async def _show_reason(self, reason: str) -> None:
        logged = await self._daemon.logged(rf"\(({reason}.*)\)")
        self._out.print(f"   {logged[1]}", style="red")

    async def _show(self, expected: Callable[[], bool]) -> None:
        await self._kubelet.until(expected)
        waited = (time.monotonic() - self._step_began) * 1000
        self._out.print(f"   After {waited:.0f} ms the kubelet sees:", style="dim")
        for resource, devices in sorted(self._kubelet.view.items()):
            listed = [
                Text.assemble(f"{device} ", (health, "green" if health == "Healthy" else "red"))
                for device, health in devices.items()
            ]
            self._out.print(Text.assemble(f"   {resource}  ", Text(", ").join(listed)))


async def _demo(root: Path) -> None:
    node = SimulatedNode.create(root)
    node.plug()
    async with (
        StandInKubelet.running(root) as kubelet,
        DaemonProcess.running(node, kubelet.plugin_dir) as daemon,
    ):
        click.echo("The real daemon, with simulated cards and a stand-in kubelet.")
        await _Tour(node, kubelet, daemon).run()


@click.command()
def demo() -> None:
    """See the daemon at work, with no hardware and no root."""
    # A socket's path is limited to 107 bytes, which a long TMPDIR would use up.
    parent = None if len(tempfile.gettempdir()) < 40 else "/tmp"
    with (
        tempfile.TemporaryDirectory(prefix="fpga-", dir=parent) as root,
        options.failing_on(SimulationError, TimeoutError),
    ):
        signals.run_until_stopped(partial(_demo, Path(root)))
