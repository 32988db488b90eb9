"""The health rules, against faults injected behind the real driver."""

import asyncio
import errno
import time

import pytest

from fpgaplugin.cache.scanner import HUNG_AFTER
from fpgaplugin.sim import NLB0, NLB3
from fpgaplugin.sim.kubelet import StandInKubelet
from tests.e2e.dfl.plugin import HOLD_DOWN, PATIENCE, SOUND, ports
from tests.support.names import AF0, AF3, REGION
from tests.support.waiting import eventually

pytestmark = pytest.mark.asyncio(loop_scope="module")

FIRST_CARD_OUT = {AF0: ports(2, 3, unhealthy=[0, 1])}
BOTH_REGIONS = {REGION: {"dfl-fme.0": "Healthy", "dfl-fme.1": "Healthy"}}


async def test_cards_that_are_faulty_at_start_are_never_listed_healthy(root, cards, serve):
    cards[0].set(catfatal_errors=0x40)
    cards[1].set(temperature=95)
    listed = set()
    async with StandInKubelet.running(root) as kubelet:
        kubelet.on_list = lambda _, devices: listed.update(d.health for d in devices.devices)
        async with serve():
            all_out = {AF0: ports(unhealthy=[0, 1, 2, 3])}
            await kubelet.until(lambda: kubelet.view == all_out, PATIENCE)
    assert listed == {"Unhealthy"}


async def test_a_fatal_error_lasts_for_the_hold_down_after_it_is_cleared(plugin, cards):
    cards[0].set(catfatal_errors=0x40)
    await plugin.offers(FIRST_CARD_OUT)
    await plugin.gives_reason("dfl-port.0", "fatal-error")
    await plugin.reports("error_register", 0x40, source="dfl-fme.0", register="catfatal_errors")

    cleared = time.monotonic()
    cards[0].set(catfatal_errors=0)
    await plugin.offers(SOUND)
    assert time.monotonic() - cleared >= HOLD_DOWN
    await plugin.daemon.logged(r"dfl-port\.0 .*recovering: it was fatal-error")


async def test_heat_counts_from_the_cards_own_limit_or_a_lower_one(plugin, cards):
    cards[1].set(temperature=94)
    cards[0].set(temperature=95)
    await plugin.offers(FIRST_CARD_OUT)
    await plugin.gives_reason("dfl-port.0", "overheated")
    metrics = await plugin.reports("temperature_celsius", 94, card=cards[1].address)
    assert metrics.value("temperature_limit_celsius", card=cards[1].address, limit="crit") == 95

    plugin.configure(temperature_limit=80)
    cards[0].set(temperature=79)
    await plugin.offers({AF0: ports(0, 1, unhealthy=[2, 3])})


async def test_port_errors_and_throttling_are_only_metrics(plugin, cards):
    with plugin.recording() as views:
        cards[0].port(0, errors=0x10, power_state=2)
        cards[0].set(nonfatal_errors=0x8, pcie0_errors=0x1, power=70)
        await plugin.reports("error_register", 0x10, source="dfl-port.0")
        await plugin.reports("throttle_ratio", 0.9, source="dfl-port.0")
        await plugin.reports("error_register", 1, source="dfl-fme.0", register="pcie0_errors")
        await plugin.reports("power_watts", 70, card=cards[0].address)
        # A change that is seen proves that the card has been read again since.
        cards[0].port(1, afu_id=NLB3)
        await plugin.offers({AF0: ports(0, 2, 3), AF3: ports(1)})
    assert {view[AF0]["dfl-port.0"] for view in views} == {"Healthy"}


async def test_a_slow_programming_disturbs_neither_its_region_nor_a_scrape(plugin, cards):
    plugin.configure(mode="region")
    await plugin.offers(BOTH_REGIONS)
    # Long enough that a poll which blocked on it would be called hung.
    cards[0].set(pr_delay_ms=int((HUNG_AFTER + 2) * 1000))
    before = await plugin.reports("sensors_up", 1, card=cards[0].address)
    with plugin.recording() as views:
        programming = asyncio.create_task(asyncio.to_thread(cards[0].program, 0, NLB3))
        await eventually(lambda: cards[0].is_busy(0), PATIENCE)
        during = []
        while not programming.done():
            metrics = await plugin.scrape()
            if cards[0].is_busy(0):
                during.append(metrics)
        await programming
        after = await plugin.reports(
            "device_info", 1, device="dfl-fme.0", function_id=f"{NLB3},{NLB0}"
        )
    assert all(view == BOTH_REGIONS for view in views)
    assert after.value("scan_errors_total") == before.value("scan_errors_total")
    # Had the first blocked on a locked register, the later ones would lack the card.
    assert any(metrics.series("error_register", card=cards[0].address) for metrics in during[1:])


async def test_a_failed_programming_leaves_a_port_stuck_until_a_rebind(plugin, cards):
    cards[0].set(pr_error=0x2)
    with pytest.raises(OSError, match=f"Errno {errno.EIO}"):
        cards[0].program(1, NLB3)
    await plugin.offers({AF0: ports(0, 2, 3, unhealthy=[1])})

    plugin.configure(mode="region")
    await plugin.offers({REGION: {"dfl-fme.0": "Unhealthy", "dfl-fme.1": "Healthy"}})
    await plugin.gives_reason("dfl-fme.0", "stuck")
    await plugin.daemon.logged("stuck: .*reconfig CRC error.*rebind the PCI driver")

    cards[0].unbind()
    cards[0].bind()
    await plugin.offers(BOTH_REGIONS)
