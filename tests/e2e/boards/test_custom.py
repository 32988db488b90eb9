"""Custom rules on the real ``vfio-pci`` and ``uio_pci_generic``."""

import fcntl
import os
import struct
from contextlib import ExitStack, contextmanager

import pytest
import pytest_asyncio

from tests.e2e.boards.machine import FIRST, PCI, SECOND, SINGLE, bind
from tests.e2e.dfl.plugin import PATIENCE

pytestmark = pytest.mark.asyncio(loop_scope="session")
VFIO, UIO = "example.com/vfio", "example.com/uio"
# From linux/vfio.h.
SET_IOMMU, SET_CONTAINER, GET_DEVICE_FD, TYPE1 = 0x3B66, 0x3B68, 0x3B6A, 1
EDU_IDENTIFICATION = 0x010000ED


@pytest_asyncio.fixture(scope="module", loop_scope="session")
async def plugin(serving):
    async with serving("--cdi=false", "--match=00:0[89].*") as plugin:
        edu = {"vendor": "1234", "device": "11e8"}
        rules = [
            {"resource": VFIO, "driver": "vfio-pci", **edu},
            {"resource": UIO, "driver": "uio_pci_generic", "one-card": True, **edu},
        ]
        plugin.configure(**{"custom-cards": rules})
        yield plugin


async def granted(plugin, resource, device):
    return [node.host_path for node in (await plugin.kubelet.allocate(resource, device)).nodes]


@contextmanager
def device_of(function, group_node, container_node):
    """Open it as a workload would, through these two nodes alone."""
    with ExitStack() as stack:
        group, container = (
            stack.enter_context(open(node, "r+b", buffering=0))
            for node in (group_node, container_node)
        )
        fcntl.ioctl(group, SET_CONTAINER, struct.pack("i", container.fileno()))
        fcntl.ioctl(container, SET_IOMMU, TYPE1)
        device = fcntl.ioctl(group, GET_DEVICE_FD, bytearray(function.encode() + b"\0"))
        stack.callback(os.close, device)
        yield device


async def test_an_iommu_group_is_one_device_and_needs_all_its_functions(plugin):
    bind(FIRST, "vfio-pci"), bind(SECOND, "vfio-pci")
    await plugin.offers({VFIO: {FIRST: "Healthy"}})
    bind(SECOND, "uio_pci_generic")
    await plugin.daemon.logged(f"conflict: {SECOND} is in its IOMMU group", PATIENCE)


async def test_the_functions_of_a_slot_are_one_card_under_uio(plugin):
    bind(FIRST, "uio_pci_generic")
    await plugin.offers({UIO: {FIRST: "Healthy"}})
    own = [next((PCI / "devices" / f).glob("uio/uio*")).name for f in (FIRST, SECOND)]
    assert await granted(plugin, UIO, FIRST) == [f"/dev/{name}" for name in own]
    bind(SECOND, None)
    await plugin.offers({UIO: {FIRST: "Unhealthy"}})


async def test_a_vfio_grant_is_enough_to_reach_the_function(plugin):
    bind(SINGLE, "vfio-pci")
    await plugin.kubelet.until(
        lambda: plugin.kubelet.view.get(VFIO) == {SINGLE: "Healthy"}, PATIENCE
    )
    with device_of(SINGLE, *await granted(plugin, VFIO, SINGLE)) as device:
        assert int.from_bytes(os.pread(device, 4, 0), "little") == EDU_IDENTIFICATION
