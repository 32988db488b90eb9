import asyncio
import json
import subprocess
import sys
import zipfile
from pathlib import Path

import pytest
from flit_core import buildapi

from fpgaplugin import __version__
from fpgaplugin.cli import fpgaplugin, normalize
from fpgaplugin.sim import INTERFACE, NLB0, NLB3
from fpgaplugin.sim.daemon import DaemonProcess, clean_environment
from tests.support.commands import FPGAPLUGIN
from tests.support.names import AF0, AF3

PROJECT = Path(__file__).parents[2]


def test_version_and_help(cli):
    assert cli("--version").stdout == f"fpgaplugin {__version__}\n"
    listed = cli("-h").stdout
    assert [name for name in fpgaplugin.list_commands(None) if f"\n  {name} " not in listed] == []


@pytest.mark.parametrize(
    ("typed", "meant"),
    [
        ("", "serve"),
        ("-mode=af -v 2", "serve --mode=af --v 2"),
        ("-help", "--help"),
        ("list -o json -mode af", "list -o json --mode af"),
        ("list -o=json", "list --output=json"),
        ("cordon -- -x", "cordon -- -x"),
        ("cordon -- -o=x", "cordon -- -o=x"),
        ("cordon x -reason -fan -mode af", "cordon x --reason -fan --mode af"),
    ],
)
def test_go_style_flags(typed, meant):
    assert normalize(typed.split()) == meant.split()


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ("-mode=fast", "--mode: 'fast' is not valid: choose from af, region, region-devel"),
        ("serve --mdoe af", "No such option"),
        ("serve --mode", "requires an argument"),
        ("serve --mode=", "--mode: '' is not valid"),
        ("serve --poll-interval 0", "expected at least 1ms"),
        ("serve --metrics-address :99999", "expected HOST:PORT"),
        ("serve --config /no/such.yaml", "cannot read /no/such.yaml"),
        ("serve --plugin-dir /" + "x" * 100, "leaves no room for a socket"),
        ("list --sysfs-root /no/such", "is not a folder"),
        ("list -o xml", "'xml' is not one of"),
        ("cordon 01:00.0", "needs --state-dir"),
        ("simulate plug /", "is not a simulated node"),
        ("frobnicate", "No such command"),
    ],
)
def test_a_mistake_gets_one_line_and_status_two(cli, arguments, message):
    done = cli(*arguments.split())

    assert (done.returncode, done.stdout, done.stderr.count("\n")) == (2, "", 1)
    assert message in done.stderr


def test_simulate_and_list(root, cli):
    folder = root / "other"
    for words in (
        f"init {folder} --cards 2",
        f"init {folder} --cards 9",
        f"plug {folder} --driver opae --function nlb3",
        f"plug {folder}",
        f"unplug {folder} dfl-port.2",
        f"fault {folder} 13:00.0 garbled",
    ):
        assert cli("simulate", *words.split()).returncode == 0
    roots = "--sysfs-root", folder / "sys", "--dev-root", folder / "dev"

    table = cli("list", *roots).stdout.splitlines()
    devices = json.loads(cli("list", *roots, "-o", "json").stdout)["devices"]

    assert (
        " ".join(table[1].split())
        == f"dfl-port.0 0000:12:00.0 PAC Arria 10 GX 0 Healthy 45 °C {AF0}"
    )
    assert "not offered (bad-id)" in table[2]
    assert table[-1] == r"dfl-port.1: dfl-port.1's afu_id is '../\x1b[31m?', not 32 hex digits"
    assert [device["resource"] for device in devices] == [AF0, None, AF3]
    assert devices[0] == {
        "id": "dfl-port.0",
        "card": "0000:12:00.0",
        "resource": AF0,
        "healthy": True,
        "reason": None,
        "detail": None,
        "driver": "dfl",
        "vendor": "intel",
        "model": "PAC Arria 10 GX",
        "serial": None,
        "pci_address": "0000:12:00.0",
        "numa_node": 0,
        "interface_id": INTERFACE,
        "function_id": NLB0,
        "shell": None,
        "nodes": ["/dev/dfl-port.0"],
        "temperature_celsius": 45,
        "holders": [],
        "timestamp": None,
        "masked_reason": None,
        "masked_detail": None,
        "loaded_functions": [NLB0],
        "lifecycle": None,
        "loaded": [{"function_id": NLB0, "name": None, "sha256": None}],
        "waiting_for": [],
        "cable": None,
    }


def test_list_reports_a_hung_card_and_ends(node, cli):
    node.plug(fault="hung"), node.plug()

    devices = json.loads(cli("list", "-o", "json").stdout)["devices"]

    assert [(d["card"], d["reason"]) for d in devices] == [
        ("0000:12:00.0", "hung"),
        ("0000:13:00.0", None),
    ]


async def test_watch_prints_one_line_per_diff(node):
    node.plug()
    roots = f"--sysfs-root={node.sysfs}", f"--dev-root={node.dev}"
    watch = await asyncio.create_subprocess_exec(
        *FPGAPLUGIN,
        "watch",
        "-ojson",
        "--poll-interval=20ms",
        *roots,
        stdout=subprocess.PIPE,
        env=clean_environment(),
    )
    try:
        first = json.loads(await watch.stdout.readline())
        node.program("dfl-port.0", NLB3)
        second = json.loads(await watch.stdout.readline())
    finally:
        watch.terminate()
        rest, _ = await watch.communicate()

    assert [list(first[kind]) for kind in ("added", "updated", "removed")] == [[AF0], [], []]
    assert [list(second[kind]) for kind in ("added", "updated", "removed")] == [[AF3], [], [AF0]]
    assert (rest, watch.returncode) == (b"", 0)


async def test_json_logs(root, node):
    node.plug(fault="garbled")
    async with DaemonProcess.running(node, root, ["--log-format", "json"]) as daemon:
        await daemon.logged("bad-id")

    lines = [json.loads(line) for line in daemon.log]
    assert [line["level"] for line in lines if "bad-id" in line["message"]] == ["warning"]


def test_the_wheel_runs_the_demo_outside_the_checkout(tmp_path, monkeypatch):
    monkeypatch.chdir(PROJECT)
    with zipfile.ZipFile(tmp_path / buildapi.build_wheel(tmp_path)) as wheel:
        wheel.extractall(tmp_path / "site")
    # The demo must not take a setting meant for the node that it happens to run on.
    environ = {"PYTHONPATH": str(tmp_path / "site"), "FPGAPLUGIN_MODE": "region"}
    program = "import fpgaplugin.cli as c; print(c.__file__); c.main()"

    done = subprocess.run(
        [sys.executable, "-c", program, "demo"],
        cwd=tmp_path,
        env=clean_environment() | environ,
        capture_output=True,
        text=True,
    )

    assert (done.returncode, done.stderr) == (0, "")
    assert done.stdout.startswith(str(tmp_path / "site"))
    for shown in (
        "FPGA_DEVICE_NODES=/dev/dfl-port.0",
        f"{AF3}  dfl-port.1 Unhealthy",
        "fpgaplugin_devices{",
    ):
        assert shown in done.stdout


def test_list_survives_a_locale_that_has_only_ascii(node, cli):
    node.plug()
    ascii_only = {"LC_ALL": "C", "PYTHONCOERCECLOCALE": "0", "PYTHONUTF8": "0"}
    listed = cli("list", environ=cli.keywords["environ"] | ascii_only)
    assert (listed.returncode, "Healthy" in listed.stdout) == (0, True)
