"""Cleaning and recovery through the real daemon and the real commands, with real kills."""

import asyncio
import signal
import sys

import grpc
import pytest

from fpgaplugin.sim.kubelet import StandInKubelet
from fpgaplugin.sim.upkeep import journal, memory
from fpgaplugin.wire import device_plugin_pb2 as api
from tests.dra.test_interruptions import DYING
from tests.support.api_server import ApiServer
from tests.support.names import AF0
from tests.support.waiting import eventually

P0 = "dfl-port.0"
# Each is entered just after the change before it has been made.
STEPS = [
    ("node.upkeep.ledger:Ledger", "_write"),
    ("sim.upkeep:SimulatedUpkeep", "reset"),
    ("sim.upkeep:SimulatedUpkeep", "wipe"),
    ("node.upkeep.counters:Counters", "cleaned"),
    ("frontends.kubelet.prestart_cleaning", "leads_to"),
]


async def until_healthy(kubelet):
    await kubelet.until(lambda: kubelet.view.get(AF0, {}).get(P0) == "Healthy")


def pre_start(kubelet):
    return kubelet.call(AF0, "PreStartContainer", api.DeviceIds(ids=[P0]))


async def test_a_kill_at_any_step_lets_no_tenant_start_on_anothers_data(root, node, serve):
    """Each daemon first starts the pod for which the one before it was killed."""
    card, armed = node.plug(), root / "armed"
    async with StandInKubelet.running(root, checkpoint=True) as kubelet:
        for number, (owner, step) in enumerate([*STEPS, STEPS[0]]):
            command = (
                sys.executable,
                "-c",
                DYING.format(owner=owner, step=step, armed=armed),
                "serve",
            )
            await kubelet.until(lambda: not kubelet.view)
            async with serve(
                "--clean=wipe", f"--state-dir={root}/state", command=command
            ) as daemon:
                await until_healthy(kubelet)
                if not number:
                    await kubelet.allocate(AF0, P0, pod="first")
                await pre_start(kubelet)
                assert memory(node, card).read_bytes() == b""
                if number == len(STEPS):
                    break
                memory(node, card).write_bytes(b"secret")
                await pre_start(kubelet)
                assert memory(node, card).read_bytes() == b"secret"

                armed.touch()
                kubelet.containers.clear()
                await kubelet.allocate(AF0, P0, pod=f"pod-{number}")
                with pytest.raises((grpc.aio.AioRpcError, asyncio.CancelledError)):
                    await pre_start(kubelet)
                assert await daemon.process.wait() == -signal.SIGKILL
                armed.unlink()


async def test_what_the_operator_and_the_tenant_see(root, node, serve, cli):
    node.plug()
    failed, state = node.plug(fault="fatal"), f"--state-dir={root}/state"
    with ApiServer.running(root) as server:
        flags = "--clean=reset", "--recover", "--recover-after=10ms", state
        async with (
            StandInKubelet.running(root, checkpoint=True) as kubelet,
            serve(*flags, f"--kubeconfig={server.kubeconfig}") as daemon,
        ):
            await until_healthy(kubelet)
            await daemon.logged("giving up")
            _, metrics = await daemon.get("/metrics")
            listed = await asyncio.to_thread(cli, "list", state)
            await kubelet.allocate(AF0, P0, pod="tenant")
            await pre_start(kubelet)
            (event,) = await eventually(lambda: server.all("events"))

    assert (event["involvedObject"]["name"], event["reason"]) == ("tenant", "FPGAReset")
    assert ("free, reset" in listed.stdout, "reset, rebind, rescan" in listed.stdout) == (
        True,
        True,
    )
    assert f'fpgaplugin_card_given_up{{card="{failed}",story="fatal-error' in metrics
    assert 'cleaned="reset"' in metrics
    assert 'fpgaplugin_cleanings_total{result="reset"} 1' in metrics
    assert "afresh" in cli("recover", failed, state).stdout
    assert not [*root.glob("state/recovery/*.json")]


def test_clean_by_hand_with_no_daemon(node, cli):
    card = node.plug("xrt")
    assert "--clean reset or" in cli("clean", card).stderr
    assert cli("clean", card, "--clean", "reset").stdout == f"{card} is reset\n"
    assert journal(node) == [f"reset {card}"]


@pytest.mark.parametrize(
    ("flags", "needed"),
    [
        (["--clean=reset"], "state-dir"),
        (["--recover", "--state-dir=state", "--pod-resources-socket=off"], "pod-resources-socket"),
    ],
)
def test_it_refuses_to_serve_without_what_it_needs(cli, flags, needed):
    result = cli("serve", *flags)
    assert (result.returncode, f"need {needed}" in result.stderr) == (2, True)
