"""Allocate is answered whatever else hangs."""

import asyncio
import fcntl
import logging
import os
import sys

from fpgaplugin import logs
from fpgaplugin.sim.kubelet import StandInKubelet
from tests.support.metrics import until_metric
from tests.support.names import AF0
from tests.support.trees import write
from tests.support.waiting import eventually


def with_a_hung_mount(folder, armed):
    """The daemon, in which every call on a path in ``folder`` hangs once ``armed`` exists."""
    code = f"""
import builtins, os, threading, fpgaplugin.cli
stat = os.stat
def hanging(call):
    def wrapped(path, *arguments, **more):
        if str(path).startswith("{folder}") and os.access("{armed}", os.F_OK):
            os.write(2, b"hanging\\n")
            threading.Event().wait()
        return call(path, *arguments, **more)
    return wrapped
builtins.open = hanging(open)
for name in ("stat", "lstat", "open", "listdir", "mkdir", "unlink"):
    setattr(os, name, hanging(getattr(os, name)))
fpgaplugin.cli.main()
"""
    return [sys.executable, "-c", code, "serve"]


async def test_a_config_file_and_a_state_folder_on_a_mount_that_hangs(root, node, serve):
    node.plug(ports=2)
    mount, armed = root / "mount", root / "armed"
    write(mount, {"etc/config.yaml": "mode: af"})
    flags = f"--config={mount}/etc/config.yaml", f"--state-dir={mount}/state"
    command = with_a_hung_mount(mount, armed)
    async with StandInKubelet.running(root) as kubelet, serve(*flags, command=command) as daemon:
        await kubelet.until(lambda: AF0 in kubelet.view)
        armed.touch()
        write(mount, {"etc/config.yaml": "mode: region", "state/cordons/a.json": "{}"})
        await kubelet.allocate(AF0, "dfl-port.0", pod="one")
        await eventually(lambda: daemon.log.count("hanging") >= 3)

        await kubelet.allocate(AF0, "dfl-port.1", pod="two")
        await until_metric(daemon, "device_holder", 1, holder_pod="two")
        assert await daemon.stop() == 0


async def test_a_log_that_nobody_reads(root, node, serve):
    node.plug()
    os.mkfifo(fifo := root / "log")
    pipe = os.open(fifo, os.O_RDWR)
    size = fcntl.fcntl(pipe, fcntl.F_SETPIPE_SZ, 4096)
    command = ["sh", "-c", f'exec "$@" 2>{fifo}', "sh", sys.executable, "-m", "fpgaplugin", "serve"]
    try:
        async with StandInKubelet.running(root) as kubelet, serve(command=command) as daemon:
            await kubelet.until(lambda: AF0 in kubelet.view)
            for _ in range(size // 20):
                await kubelet.allocate(AF0, "dfl-port.0")
            assert await daemon.stop() == 0
    finally:
        os.close(pipe)


async def test_lines_past_the_backlog_are_counted(monkeypatch):
    monkeypatch.setattr(logs, "BACKLOG_LIMIT", 1000)
    reader, writer = os.pipe()
    os.write(writer, bytes(size := fcntl.fcntl(writer, fcntl.F_SETPIPE_SZ, 4096)))
    outlet = logs.Outlet(writer)
    for _ in range(30):
        outlet.handle(logging.makeLogRecord({"msg": "x" * 99}))

    with open(reader, "rb") as lines:  # noqa: ASYNC230
        assert lines.read(size + 1100) == bytes(size) + (b"x" * 99 + b"\n") * 11
        await asyncio.to_thread(outlet.flush)
        outlet.handle(logging.makeLogRecord({"msg": "again"}))
        assert lines.readline().startswith(b"19 log lines were dropped")
        assert lines.readline() == b"again\n"
    os.close(writer)


async def test_a_duration_that_would_make_a_pattern_backtrack(root, node, serve):
    node.plug()
    write(root, {"config.yaml": "mode: af"})
    async with serve("--config", root / "config.yaml") as daemon:
        await daemon.logged("serving metrics")
        write(root, {"config.yaml": f"poll-interval: {'1' * 120_000}x"})
        await daemon.logged("expected a duration")
