import signal
import stat
import subprocess

import grpc
import pytest

from fpgaplugin import __version__
from fpgaplugin.frontends.nomad.service import semantic
from tests.nomad.plugin import EXECUTABLE, Plugin


async def test_it_shakes_hands_says_what_it_is_and_shuts_down(launch):
    async with launch() as plugin:
        assert plugin.handshake == f"1|2|unix|{plugin.socket}|grpc\n"
        assert stat.S_IMODE(plugin.socket.parent.stat().st_mode) == 0o700
        info = await plugin.info()
        assert (info.kind, info.api_versions, info.name) == (3, ["v0.1.0"], "fpga")
        assert info.version == semantic(__version__)
        await plugin.shut_down()
        assert await plugin.process.wait() == 0
        assert not plugin.socket.parent.exists()
        assert not plugin.logged("info"), "it looked for cards before it was asked to"


@pytest.mark.parametrize(
    ("version", "expected"),
    [
        ("1.20.3", "1.20.3"),
        ("0.1.0.dev0", "0.1.0-dev0"),
        ("0.1.0rc1+g12", "0.1.0-rc1+g12"),
        ("2.0.0.post1.dev3", "2.0.0-post1.dev3"),
    ],
)
def test_its_version_is_one_that_the_agent_can_parse(version, expected):
    assert semantic(version) == expected


async def test_of_the_signals_only_sigterm_ends_it_and_that_cuts_the_stream(launch, node):
    async with launch() as plugin:
        stream = plugin.fingerprints()
        await stream.read()
        for number in (signal.SIGINT, signal.SIGHUP):
            plugin.process.send_signal(number)
        node.plug()
        assert (await stream.read()).groups
        plugin.process.terminate()
        assert await stream.code() == grpc.StatusCode.UNAVAILABLE
        assert await plugin.process.wait() == 0
        assert not plugin.socket.parent.exists()


async def test_a_hung_card_keeps_back_neither_the_first_list_nor_the_exit(launch, node):
    node.plug(fault="hung")
    async with launch() as plugin:
        assert not any(
            d.healthy for g in (await plugin.fingerprints().read()).groups for d in g.devices
        )
        await plugin.shut_down()
        assert await plugin.process.wait() == 0


async def test_it_ends_when_its_agent_dies(root):
    async with Plugin.running(root, {}, wrapper=["/bin/sh", "-c", '"$0"; exit']) as plugin:
        plugin.process.kill()
        assert await plugin.process.stdout.read() == b""  # the plugin was its last writer
        assert not plugin.socket.parent.exists()


async def test_a_killed_plugins_socket_is_swept_and_a_live_ones_is_not(launch):
    async with launch() as live:
        async with launch() as killed:
            killed.process.kill()
            await killed.process.wait()
        assert killed.socket.exists()
        async with launch():
            assert not killed.socket.parent.exists()
            assert live.socket.exists()


@pytest.mark.parametrize("name", ["x" * 100, "a|b"])
async def test_it_starts_where_tmpdir_cannot_hold_its_socket(root, name):
    (root / name).mkdir()
    async with Plugin.running(root, {}, temporary=root / name) as plugin:
        assert (await plugin.info()).name == "fpga"


def test_run_by_hand_it_says_how_to_install_it():
    done = subprocess.run([EXECUTABLE], env={}, capture_output=True, text=True)
    assert (done.returncode, done.stdout) == (1, "")
    assert 'plugin "nomad-device-fpga" {}' in done.stderr
    version = subprocess.check_output([EXECUTABLE, "--version"], env={}, text=True)
    assert version == f"nomad-device-fpga {__version__}\n"
