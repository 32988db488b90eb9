"""Cleaning and recovery on the real drivers. The stack suite has the wipe."""

import asyncio
import json

import grpc
import pytest
import pytest_asyncio
from click.testing import CliRunner

from fpgaplugin.cli import fpgaplugin
from fpgaplugin.wire import device_plugin_pb2 as api
from tests.e2e.dfl.plugin import PATIENCE
from tests.e2e.xrt import cards, xclbins
from tests.e2e.xrt.test_health import until
from tests.e2e.xrt.test_programming import wait_until_healthy
from tests.support.pci_trees import U55C

(u55c,), u30 = cards.CHIPS["u55c"], cards.CHIPS["u30"]
HEALTHY, UNHEALTHY = ({U55C: {u55c.id: health}} for health in ("Healthy", "Unhealthy"))
SECRET = b"the last tenant's data"
in_module_loop = pytest.mark.asyncio(loop_scope="module")


def command(root, *words, status=0):
    """In this process, since a new one takes many seconds to start on this machine."""
    result = CliRunner().invoke(fpgaplugin, [*words, f"--plugin-dir={root}/device-plugins"])
    assert result.exit_code == status, result.output
    return result.output


@pytest.fixture
def plug():
    def plug(model):
        cards.plug(model)
        wait_until_healthy(cards.CHIPS[model][0])

    yield plug
    cards.unplug_all()


def test_both_chips_of_a_u30_are_reset_by_hand_and_neither_while_one_is_open(root, plug):
    plug("u30")
    before = [chip.set()["resets"] for chip in u30]
    with open(u30[1].render_node):
        refusal = command(root, "clean", u30[0].id, "--clean=reset", status=1)
    assert f"{u30[1].id} is open in another process" in refusal
    command(root, "clean", u30[0].id, "--clean=reset")
    assert [chip.set()["resets"] - 1 for chip in u30] == before


def test_a_blank_xclbin_that_misses_banks_does_not_pass_for_a_wipe(root, plug):
    plug("u55c")
    xclbins.build(root / "store/blank.xclbin", banks=31)
    (root / "config.yaml").write_text(json.dumps({"cleaning": [{"blank": "blank"}]}))
    flags = f"--config={root}/config.yaml", f"--bitstream-dir={root}/store", "--clean=wipe"
    refusal = command(root, "clean", u55c.id, *flags, status=1)
    assert "connects 15.5 of its 16 GiB, and not HBM[31]" in refusal


@pytest_asyncio.fixture(scope="module", loop_scope="module")
async def _shared_plugin(serving):
    await asyncio.to_thread(cards.plug, "u55c")
    async with serving("--clean=reset", "--recover", "--hold-down=5s") as plugin:
        yield plugin
    cards.unplug_all()


@pytest_asyncio.fixture(loop_scope="module")
async def plugin(_shared_plugin):
    plugin, logged = _shared_plugin, len(_shared_plugin.daemon.log)
    await plugin.reports("device_stage", 1, stage="free", cleaned="reset")
    await plugin.offers(HEALTHY)
    yield plugin
    print(*plugin.daemon.log[logged:], sep="\n")  # shown if the test failed


def start(plugin):
    return plugin.kubelet.call(U55C, "PreStartContainer", api.DeviceIds(ids=[u55c.id]), PATIENCE)


async def start_in_the_end(plugin):
    """As the kubelet does, it tries again after a refusal."""
    async with asyncio.timeout(PATIENCE):
        while True:
            try:
                return await start(plugin)
            except grpc.aio.AioRpcError:
                await asyncio.sleep(1)


@in_module_loop
async def test_the_next_pod_starts_after_a_reset_which_takes_the_design_and_not_the_data(
    root, plugin
):
    await plugin.kubelet.allocate(U55C, u55c.id, pod="first")
    await start(plugin)
    await asyncio.to_thread(u55c.load, xclbins.build(root / "own.xclbin"))
    u55c.write(0, SECRET)
    resets = u55c.set()["resets"]
    await start(plugin)  # its container restarts

    with u55c.context():  # a process outlives its pod
        plugin.kubelet.containers.clear()
        await plugin.kubelet.allocate(U55C, u55c.id, pod="second")
        with pytest.raises(grpc.aio.AioRpcError, match="open in another process"):
            await start(plugin)
        assert u55c.set()["resets"] == resets

    await start_in_the_end(plugin)
    assert (u55c.set()["resets"], u55c.xclbin_uuid) == (resets + 1, "")
    assert u55c.read(0, len(SECRET)) == SECRET
    plugin.kubelet.containers.clear()
    await plugin.reports("cleanings_total", 3, result="reset")


@in_module_loop
async def test_a_card_that_has_lost_its_driver_is_recovered(plugin):
    plugin.configure(**{"recover-after": "1s"})
    await asyncio.to_thread(u55c.unbind, u55c.user)
    await plugin.reports("recoveries_total", 1, result="recovered")
    await plugin.offers(HEALTHY)
    assert (await plugin.scrape()).value("recovery_attempts_total", step="rescan") == 0
    await asyncio.to_thread(command, plugin.root, "recover", u55c.id)  # or its steps would count


@in_module_loop
async def test_a_firewall_that_stays_tripped_is_given_up_on(plugin):
    plugin.configure(**{"recover-after": "1h"})
    failures = u55c.failed_resets()
    u55c.set(firewall=0x80004, firewall_sticks=1)
    await until(lambda: u55c.failed_resets() > failures)
    await plugin.offers(UNHEALTHY)

    with plugin.recording() as views:  # after each bind, XRT takes it for well for a few seconds
        plugin.configure(**{"recover-after": "1s"})
        metrics = await plugin.reports("card_given_up", 1, card=u55c.id)
    assert HEALTHY not in views
    (story,) = (sample.labels["story"] for sample in metrics.series("card_given_up"))
    assert story.startswith("firewall: ")
    assert story.endswith("rebind, rescan")
    await plugin.offers(UNHEALTHY)
