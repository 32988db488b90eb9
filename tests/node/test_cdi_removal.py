"""What a daemon that stops leaves in the CDI folder."""

from contextlib import AsyncExitStack

import pytest

from fpgaplugin.config import Config
from fpgaplugin.sim.kubelet import StandInKubelet
from tests.support.names import AF0
from tests.support.service import service


@pytest.mark.parametrize("doubt", [None, "a holder", "no kubelet", "no state folder"])
async def test_the_spec_goes_only_if_no_container_can_need_it(root, node, doubt):
    node.plug()
    config = Config(
        sysfs_root=node.sysfs,
        dev_root=node.dev,
        plugin_dir=root / "device-plugins",
        state_dir=None if doubt == "no state folder" else root / "state",
        cdi=True,
        cdi_dir=root / "cdi",
    )
    spec = root / "cdi/fpgaplugin.io-fpga.json"
    async with AsyncExitStack() as stack:
        if doubt != "no kubelet":
            kubelet = await stack.enter_async_context(StandInKubelet.running(root))
        if doubt == "a holder":
            kubelet.containers["default", "tenant", "main"] = AF0, ["dfl-port.0"]
        async with service(config) as served:
            await served.tenancy.hearing.ask(30)
            served.snapshot()
            assert spec.exists()
    assert spec.exists() == bool(doubt)
