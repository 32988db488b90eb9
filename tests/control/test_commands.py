"""Commands show and obey what the running daemon knows."""

import asyncio
import json
import os
import socket
import stat
import sys

import pytest

from fpgaplugin.config import Config
from fpgaplugin.control import address
from fpgaplugin.sim import NLB0, NLB3
from fpgaplugin.sim.daemon import clean_environment
from fpgaplugin.sim.kubelet import StandInKubelet
from fpgaplugin.sim.programming import opened
from fpgaplugin.state import places
from tests.dra.test_prepare import stock
from tests.kubelet.test_doubt import FREE, hold_and_reprogram, records
from tests.nomad.plugin import Plugin, until_health
from tests.support.commands import ALONE, FPGAPLUGIN
from tests.support.metrics import until_metric
from tests.support.names import AF0, REGION
from tests.support.trees import write
from tests.support.waiting import eventually

CARD = "0000:12:00.0"
QUICKLY_STUCK = [
    sys.executable,
    "-c",
    "import fpgaplugin.cache.tracker as t, fpgaplugin.cli as c; "
    "t.STUCK_AFTER = dict.fromkeys(t.STUCK_AFTER, 0.1); c.main()",
]


@pytest.fixture
def state(root):
    return f"--state-dir={root}/state"


@pytest.fixture
def run(cli):
    """In a thread, since the stand-in kubelet has to answer meanwhile."""
    return lambda *arguments: asyncio.to_thread(cli, *arguments)


@pytest.fixture
def start(cli):
    environ = clean_environment() | cli.keywords["environ"]
    pipes = dict.fromkeys(("stdout", "stderr"), asyncio.subprocess.PIPE)
    return lambda *words: asyncio.create_subprocess_exec(*FPGAPLUGIN, *words, env=environ, **pipes)


async def test_list_and_doctor_know_a_port_that_the_daemon_has_found_stuck(node, serve, run):
    node.plug("opae", fault="busy")
    async with serve("--mode=region", command=QUICKLY_STUCK) as daemon:
        await until_metric(daemon, "device_healthy", 0, reason="stuck")
        listed, doctor, drawn = await asyncio.gather(run("list"), run("doctor"), run("topology"))

    assert ("Unhealthy (stuck)" in listed.stdout, listed.stderr) == (True, "")
    assert (doctor.returncode, "problem  intel-fpga-fme.0: stuck" in doctor.stdout) == (1, True)
    assert (REGION in drawn.stdout, drawn.stderr) == (True, "")


async def test_other_settings_than_the_daemons_get_a_look_of_their_own(node, serve, run):
    node.plug(ports=2)
    node.program("dfl-port.1", NLB3)
    async with serve() as daemon:
        await daemon.logged("serving metrics")
        same, other = await asyncio.gather(run("list", "--mode=af"), run("list", "--mode=region"))

    assert (AF0 in same.stdout, same.stderr) == (True, "")
    assert "the daemon differs in mode, so this command is looking" in other.stderr
    assert [REGION, f"{NLB0},", NLB3] == other.stdout.split()[-3:]


async def test_a_typo_in_the_config_stops_no_command(root, node, serve, run):
    node.plug()
    file = root / "config.yaml"
    file.write_text(f"state-dir: {root}/state\n")
    async with StandInKubelet.running(root), serve("--config", file) as daemon:
        await daemon.logged("serving metrics")
        for text in (f"state-dir: {root}/state\nmdoe: af\n", "{ not YAML"):
            file.write_text(text)
            await daemon.logged("did you mean mode" if "mdoe" in text else "not valid YAML")
            cordon = await run("cordon", CARD, "--config", file)
            listed, doctor = await asyncio.gather(
                *(run(c, "--config", file) for c in ("list", "doctor"))
            )

            assert (cordon.returncode, listed.returncode, doctor.returncode) == (0, 0, 1)
            assert "keeps its last good config" in listed.stderr
            assert "Unhealthy (cordoned)" in listed.stdout
            assert "problem  config: " in doctor.stdout
    assert (await run("list", "--config", file)).returncode == 2


async def test_a_cordon_shows_the_fault_that_it_covers(node, run, state):
    card = node.plug("xrt", fault="hot")
    await run("cordon", card, state)
    table, listed, doctor = await asyncio.gather(
        run("list", state), run("list", "-ojson", state), run("doctor", state)
    )

    (device,) = json.loads(listed.stdout)["devices"]
    assert (device["reason"], device["masked_reason"]) == ("cordoned", "overheated")
    assert ("(cordoned, overheated)" in table.stdout, table.stderr) == (True, ALONE)
    assert "note     cordoned: an operator took it out of service; it is also over" in doctor.stdout


@pytest.mark.parametrize("with_daemon", [False, True])
async def test_watch_shows_cordons(root, node, serve, run, start, state, with_daemon):
    async def next_reason():
        diff = json.loads(await watch.stdout.readline())
        return (diff["added"] | diff["updated"])[AF0][0]["reason"]

    node.plug()
    await run("cordon", CARD, state)
    async with serve(state) as daemon:
        await daemon.logged("serving metrics")
        if not with_daemon:
            await daemon.stop()
        watch = await start("watch", "-o", "json", state)
        assert await next_reason() == "cordoned"
    try:
        await run("uncordon", CARD, state)
        async with serve(state):  # for which it waits, if it was following one
            assert await next_reason() is None
    finally:
        watch.terminate()
        _, said = await watch.communicate()
    assert (watch.returncode, ALONE in said.decode()) == (0, not with_daemon)


@pytest.mark.parametrize("with_daemon", [False, True])
async def test_release_ends_a_lease_that_is_in_doubt_and_no_other(
    root, node, serve, run, state, with_daemon
):
    node.plug()
    async with StandInKubelet.running(root, checkpoint=True) as kubelet:
        async with serve(state) as daemon:
            await hold_and_reprogram(kubelet, node)
            await until_metric(daemon, "device_holder", 1)
            if not with_daemon:
                await daemon.stop()
            refused = await run("release", CARD, state)
            assert (refused.returncode, "default/tenant/main" in refused.stderr) == (1, True)

            await kubelet.stop()
            kubelet.pods.synced = False
            await kubelet.start()
            done = await run("release", "dfl-port.0", state)
            assert done.stdout.startswith(f"{CARD} is released from default/tenant/main")
            assert records(root) == []
        await kubelet.until(lambda: not kubelet.view)
        async with serve(state):  # the checkpoint still has the pod
            await kubelet.until(lambda: kubelet.view)
            assert kubelet.view == FREE


async def test_program_has_its_port_to_itself_until_it_ends(root, node, serve, start):
    node.plug()
    async with StandInKubelet.running(root) as kubelet, serve():
        await kubelet.until(lambda: AF0 in kubelet.view)
        with opened(node, "dfl-fme.0"):  # so that it waits for the card
            program = await start("program", "dfl-port.0", "nlb3", stock(root))
            await kubelet.until(lambda: kubelet.view == {AF0: {"dfl-port.0": "Unhealthy"}})
            program.kill()
            await program.communicate()
        await kubelet.until(lambda: kubelet.view == {AF0: {"dfl-port.0": "Healthy"}})


async def test_nomad_obeys_cordons_and_its_reservations_are_leases(root, node, run, state):
    node.plug(), node.plug()
    write(root, {"config.yaml": f"state-dir: {root}/state"})
    options = {"sysfs_root": str(node.sysfs), "dev_root": str(node.dev)}
    options["config_file"] = str(root / "config.yaml")
    program = "program", "dfl-port.0", "nlb3", stock(root), state
    await run("cordon", "dfl-port.1", state)
    async with Plugin.running(root, options) as plugin:
        expected = {f"intel/fpga/{NLB0}": {"dfl-port.0": "", "dfl-port.1": "cordoned"}}
        await until_health(plugin.fingerprints(), expected)
        await plugin.reserve("dfl-port.0")
        refusals = [await run(*program), await run("drain", CARD, "--timeout=10ms", state)]
    refusals.append(await run(*program))  # from its record alone

    assert [(r.returncode, "held by a Nomad task" in r.stderr) for r in refusals] == [(1, True)] * 3
    assert (await run("release", CARD, state)).returncode == 0
    assert (await run(*program)).returncode == 0


async def test_the_sockets_are_private_outlast_rubbish_and_go_with_the_daemon(
    root, node, serve, run
):
    node.plug()
    deep = root / ("x" * 120)
    paths = deep / "control.sock", address.by_sysfs(Config(sysfs_root=node.sysfs))
    async with serve(f"--state-dir={deep}") as daemon:
        await daemon.logged("serving metrics")
        assert [stat.S_IMODE(os.stat(path).st_mode) for path in paths] == [0o600] * 2
        for rubbish in (b"\xff\n", b'{"command": "close"}\n', b"[]\n", b"x" * 100_000):
            with address.connect(paths[0], 30) as client:
                client.sendall(rubbish)
                client.shutdown(socket.SHUT_WR)
        assert (await run("list", f"--state-dir={deep}")).stderr == ""
    await eventually(lambda: not any(map(os.path.exists, paths)))


def test_a_runtime_folder_of_another_user_is_not_trusted(root, monkeypatch):
    monkeypatch.setattr(places, "runtime_folder", lambda: root)
    monkeypatch.setattr(os, "geteuid", lambda: root.stat().st_uid + 1)
    with pytest.raises(PermissionError, match="own folder"):
        address.connect(root / "a.sock", 1)


async def test_program_asks_the_kubelet_where_the_daemon_does_not(root, node, serve, run):
    card = node.plug()
    async with StandInKubelet.running(root) as kubelet, serve("--pod-resources-socket=off"):
        await kubelet.until(lambda: AF0 in kubelet.view)
        await kubelet.allocate(AF0, "dfl-port.0", pod="tenant")
        done = await run("program", "dfl-port.0", "nlb3", stock(root))

    assert (done.returncode, "held by default/tenant" in done.stderr) == (1, True)
    assert node.find(card).functions == [NLB0]


async def test_a_drain_goes_over_to_a_daemon_that_starts_meanwhile(root, node, serve, start, state):
    node.plug()
    async with StandInKubelet.running(root) as kubelet:
        kubelet.containers["default", "tenant", "main"] = AF0, ["dfl-port.0"]
        drain = await start("drain", CARD, state)
        assert b"cordoned" in await drain.stdout.readline()
        assert b"held by" in await drain.stdout.readline()
        async with serve(state):
            assert b"cordoned" in await drain.stdout.readline()
            kubelet.containers.clear()
            output, _ = await drain.communicate()
    assert (drain.returncode, b"is drained" in output) == (0, True)


async def test_a_config_file_that_is_not_the_daemons_must_be_sound(root, node, serve, run):
    node.plug()
    async with serve() as daemon:
        await daemon.logged("serving metrics")
        done = await run("list", f"--config={root}/misspelt.yaml")
    assert (done.returncode, "misspelt.yaml" in done.stderr) == (2, True)
