"""The runbooks of docs/maintenance.md, read from that page and run step by step."""

import asyncio
import re
import textwrap
from pathlib import Path

import pytest

from fpgaplugin.sim.daemon import clean_environment
from tests.e2e.dfl.cards import PATTERN, Workload
from tests.e2e.dfl.plugin import PATIENCE, SOUND, ports
from tests.support.names import AF0, REGION

pytestmark = pytest.mark.asyncio(loop_scope="module")

NEW_INTERFACE = "9926ab6d6c925a68aabca7d84c545738"
# An image is only its interface ID here, and the emulator numbers its cards from bus 1.
FLASH_TOOL = 'fpgasupdate() { dfl-card "$((${2:5:2} - 1))" "interface_id=$1"; }'
# There is no cluster, so this does what the plugin does: it runs the node's command on the card.
KUBECTL = 'kubectl() { fpgaplugin "$2" "${3#"$NODE"/}" "${@:4}"; }; NODE=worker-1'


class Step:
    def __init__(self, script, environ):
        self._script, self._environ = script, environ

    async def start(self):
        self.process = await asyncio.create_subprocess_exec(
            *("bash", "-ec", f"{FLASH_TOOL}\n{KUBECTL}\n{self._script}"),
            env=self._environ,
            stdout=asyncio.subprocess.PIPE,
        )

    async def next_line(self):
        async with asyncio.timeout(PATIENCE):
            return (await self.process.stdout.readline()).decode().strip()

    async def succeeds(self):
        async with asyncio.timeout(PATIENCE):
            await self.process.communicate()
        assert self.process.returncode == 0, self._script

    async def run(self):
        await self.start()
        await self.succeeds()


def runbook(heading, plugin, **variables):
    """A section's steps, with the settings that the plugin's pod would give them."""
    page = (Path(__file__).parents[3] / "docs/maintenance.md").read_text()
    section = page.split(f"\n## {heading}\n")[1].split("\n## ")[0]
    environ = clean_environment() | variables
    environ["FPGAPLUGIN_STATE_DIR"] = str(plugin.root / "state")
    environ["FPGAPLUGIN_PLUGIN_DIR"] = str(plugin.kubelet.plugin_dir)
    scripts = re.findall(r"```sh\n(.*?)```", section, re.DOTALL)
    return [Step(textwrap.dedent(script), environ) for script in scripts]


async def test_reflash(plugin, cards):
    card = cards[0]
    drain, flash, rescan, uncordon = runbook(
        "Reflash a card", plugin, CARD=card.address, IMAGE=NEW_INTERFACE
    )
    plugin.configure(mode="region")
    await plugin.offers({REGION: {"dfl-fme.0": "Healthy", "dfl-fme.1": "Healthy"}})
    await plugin.kubelet.allocate(REGION, "dfl-fme.0", pod="tenant")

    await drain.start()
    assert await drain.next_line() == f"{card.address} is cordoned"
    assert await drain.next_line() == "waiting: held by default/tenant/main (dfl-fme.0)"
    await plugin.offers({REGION: {"dfl-fme.0": "Unhealthy", "dfl-fme.1": "Healthy"}})
    assert drain.process.returncode is None
    plugin.kubelet.containers.clear()
    await drain.succeeds()

    other_card, reflashed = {REGION: {"dfl-fme.1": "Healthy"}}, f"intel.com/fpga-{NEW_INTERFACE}"
    with plugin.recording() as views:
        await flash.run()
        await rescan.run()
        await plugin.offers(other_card | {reflashed: {"dfl-fme.0": "Unhealthy"}})
    assert {view[REGION]["dfl-fme.1"] for view in views} == {"Healthy"}
    assert not any(of.get("dfl-fme.0") == "Healthy" for view in views for of in view.values())
    await plugin.gives_reason("dfl-fme.0", "cordoned")
    await plugin.reports("temperature_celsius", 45, card=card.address)

    await uncordon.run()
    await plugin.offers(other_card | {reflashed: {"dfl-fme.0": "Healthy"}})


async def test_driver_upgrade(plugin, cards):
    addresses = [card.address for card in cards]
    drain, unbind, bind, uncordon = runbook("Upgrade the driver", plugin, CARDS=" ".join(addresses))
    all_out = {AF0: ports(unhealthy=[0, 1, 2, 3])}

    await drain.run()
    await plugin.offers(all_out)

    await unbind.run()
    await plugin.offers({})
    for address in addresses:
        metrics = await plugin.reports("card_present", 0, card=address)
        assert metrics.value("card_cordoned", card=address) == 1

    with plugin.recording() as views:
        await bind.run()
        await plugin.offers(all_out)
    assert {health for view in views for health in view[AF0].values()} == {"Unhealthy"}

    await uncordon.run()
    await plugin.offers(SOUND)


async def test_by_default_the_next_tenant_finds_the_last_ones_data(plugin):
    await plugin.kubelet.allocate(AF0, "dfl-port.0", pod="a")
    with Workload("dfl-port.0") as workload:
        workload.write(PATTERN)
    plugin.end("a")
    await plugin.kubelet.allocate(AF0, "dfl-port.0", pod="b")
    assert Workload.finds("dfl-port.0") == PATTERN
