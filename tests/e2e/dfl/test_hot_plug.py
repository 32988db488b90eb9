"""Cards that come, go and change, and the promise that looking at a port never resets it."""

import asyncio
import json
import os
from contextlib import asynccontextmanager
from pathlib import Path

import pytest

from fpgaplugin.sim import NLB3
from fpgaplugin.sim.daemon import clean_environment
from tests.e2e.dfl.plugin import PATIENCE, SOUND, ports
from tests.support.commands import FPGAPLUGIN
from tests.support.names import AF0, AF3

pytestmark = pytest.mark.asyncio(loop_scope="module")


@pytest.fixture
def resets(cards):
    """``resets()`` counts each port's resets in this test. A bind causes one, and a programming."""

    def counts():
        return [count for card in cards for count in card.resets()]

    before = counts()
    return lambda: [now - then for now, then in zip(counts(), before, strict=True)]


@asynccontextmanager
async def watching(*flags):
    """Run ``fpgaplugin watch``, and yield a function that reads up to a line with some text."""
    watch = await asyncio.create_subprocess_exec(
        *FPGAPLUGIN, "watch", *flags, env=clean_environment(), stdout=asyncio.subprocess.PIPE
    )

    async def prints(wanted):
        async with asyncio.timeout(PATIENCE):
            async for line in watch.stdout:
                print(text := line.decode().rstrip())
                if wanted in text:
                    return
        pytest.fail(f"watch ended without printing {wanted!r}")

    try:
        yield prints
    finally:
        watch.terminate()
        await watch.communicate()


async def test_watch_follows_events_with_no_help_from_polling(cards, resets):
    card = cards[0]
    both = f"{AF0}: dfl-port.0 Healthy, dfl-port.1 Healthy"
    cards[1].remove()
    async with watching("--poll-interval=1h") as prints:
        await prints(f"Added   {both}")
        card.remove()
        await prints(f"Removed {AF0}: ")
        card.rescan()
        await prints(f"Added   {AF0}: ")
        card.program(1, NLB3)
        await prints(f"Added   {AF3}: dfl-port.1 Healthy")
        card.program(0, NLB3)
        await prints(f"Removed {AF0}: dfl-port.0")
    assert resets() == [2, 2, 0, 0]


async def test_the_counter_sees_a_port_that_is_merely_opened(resets):
    os.close(os.open("/dev/dfl-port.2", os.O_RDONLY))
    assert resets() == [0, 0, 1, 0]


async def test_remove_and_rescan(plugin, cards, resets):
    cards[0].remove()
    await plugin.offers({AF0: ports(2, 3)})
    await plugin.reports("card_present", 0, card=cards[0].address)
    cards[0].rescan()
    await plugin.offers(SOUND)
    await plugin.reports("card_present", 1, card=cards[0].address)
    assert resets() == [1, 1, 0, 0]


async def test_driver_unbind_and_bind(plugin, cards, resets):
    cards[1].unbind()
    await plugin.offers({AF0: ports(0, 1)})
    cards[1].bind()
    await plugin.offers(SOUND)
    assert resets() == [0, 0, 1, 1]


async def test_a_port_without_its_driver_stays_listed_as_unhealthy(plugin, resets):
    driver = Path("/sys/bus/platform/drivers/dfl-port")
    (driver / "unbind").write_text("dfl-port.1")
    await plugin.offers({AF0: ports(0, 2, 3, unhealthy=[1])})
    await plugin.gives_reason("dfl-port.1", "incomplete")
    assert resets() == [0, 0, 0, 0]


async def test_a_released_port_is_withdrawn(plugin, cards, resets):
    cards[1].release(0)
    await plugin.offers({AF0: ports(0, 1, 3)})
    assert resets() == [0, 0, 0, 0]


async def test_a_port_that_someone_else_programs_moves(plugin, cards, resets):
    cards[1].program(1, NLB3)
    await plugin.offers({AF0: ports(0, 1, 2), AF3: ports(3)})
    assert resets() == [0, 0, 0, 1]


async def test_a_dead_card_keeps_its_name_and_returns(plugin, cards, resets):
    cards[0].set(dead=1)
    await plugin.offers({AF0: ports(2, 3, unhealthy=[0, 1])})
    metrics = await plugin.gives_reason("dfl-port.0", "dead")
    # All ones would read as 127 °C.
    assert metrics.value("temperature_celsius", card=cards[0].address) is None
    assert metrics.value("sensors_up", card=cards[0].address) == 0
    cards[0].set(dead=0)
    await plugin.offers(SOUND)
    assert resets() == [0, 0, 0, 0]


async def test_a_grant_follows_its_card_through_a_rescan_in_another_order(plugin, cards, resets):
    def nodes_of(cdi_device):
        spec = json.loads((plugin.root / "cdi/fpgaplugin.io-fpga.json").read_text())
        (device,) = (d for d in spec["devices"] if f"{spec['kind']}={d['name']}" == cdi_device)
        return [node["hostPath"] for node in device["containerEdits"]["deviceNodes"]]

    cards[0].program(1, NLB3)
    await plugin.offers({AF0: ports(0, 2, 3), AF3: ports(1)})
    grant = await plugin.kubelet.allocate(AF3, "dfl-port.1", pod="tenant")
    (granted,) = (device.name for device in grant.cdi_devices)
    assert nodes_of(granted) == ["/dev/dfl-port.1"]

    for card in cards:
        card.remove()
    for card in reversed(cards):
        card.rescan()
    assert cards[0].ports == ["dfl-port.2", "dfl-port.3"]
    # The pod's port is now dfl-port.3. Its CDI name never leads to the new dfl-port.1.
    await plugin.offers({AF0: ports(0, 1, 2), AF3: ports(unhealthy=[3])})
    assert nodes_of(granted) == ["/dev/dfl-port.3"]
    metrics = await plugin.gives_reason("dfl-port.3", "held")
    (holder,) = metrics.series("device_holder", holder_pod="tenant")
    assert (holder.labels["card"], holder.labels["device"]) == (cards[0].address, "dfl-port.3")
    assert resets() == [1, 2, 1, 1]
