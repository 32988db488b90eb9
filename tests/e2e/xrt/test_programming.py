"""Xclbins go to the real driver through the real xrt-smi."""

import asyncio
import importlib
import io
import json
import os
import re
import shutil
import subprocess
from pathlib import Path

import grpc
import pytest
from click.testing import CliRunner

from fpgaplugin.cache import scan
from fpgaplugin.cli import fpgaplugin
from fpgaplugin.drivers import Discovery, driver_of
from fpgaplugin.drivers.linux.host import Host
from fpgaplugin.drivers.operations import InUse
from fpgaplugin.drivers.xrt import synthetic, xclbin
from fpgaplugin.wire import device_plugin_pb2 as api
from tests.e2e.dfl.plugin import PATIENCE
from tests.e2e.xrt import cards, xclbins
from tests.support.api_server import ApiServer
from tests.support.pci_trees import U55C
from tests.support.waiting import eventually

(u55c,) = cards.CHIPS["u55c"]
INTERFACE = cards.MODELS["u55c"].interface_uuid
FOREIGN = INTERFACE.encode(), b"f0" * 16


def wait_until_healthy(chip):
    """A command looks once, and a card that is still starting can read as hung."""

    async def is_healthy():
        found = (await scan(Discovery())).inventory.get(chip.id)
        return found and not found.fault

    asyncio.run(eventually(is_healthy, PATIENCE))


@pytest.fixture(scope="module")
def u250():
    cards.plug("u250")
    wait_until_healthy(chip := cards.CHIPS["u250"][0])
    return chip


@pytest.fixture(scope="module")
def card():
    cards.plug("u55c")
    wait_until_healthy(u55c)
    yield u55c
    cards.unplug_all()


@pytest.fixture
def program(root):
    """The command, in this process: a new one takes many seconds to start on this machine."""

    def run(chip, image, *flags, status=0):
        words = ["program", chip.id, str(image.path), *flags, f"--state-dir={root}/state"]
        result = CliRunner().invoke(fpgaplugin, [*words, f"--plugin-dir={root}/device-plugins"])
        assert result.exit_code == status, result.output
        return result.output

    return run


@pytest.fixture(scope="module")
def host_root():
    """A node's root as a pod has it mounted, with XRT's tools and none of this machine's files."""
    root = Path("/run/host")
    tools = importlib.import_module("tests.e2e.rigs.xrt-vm.build").image() / "xrt/usr"
    for inside, outside in {"usr": tools, "proc": "/proc", "sys": "/sys", "dev": "/dev"}.items():
        subprocess.run(["mount", "--mkdir", "--rbind", outside, root / inside], check=True)
    for folder in ("lib", "lib64"):
        (root / folder).symlink_to(f"usr/{folder}")
    return root


def has(chip, image):
    return (chip.xclbin_uuid, chip.set()["payload_sha256"]) == (image.uuid, image.digest)


def xrt_refuses(chip, image):
    command = ["xrt-smi", "program", "--device", chip.id, "--user", image.path]
    done = subprocess.run(command, stdout=subprocess.PIPE, stderr=subprocess.STDOUT, text=True)
    return re.search(r"err = -(\d+)", done.stdout)[1]


@pytest.mark.parametrize("maker", ["xclbinutil", "synthetic"])
def test_the_parser_and_xclbinutil_read_a_file_alike(root, maker):
    content = synthetic.xclbin("c0ffee" + "0" * 26, "add", "scale", interfaces=["1" * 32])
    (file := root / "a.xclbin").write_bytes(content if maker == "synthetic" else xclbins.packed())
    dumps = "PARTITION_METADATA", "IP_LAYOUT"
    command = ["xclbinutil", "--input", file, "--info"]
    command += [f"--dump-section={name}:JSON:{root / name}" for name in dumps]
    said = dict(
        re.findall(r"(?m)^ +([^:\n]+): +(.+)$", subprocess.check_output(command, text=True))
    )
    tree, layout = (json.loads((root / name).read_text())[name.lower()] for name in dumps)

    header, payload = xclbin.parse(io.BytesIO(file.read_bytes()))

    assert header.function_id == said["UUID (xclbin)"].replace("-", "")
    assert header.platform.name == said["Platform VBNV"]
    assert header.platform.timestamp == int(said["Feature ROM TimeStamp"])
    assert header.platform.interfaces == {each["interface_uuid"] for each in tree["interfaces"]}
    assert [f"{k}:{k}_1" for k in header.kernels] == [ip["m_name"] for ip in layout["m_ip_data"]]
    assert b"".join(payload) == file.read_bytes()


async def test_a_pod_gets_the_build_that_it_names_through_the_hosts_xrt(
    root, card, serving, host_root
):
    async def admit(pod, function):
        plugin.kubelet.containers.clear()
        await plugin.kubelet.allocate(U55C, card.id, pod=pod)
        metadata = {"namespace": "default", "name": pod}
        metadata["annotations"] = {"fpgaplugin.io/function": function}
        server.put("pods", {"metadata": metadata, "spec": {"containers": [{"name": "main"}]}})

    def start():
        return plugin.kubelet.call(
            U55C, "PreStartContainer", api.DeviceIds(ids=[card.id]), PATIENCE
        )

    first = xclbins.build(root / "store/compress.xclbin")
    xclbins.build(root / "store/foreign.xclbin", edit=FOREIGN)
    loads = card.set()["programmed"]
    flags = f"--bitstream-dir={root}/store", f"--host-root={host_root}"
    with ApiServer.running(root) as server:
        async with serving(*flags, f"--kubeconfig={server.kubeconfig}") as plugin:
            await plugin.offers({U55C: {card.id: "Healthy"}})
            await admit("first", "compress")
            await start()
            assert has(card, first)
            await plugin.reports("device_loaded_info", 1, name="compress", function_id=first.uuid)

            rebuilt = xclbins.build(first.path, uuid=first.uuid)
            await start()  # its container restarts
            assert has(card, first)

            await admit("second", "foreign")
            with pytest.raises(grpc.aio.AioRpcError, match=f"only for interface {'f0' * 16}"):
                await start()

            await admit("third", "compress")
            with card.context(), pytest.raises(grpc.aio.AioRpcError, match="open in another"):
                await start()
            assert card.set()["programmed"] == loads + 1

            await start()
            assert has(card, rebuilt)
            assert card.set()["programmed"] == loads + 2


def test_the_command_loads_a_rebuild_even_if_xrt_will_not_be_forced(
    root, card, program, monkeypatch
):
    first = xclbins.build(root / "a.xclbin")
    assert "now has a@sha256:" in program(card, first)
    assert "already" in program(card, first)
    assert has(card, first)

    (root / "xrt-smi").write_text(f'#!/bin/sh\nexec env -i {shutil.which("xrt-smi")} "$@"\n')
    (root / "xrt-smi").chmod(0o755)
    monkeypatch.setenv("PATH", f"{root}:{os.environ['PATH']}")
    rebuilt = xclbins.build(first.path, uuid=first.uuid)
    program(card, rebuilt)
    assert has(card, rebuilt)


def test_a_busy_card_is_left_alone(root, card, program):
    first, other = (xclbins.build(root / name) for name in ("a.xclbin", "b.xclbin"))
    program(card, first)
    with open(card.render_node):
        assert "open in another process" in program(card, other, status=1)

    # A context that comes after our look is the driver's to defend. It says nothing if forced.
    (found,) = asyncio.run(scan(Discovery())).inventory.values()
    rebuilt = xclbins.build(first.path, uuid=first.uuid)
    opened = driver_of(found).programming().open(Host(), found)
    with card.context(), opened as engine, pytest.raises(InUse):
        engine.program(found.ports[0], memoryview(rebuilt.path.read_bytes()))
    assert has(card, first)


def test_an_image_that_the_driver_rejects_is_held_back(root, card, program):
    damaged = xclbins.build(root / "a.xclbin", edit=(b"\0\x09\x0f\xf0", b"\0\x09\0\0"))
    assert re.search("rejected .* held back", program(card, damaged, status=1))
    assert "is held back" in program(card, damaged, status=1)


def test_the_fit_is_judged_as_the_driver_judges_it(root, card, u250, program):
    foreign = xclbins.build(root / "foreign.xclbin", edit=FOREIGN)
    assert "incompatible" in program(card, foreign, status=1)
    assert xrt_refuses(card, foreign) == "22"

    rom = cards.MODELS["u250"].timestamp
    stale = xclbins.build(root / "stale.xclbin", timestamp=rom - 1)
    assert "incompatible" in program(u250, stale, status=1)
    assert xrt_refuses(u250, stale) == "95"

    # It has the U55C's platform name, which counts for nothing.
    fitting = xclbins.build(root / "fitting.xclbin", timestamp=rom)
    assert "incompatible" in program(card, fitting, status=1)
    assert xrt_refuses(card, fitting) == "95"
    program(u250, fitting)
    assert has(u250, fitting)


@pytest.mark.parametrize("chrooted", [False, True])
def test_a_load_opens_no_other_card(root, card, u250, program, host_root, chrooted):
    def opens(chip):
        log = subprocess.check_output(["/run/vm/busybox", "dmesg"], text=True)
        return len(re.findall(f"{chip.user}: .* created KDS client", log))

    ours, theirs = opens(card), opens(u250)
    program(card, xclbins.build(root / "a.xclbin"), *[f"--host-root={host_root}"] * chrooted)
    assert (opens(card) > ours, opens(u250)) == (True, theirs)
    assert os.path.exists(u250.render_node)
