"""Draws `kubectl fpga get cards` as cards.svg: ``.venv/bin/python -m docs.images.cards``.

Two real daemons serve simulated cards, behind a stand-in API server.
"""

import asyncio
import sys
import tempfile
from contextlib import AsyncExitStack
from pathlib import Path

from docs.images.picture import draw
from fpgaplugin.reports import CARDS_ROUTE
from fpgaplugin.sim import SimulatedNode
from fpgaplugin.sim.daemon import DaemonProcess
from fpgaplugin.sim.kubelet import StandInKubelet
from tests.support import commands
from tests.support.fleet import Fleet, refusal
from tests.support.waiting import eventually


async def answer_of(root, holder, fault=None):
    """A node whose first card is held, and whose last has the fault or else is cordoned."""
    node = SimulatedNode.create(root)
    first, _, _, last = (
        node.plug("xrt"),
        node.plug("xrt"),
        node.plug(),
        node.plug("xrt", fault=fault),
    )
    state = f"--state-dir={root}/state"
    async with AsyncExitStack() as stack:
        kubelet = await stack.enter_async_context(StandInKubelet.running(root))
        daemon = await stack.enter_async_context(
            DaemonProcess.running(node, kubelet.plugin_dir, [state])
        )
        await kubelet.until(lambda: len(kubelet.view) == 2)
        kubelet.containers[*holder, "main"] = (
            next(r for r, ids in kubelet.view.items() if first in ids),
            [first],
        )
        if not fault:
            await asyncio.to_thread(
                commands.run, "cordon", last, state, f"--sysfs-root={node.sysfs}"
            )

        async def named():
            status, body = await daemon.get(CARDS_ROUTE)
            return holder[1] in body and (status, body.encode())

        return await eventually(named)


with tempfile.TemporaryDirectory(dir="/tmp") as folder, Fleet.running(Path(folder)) as fleet:
    answers = {
        "fpga-1": asyncio.run(answer_of(Path(folder, "1"), ("video", "encode-0"), "hot")),
        "fpga-2": asyncio.run(answer_of(Path(folder, "2"), ("genomics", "align-7"))),
        "fpga-3": refusal(503, "no route to host"),
    }
    for name, answer in answers.items():
        fleet.add_node(name, lambda route, answer=answer: answer)
    plugin = [sys.executable, "-m", "fpgaplugin.kubectl", f"--kubeconfig={fleet.kubeconfig}"]
    draw([*plugin, "get", "cards"], "kubectl fpga get cards", __file__, width=152)
