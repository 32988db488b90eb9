"""What the kubelet is told as the real drivers reset, overheat, lose and regain a card."""

import asyncio
import itertools
import subprocess
from contextlib import asynccontextmanager

import pytest
import pytest_asyncio

from tests.e2e.dfl.plugin import PATIENCE
from tests.e2e.xrt import cards
from tests.support.pci_trees import U30, U55C, U250

pytestmark = pytest.mark.asyncio(loop_scope="module")

(u55c,), (u250,), u30 = (cards.CHIPS[model] for model in ("u55c", "u250", "u30"))
RESOURCES = {u55c: U55C, u250: U250, u30[0]: U30}


def view(*others, unhealthy=None):
    """What the kubelet should see of the U55C, and of any other cards that are plugged in."""
    return {
        RESOURCES[card]: {card.id: "Unhealthy" if card is unhealthy else "Healthy"}
        for card in (u55c, *others)
    }


def changes(views):
    return [seen for seen, _ in itertools.groupby(views)]


async def until(condition):
    """Seldom, since the drivers have to share the machine's one CPU with it."""
    async with asyncio.timeout(PATIENCE):
        while not condition():  # noqa: ASYNC110 - the drivers send no event for these
            await asyncio.sleep(0.3)


@pytest_asyncio.fixture(scope="module", loop_scope="module")
async def _shared_plugin(serving):
    cards.plug("u55c")
    async with serving() as plugin:
        yield plugin
    cards.unplug_all()


@pytest_asyncio.fixture(loop_scope="module")
async def plugin(_shared_plugin):
    plugin, logged = _shared_plugin, len(_shared_plugin.daemon.log)
    await plugin.offers(view())
    yield plugin
    print(*plugin.daemon.log[logged:], sep="\n")  # shown if the test failed


@asynccontextmanager
async def one_reset(plugin, card):
    """The block starts a reset, in which this card alone must be Unhealthy, for one stretch."""
    greetings = card.greetings()
    with plugin.recording() as views:
        yield
        await until(lambda: card.greetings() > greetings)
        await plugin.offers(view(card))
    assert changes(views) == [view(card, unhealthy=card), view(card)]


async def test_a_u55c_is_healthy_once_in_each_of_five_resets(plugin):
    for _ in range(5):
        async with one_reset(plugin, u55c):
            u55c.reset()


async def test_a_card_is_healthy_once_in_a_reset_by_xrt_smi(plugin):
    command = ["xrt-smi", "reset", "--force", "--device", u55c.id]
    async with one_reset(plugin, u55c):
        await asyncio.to_thread(subprocess.run, command, check=True)


async def test_a_card_that_was_shut_down_is_healthy_once_even_to_a_new_daemon(plugin, serving):
    async with one_reset(plugin, u55c):
        u55c.shutdown(1)
        await until(u55c.is_shut_down)
        async with serving() as late:
            await late.gives_reason(u55c.id, "offline")
            with late.recording() as views:
                greetings = u55c.greetings()
                u55c.shutdown(0)
                await until(lambda: u55c.greetings() > greetings)
                await late.offers(view())
    assert [seen for seen in changes(views) if seen != view(unhealthy=u55c)] == [view()]


async def test_a_card_is_healthy_once_after_its_firewall_trips(plugin):
    async with one_reset(plugin, u55c):
        u55c.set(firewall=0x80004)


@pytest.mark.parametrize("model", ["u250", "u30"])
async def test_another_model_is_plugged_in_reset_and_overheated(plugin, model):
    chips = cards.CHIPS[model]
    card = chips[0]
    await asyncio.to_thread(cards.plug, model)
    await plugin.offers(view(card))

    async with one_reset(plugin, card):
        card.reset()

    chips[-1].set(temperature=95)  # XRT would shut it down at 97
    await plugin.offers(view(card, unhealthy=card))
    await plugin.gives_reason(card.id, "overheated")
    chips[-1].set(temperature=45)
    await plugin.offers(view(card))

    for chip in chips:
        await asyncio.to_thread(chip.unplug)


@pytest.mark.parametrize(
    ("function", "reason"), [(u55c.user, "incomplete"), (u55c.management, "not-ready")]
)
async def test_a_card_returns_with_its_driver(plugin, function, reason):
    with plugin.recording() as views:
        await asyncio.to_thread(u55c.unbind, function)
        await plugin.gives_reason(u55c.id, reason)
        await asyncio.to_thread(u55c.bind, function)
        await plugin.offers(view())
    assert changes(views) == [view(unhealthy=u55c), view()]


async def test_a_firewall_that_outlasts_the_reset_is_named_until_the_card_is_replaced(plugin):
    u55c.set(firewall=0x80004, firewall_sticks=1)
    await until(u55c.failed_resets)
    await plugin.gives_reason(u55c.id, "firewall")
    await plugin.offers(view(unhealthy=u55c))

    await asyncio.to_thread(u55c.unplug)
    await asyncio.to_thread(u55c.plug)
    await plugin.offers(view())


async def test_a_held_card_is_in_use_only_while_a_process_has_a_context(plugin):
    await plugin.kubelet.allocate(U55C, u55c.id, pod="tenant")
    try:
        await plugin.reports("device_in_use", 0, device=u55c.id)
        load = f"make-xclbin /run/use.xclbin && xrt-smi program -d {u55c.id} -u /run/use.xclbin"
        await asyncio.to_thread(subprocess.run, load, shell=True, check=True)
        await plugin.reports("device_kernel_runs_total", 0, device=u55c.id)
        with u55c.context():
            await plugin.reports("device_in_use", 1, device=u55c.id)
        await plugin.reports("device_in_use", 0, device=u55c.id)
    finally:
        plugin.kubelet.containers.clear()
    await plugin.reports("device_in_use", None, device=u55c.id)
