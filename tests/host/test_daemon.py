import asyncio
import json
import socket

import pytest
from click.testing import CliRunner

from fpgaplugin.cli.run import run
from fpgaplugin.config import Api, Config, ConfigError
from fpgaplugin.control.desk import Desk
from fpgaplugin.daemon import require_servable
from fpgaplugin.node.lease import Scheduler
from tests.support import commands
from tests.support.service import service
from tests.support.waiting import eventually


async def test_a_host_is_ready_and_runs_a_command_with_no_kubelet(root, node, serve, cli):
    node.plug()
    flags = ["--api=host", f"--state-dir={root}/state", f"--cdi-dir={root}/cdi"]
    door = f"--run-socket={root}/run.sock"
    script = 'echo "$FPGA_DEVICE_IDS $1"; kill -PIPE $$'
    with socket.socket(socket.AF_UNIX, socket.SOCK_DGRAM | socket.SOCK_NONBLOCK) as systemd:
        systemd.bind(f"{root}/notify")
        async with serve(*flags, door, environ={"NOTIFY_SOCKET": f"{root}/notify"}) as daemon:
            assert await asyncio.get_running_loop().sock_recv(systemd, 99) == b"READY=1"
            ran = cli("run", door, "sh", "-c", script, "sh", "-o=x")
            findings = json.loads(cli("doctor", "-o", "json").stdout)["findings"]
            assert await daemon.get("/readyz") == (200, "ok\n")

    assert (ran.stdout, ran.stderr, ran.returncode) == ("dfl-port.0 -o=x\n", "", -13)
    verdicts = {finding["reason"]: finding["severity"] for finding in findings}
    assert (verdicts["run-socket"], "problem" in verdicts.values()) == ("ok", False)
    assert (root / "run.sock").exists() is False


async def test_a_typo_that_the_daemon_outlives_stops_no_command(root, node, serve, cli):
    node.plug()
    (file := root / "config.yaml").write_text(f"run-socket: {root}/run.sock\n")
    flags = ["--api=host", f"--state-dir={root}/state", f"--cdi-dir={root}/cdi"]
    async with serve(*flags, f"--config={file}") as daemon:
        await daemon.logged("serving metrics")
        await eventually((root / "run.sock").exists)
        file.write_text(f"run-socket: {root}/run.sock\nignroe: x\n")
        ran = cli("run", f"--config={file}", "printenv", "FPGA_DEVICE_IDS")
        listed = cli("slurm", "gres", f"--config={file}")

    assert (ran.stdout, "ignroe" in ran.stderr) == ("dfl-port.0\n", True)
    assert "dfl-port.0" in listed.stdout


async def test_a_command_inherits_no_fact_about_another_commands_device(root, node, serve):
    node.plug(), node.plug("xrt")
    flags = ["--api=host", f"--state-dir={root}/state", f"--cdi-dir={root}/cdi"]
    door = f"--run-socket={root}/run.sock"
    intel, alveo = (("run", door, f"--resource={name}.com/*") for name in ("intel", "amd"))
    async with serve(*flags, door) as daemon:
        await daemon.logged("serving this host's users")
        nested = *intel, *commands.FPGAPLUGIN, *alveo, "env"
        ran = commands.run(*nested, environ={"FPGA_OF_MY_OWN": "kept"})
    variables = dict(line.split("=", 1) for line in ran.stdout.splitlines() if line[:5] == "FPGA_")
    assert (variables["FPGA_MODELS"], variables["FPGA_OF_MY_OWN"]) == ("Alveo U55C", "kept")
    assert "FPGA_FUNCTION_IDS" not in variables


async def test_under_nomad_the_doctor_asks_for_no_kubelet(root, node):
    node.plug()
    config = Config(sysfs_root=node.sysfs, dev_root=node.dev, plugin_dir=root / "none")
    async with service(config, Scheduler.NOMAD) as served:
        reasons = {finding.reason for finding in await Desk(served).doctor(surroundings=True)}
    assert reasons & {"nomad", "kubelet", "pod-resources"} == {"nomad"}


def test_a_host_needs_a_state_folder():
    with pytest.raises(ConfigError, match="needs state-dir"):
        require_servable(Config(api=Api.HOST))


@pytest.mark.parametrize(("name", "status"), [("script", 126), (".", 126), ("none", 127)])
def test_what_cannot_be_run_is_refused_before_a_card_is_asked_for(root, name, status):
    (root / "script").write_text("#!/bin/sh\n")
    refused = CliRunner().invoke(run, [f"--run-socket={root}/no.sock", f"{root}/{name}"])
    assert (refused.exit_code, "cannot run" in refused.stderr) == (status, True)
