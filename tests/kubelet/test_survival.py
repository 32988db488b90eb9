"""What crashes or silences other plugins."""

import asyncio
import os
import shutil
import socket
import sys
from pathlib import Path

import pytest

from fpgaplugin.sim import NLB0, NLB3
from fpgaplugin.sim.daemon import DaemonProcess
from fpgaplugin.sim.kubelet import StandInKubelet
from tests.support.commands import FPGAPLUGIN
from tests.support.names import AF0, AF3, REGION
from tests.support.trees import attribute, write
from tests.support.waiting import eventually

ONE_PORT = {AF0: {"dfl-port.0": "Healthy"}}
SOCKET = f"intel-fpga-{NLB0}.sock"


def in_namespace(script, *kinds):
    """The daemon's command, after a shell script, in namespaces of its own."""
    unshare = ["unshare", "--map-root-user", *kinds]
    return [*unshare, "sh", "-ec", f'{script}; exec "$@"', "sh", *FPGAPLUGIN, "serve"]


async def served_anew(kubelet, registrations):
    await kubelet.until(lambda: kubelet.registrations > registrations and kubelet.view == ONE_PORT)


async def test_no_kubelet_at_start(root, node, serve):
    node.plug()
    async with StandInKubelet.running(root, started=False) as kubelet, serve() as daemon:
        await daemon.logged("is not registered yet")
        assert [(await daemon.get(path))[0] for path in ("/healthz", "/readyz")] == [200, 503]

        await kubelet.start()

        await served_anew(kubelet, 0)
        assert (await daemon.get("/readyz"))[0] == 200


async def restart(kubelet):
    await kubelet.restart()


async def kill(kubelet):
    """SIGKILL leaves a kubelet.sock on which nobody listens."""
    await kubelet.stop()
    with socket.socket(socket.AF_UNIX) as dead:
        dead.bind(str(kubelet.plugin_dir / "kubelet.sock"))
    await asyncio.sleep(0)
    await kubelet.start()


async def drop_the_stream(kubelet):
    await kubelet.hang_up(AF0)


async def delete_our_socket(kubelet):
    (kubelet.plugin_dir / SOCKET).unlink()


async def delete_the_folder(kubelet):
    await kubelet.stop()
    while kubelet.plugin_dir.exists():
        shutil.rmtree(kubelet.plugin_dir, ignore_errors=True)
    await kubelet.start()


async def test_it_registers_again_whatever_the_kubelet_does(root, node, serve):
    node.plug()
    mishaps = [restart, kill, drop_the_stream, delete_our_socket, delete_the_folder]
    async with StandInKubelet.running(root) as kubelet, serve("--poll-interval=1h"):
        await served_anew(kubelet, 0)
        for mishap in mishaps * 2:
            registrations = kubelet.registrations
            await mishap(kubelet)
            await served_anew(kubelet, registrations)
            await eventually((kubelet.plugin_dir / SOCKET).is_socket)


@pytest.mark.parametrize("leaver", ["old", "new", "new, killed"])
async def test_a_second_instance_overlaps_and_one_leaves(root, node, serve, leaver):
    node.plug()
    async with StandInKubelet.running(root) as kubelet, serve() as old:
        await served_anew(kubelet, 0)
        async with serve() as new:
            await served_anew(kubelet, 1)
            await old.logged("standing by")
            assert kubelet.registrations == 2

            process = old.process if leaver == "old" else new.process
            process.kill() if "killed" in leaver else process.terminate()
            await process.wait()

            await served_anew(kubelet, 2)
            node.plug()
            await kubelet.until(lambda: len(kubelet.view.get(AF0, ())) == 2)
            assert (kubelet.plugin_dir / SOCKET).is_socket()


async def test_a_resource_that_is_removed_and_added_at_once(root, node, serve):
    card = node.plug()
    async with StandInKubelet.running(root) as kubelet, serve("--poll-interval=1h"):
        for _ in range(20):
            await kubelet.until(lambda: kubelet.view == ONE_PORT)
            node.unplug(card)
            await kubelet.until(lambda: not kubelet.view)
            node.plug()
        await kubelet.until(lambda: kubelet.view == ONE_PORT)
        assert (await kubelet.allocate(AF0, "dfl-port.0")).nodes


async def test_one_card_turning_bad_in_every_way(root, node, serve):
    card, _ = node.plug(), node.plug()
    afu_id = attribute(node, "dfl-port.0/afu_id")
    async with StandInKubelet.running(root) as kubelet, serve() as daemon:

        async def first_port_is(health):
            expected = {AF0: {"dfl-port.0": health, "dfl-port.1": "Healthy"}}
            await kubelet.until(lambda: kubelet.view == expected)

        await first_port_is("Healthy")
        for text in ("", "\x1b[2Jgarbled", "f" * 32, "a/b", "!EBUSY", "!EIO"):
            afu_id.write_text(text)
            await first_port_is("Unhealthy")
            afu_id.write_text(NLB0)
            await first_port_is("Healthy")
        for fault in ("no-node", "unbound", "hung"):
            node.fault(card, fault)
            await first_port_is("Unhealthy")
            node.heal(card)
            await first_port_is("Healthy")

        await daemon.logged(r"dfl-port.0 on 0000:12:00.0 is Unhealthy .*\(hung: ")
        assert all(line.isprintable() for line in daemon.log)
        assert kubelet.registrations == 1


async def test_programming_never_withdraws_a_region(root, node, serve):
    card, lists = node.plug(), []
    async with StandInKubelet.running(root) as kubelet, serve("--mode=region") as daemon:
        kubelet.on_list = lambda _, listed: lists.append([d.health for d in listed.devices])
        await kubelet.until(lambda: REGION in kubelet.view)
        node.fault(card, "busy")
        node.program(card, NLB3)
        node.plug()  # once this shows, the first card has been read as well
        await kubelet.until(lambda: len(kubelet.view[REGION]) == 2)
        node.heal(card)

        async def programmed():
            return NLB3 in (await daemon.get("/metrics"))[1]

        await eventually(programmed)

    assert lists == [["Healthy"], ["Healthy", "Healthy"]]


@pytest.mark.parametrize("exhausted", ["instances", "watches"])
async def test_no_inotify_left(root, node, serve, exhausted):
    command = in_namespace(f"echo 0 > /proc/sys/user/max_inotify_{exhausted}")
    async with StandInKubelet.running(root) as kubelet, serve(command=command) as daemon:
        await daemon.logged("no FPGA")
        node.plug()
        await served_anew(kubelet, 0)
        for mishap in (restart, delete_our_socket):
            registrations = kubelet.registrations
            await mishap(kubelet)
            await served_anew(kubelet, registrations)

        assert sum(f"cannot watch {node.dev} " in line for line in daemon.log) == 1
        descriptors = Path(f"/proc/{daemon.process.pid}/fd").iterdir()
        assert sum("inotify" in os.path.realpath(fd) for fd in descriptors) <= 2


async def test_a_socket_path_too_long_for_the_name(root, node):
    node.plug(), node.plug(function=NLB3)
    deep = root / ("x" * (107 - len(f"{root}//device-plugins/fpga-0123456789ab.sock") - 2) + "%#")
    async with (
        StandInKubelet.running(deep, pod_resources=False) as kubelet,
        DaemonProcess.running(node, kubelet.plugin_dir),
    ):
        await kubelet.until(lambda: kubelet.view.keys() == {AF0, AF3})


async def test_a_mounted_folder_that_is_deleted_asks_for_a_new_container(root, node, serve):
    node.plug()
    write(root, {"mounted": None})
    command = in_namespace(f"mount --bind {root}/device-plugins {root}/mounted", "--mount")
    async with (
        StandInKubelet.running(root) as kubelet,
        serve(f"--plugin-dir={root}/mounted", command=command) as daemon,
    ):
        await served_anew(kubelet, 0)
        await delete_the_folder(kubelet)

        await daemon.logged("a mount of a folder that was deleted")
        assert await daemon.process.wait() == 1


async def test_a_bug_in_a_core_task_ends_the_process(root, node, serve):
    broken = "import fpgaplugin.frontends.kubelet.manager as m, fpgaplugin.cli as c"
    broken += "; m.PluginServer = None; c.main()"
    async with serve(command=[sys.executable, "-c", broken]) as daemon:
        await daemon.logged("no FPGA")
        node.plug()

        await daemon.logged("a core task has failed")
        assert await daemon.process.wait() == 1
