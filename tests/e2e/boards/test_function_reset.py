"""Cleaning a custom card under the real ``vfio-pci``."""

import mmap
import os
from contextlib import contextmanager

import grpc
import pytest

from tests.e2e.boards.machine import PCI, RESETTABLE, SINGLE, bind
from tests.e2e.boards.test_custom import device_of
from tests.e2e.dfl.plugin import PATIENCE

pytestmark = pytest.mark.asyncio(loop_scope="session")
CARD, PLAIN, FIRST = "example.com/card", "example.com/plain", RESETTABLE[0]
# Of a virtio device: a register that keeps what is written to it until the function is reset.
BAR, STATUS = 4, 0x14


@contextmanager
def registers(function):
    """Through sysfs, since to open or close a function through VFIO resets it too."""
    folder = PCI / "devices" / function
    (folder / "power/control").write_text("on")
    with open(folder / "config", "r+b", buffering=0) as config:
        os.pwrite(config.fileno(), b"\x02", 4)  # so that it answers at its BARs
    with open(folder / f"resource{BAR}", "r+b") as bar, mmap.mmap(bar.fileno(), 4096) as page:
        yield page


def states(leave=None):
    found = []
    for function in RESETTABLE:
        with registers(function) as page:
            if leave:
                page[STATUS] = leave
            found.append(page[STATUS])
    return found


async def test_each_function_of_a_card_is_reset_between_tenants(serving):
    for function in (*RESETTABLE, SINGLE):
        bind(function, "vfio-pci")
    rules = [
        {"resource": CARD, "vendor": "1af4", "device": "1044", "one-card": True},
        {"resource": PLAIN, "address": SINGLE},
    ]
    async with serving(
        "--clean=reset", "--cdi=false", f"--match={FIRST}", f"--match={SINGLE}"
    ) as plugin:
        plugin.configure(**{"custom-cards": rules})
        await plugin.offers({CARD: {FIRST: "Healthy"}, PLAIN: {SINGLE: "Unhealthy"}})
        await plugin.daemon.logged(f"the kernel has no way to reset {SINGLE} alone", PATIENCE)

        await plugin.run_pod("a", CARD, FIRST)
        assert states(leave=3) == [3, 3]
        await plugin.start_container(CARD, FIRST)  # it restarts
        assert states() == [3, 3]
        plugin.end("a")
        grant = await plugin.run_pod("b", CARD, FIRST)
        assert states() == [0, 0]

        with device_of(FIRST, *(node.host_path for node in grant.nodes[:2])):
            states(leave=3)
            plugin.end("b")
            with pytest.raises(grpc.aio.AioRpcError, match="open in another process"):
                await plugin.run_pod("c", CARD, FIRST)
            assert states() == [3, 3]
        await plugin.start_container(CARD, FIRST)
        assert states() == [0, 0]
    for function in (*RESETTABLE, SINGLE):
        bind(function, None)
