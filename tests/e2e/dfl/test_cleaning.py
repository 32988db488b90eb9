"""Cleaning and recovery on the real drivers, from one pod's end to the next pod's start.

What a tenant finds with no cleaning is in test_maintenance.py, whose daemon has none.
"""

import asyncio
import os
from contextlib import asynccontextmanager
from pathlib import Path

import grpc
import pytest

from fpgaplugin.sim import NLB0, NLB3
from fpgaplugin.sim.kubelet import StandInKubelet
from tests.bitstreams.files import fill
from tests.e2e.dfl.cards import PATTERN, ZEROS, Workload
from tests.e2e.dfl.plugin import PATIENCE, SOUND, Plugin, ask_for, ports
from tests.support.api_server import ApiServer
from tests.support.names import AF0, REGION

P0, P1 = "dfl-port.0", "dfl-port.1"


@pytest.fixture
def serving(root, serve):
    @asynccontextmanager
    async def running(*flags, **settings):
        async with StandInKubelet.running(root, checkpoint=True) as kubelet:
            flags = *Plugin.flags(root), *flags
            Plugin(root, kubelet, None).configure(**settings)
            async with serve(*flags) as daemon:
                try:
                    yield Plugin(root, kubelet, daemon)
                finally:
                    print(*daemon.log, sep="\n")  # shown if the test failed

    return running


def leave_pattern(port):
    with Workload(port) as workload:
        workload.write(PATTERN)


async def test_resets_and_rebinds_spare_whoever_is_still_on_a_port(cards, serving):
    card = cards[0]
    async with serving("--clean=reset", "--recover", "--recover-after=200ms") as plugin:
        await plugin.offers(SOUND)
        await plugin.run_pod("a", AF0, P0)
        await plugin.run_pod("neighbour", AF0, P1)
        # It has its port closed, so only its lease protects it.
        neighbour = card.port(1, errors=0x20)
        with Workload(P0) as lingering:
            lingering.write(PATTERN)
            before = card.port(0, errors=0x10)
            plugin.end("a")
            with pytest.raises(grpc.aio.AioRpcError, match="open in another process"):
                await plugin.run_pod("b", AF0, P0)
            assert card.port(0) == before
        await plugin.start_container(AF0, P0)
        assert (card.port(0)["errors"], card.port(1)) == (0, neighbour)
        assert Workload.finds(P0) == PATTERN  # a reset is no wipe
        await plugin.reports("cleanings_total", 0, result="wiped")

        # On the same daemon, since each start takes seconds here.
        for count, part in enumerate(("dfl-port.2", "dfl-fme.1"), 1):
            Path(f"/sys/bus/platform/devices/{part}/driver/unbind").write_text(part)
            await plugin.reports("recoveries_total", count, result="recovered")
            await plugin.offers(SOUND)
        assert card.port(1) == neighbour


async def test_a_wipe_leaves_zeros_once_the_whole_card_is_free(cards, serving):
    card = cards[0]
    cards[1].set(memory_cal_fail=1)
    async with serving("--clean=wipe") as plugin:
        await plugin.offers({AF0: ports(0, 1, unhealthy=(2, 3))})
        await plugin.daemon.logged("interface 0 has failed its calibration", PATIENCE)
        await plugin.run_pod("a", AF0, P0)
        leave_pattern(P0)
        await plugin.start_container(AF0, P0)  # it restarts
        assert Workload.finds(P0) == PATTERN
        plugin.end("a")
        await plugin.run_pod("b", AF0, P0)
        assert Workload.finds(P0) == ZEROS

        await plugin.run_pod("neighbour", AF0, P1)
        leave_pattern(P1)
        before = card.set()["clears"], card.port(1)
        plugin.end("b")
        with pytest.raises(grpc.aio.AioRpcError, match="another pod has dfl-port"):
            await plugin.run_pod("c", AF0, P0)
        assert (card.set()["clears"], card.port(1)) == before
        assert Workload.finds(P1) == PATTERN
        plugin.end("neighbour")
        await plugin.reports("cleanings_total", 3, result="wiped")
        await plugin.start_container(AF0, P0)
        assert Workload.finds(P0) == ZEROS


async def test_a_port_that_a_rejected_image_left_stuck_comes_back_clean(root, cards, serving):
    card, fme = cards[0], cards[0].fme
    flags = "--mode=region", f"--bitstream-dir={fill(root / 'store')}", "--clean=wipe"
    flags += "--recover", "--recover-after=1s", f"--match={card.address}"
    with ApiServer.running(root) as server:
        flags += (f"--kubeconfig={server.kubeconfig}",)
        async with serving(*flags, cleaning=[{"blank": "nlb3"}]) as plugin:
            await plugin.offers({REGION: {fme: "Healthy"}})
            assert [card.port(index)["afu_id"] for index in card.PORTS] == [NLB3, NLB3]
            ask_for(server, "nlb0", "a")
            await plugin.run_pod("a", REGION, fme)
            leave_pattern(P0)
            other_card = cards[1].resets()

            card.set(pr_error=2)
            ask_for(server, "bad", "a")
            with pytest.raises(grpc.aio.AioRpcError, match=r"rejected bad\.gbs.*CRC error"):
                await plugin.start_container(REGION, fme)
            card.set(pr_error=0)
            await plugin.gives_reason(fme, "stuck")
            held = await plugin.reports("device_stage", 1, device=fme, stage="failed")
            assert held.value("recovery_attempts_total", step="reset") == 0

            plugin.end("a")
            metrics = await plugin.reports("recoveries_total", 1, result="recovered")
            steps = "reset", "rebind", "rescan"
            assert [metrics.value("recovery_attempts_total", step=s) for s in steps] == [1, 1, 0]
            await plugin.offers({REGION: {fme: "Healthy"}})
            ask_for(server, "nlb0", "b")
            await plugin.run_pod("b", REGION, fme)
            assert (card.port(0)["afu_id"], Workload.finds(P0)) == (NLB0, ZEROS)
            assert cards[1].resets() == other_card


async def test_a_released_port_does_not_take_its_dirt_with_it(root, cards, serving, cli):
    card, state = cards[0], f"--state-dir={root}/state"
    async with serving("--clean=wipe", f"--match={card.address}") as plugin:
        await plugin.offers({AF0: ports(0, 1)})
        await plugin.run_pod("a", AF0, P1)
        leave_pattern(P1)
        assert (await asyncio.to_thread(cli, "cordon", card.address, state)).returncode == 0
        plugin.end("a")
        await plugin.reports("device_stage", 1, device=P1, stage="dirty")
        card.release(1)
        await plugin.offers({AF0: ports(unhealthy=[0])})
        assert (await asyncio.to_thread(cli, "uncordon", card.address, state)).returncode == 0
        await plugin.daemon.logged("a port that has been released", PATIENCE)
        await plugin.gives_reason(P0, "dirty")
        assert Workload.finds(P0) == PATTERN  # which is what the next tenant would have found


async def test_a_failed_card_is_left_alone_while_it_is_hot_or_its_fme_is_open(cards, serving):
    card = cards[0]
    card.set(catfatal_errors=0x40, temperature=96)
    before = card.resets()
    async with serving("--recover", "--recover-after=200ms") as plugin:
        await plugin.daemon.logged("is not recovered: it is too hot", PATIENCE)
        fme = os.open(f"/dev/{card.fme}", os.O_RDWR)
        try:
            await plugin.daemon.logged(r"is not recovered: dfl-fme\.0 is open", PATIENCE)
            assert card.resets() == before
            card.set(temperature=45)
        finally:
            os.close(fme)
        await plugin.daemon.logged("trying a reset", PATIENCE)
