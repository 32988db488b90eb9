"""The real daemon, as a child process, on a simulated node."""

import asyncio
import os
import re
import sys
from collections.abc import AsyncIterator, Mapping, Sequence
from contextlib import asynccontextmanager, suppress
from pathlib import Path
from typing import Self

from fpgaplugin.drivers.simulation import SimulationError
from fpgaplugin.sim.node import SimulatedNode
from fpgaplugin.tasks import Latest, background

# Settings meant for a real node, its state folder above all, must not reach a simulated one.
_INHERITED_SETTINGS = re.compile(
    "FPGAPLUGIN_.*|NODE_NAME|PLUGIN_SOCK_DIR|TOPO_SCHED_ENDPOINT|KUBERNETES_SERVICE_.*"
)


def clean_environment() -> dict[str, str]:
    return {
        name: text for name, text in os.environ.items() if not _INHERITED_SETTINGS.fullmatch(name)
    }


class DaemonProcess:
    def __init__(self, process: asyncio.subprocess.Process) -> None:
        self.process = process
        self.log: list[str] = []
        self._log_ended = Latest(False)

    @classmethod
    @asynccontextmanager
    async def running(
        cls,
        node: SimulatedNode,
        plugin_dir: Path,
        flags: Sequence[str] = (),
        *,
        environ: Mapping[str, str] | None = None,
        command: Sequence[str] = (sys.executable, "-m", "fpgaplugin", "serve"),
    ) -> AsyncIterator[Self]:
        """Its metrics are on a free port of the loopback address."""
        settings = {
            "FPGAPLUGIN_SYSFS_ROOT": str(node.sysfs),
            "FPGAPLUGIN_DEV_ROOT": str(node.dev),
            "FPGAPLUGIN_PLUGIN_DIR": str(plugin_dir),
            "FPGAPLUGIN_METRICS_ADDRESS": "127.0.0.1:0",
        }
        process = await asyncio.create_subprocess_exec(
            *command,
            *flags,
            env=clean_environment() | settings | dict(environ or {}),
            stdin=asyncio.subprocess.DEVNULL,
            stderr=asyncio.subprocess.PIPE,
        )
        daemon = cls(process)
        async with background() as tasks:
            tasks.start("daemon log", daemon._read_log())
            try:
                yield daemon
            finally:
                await daemon.stop()

    async def stop(self) -> int:
        """End it with SIGTERM, or failing that with SIGKILL, and return its status."""
        for end in (self.process.terminate, self.process.kill):
            with suppress(ProcessLookupError, TimeoutError):
                end()
                async with asyncio.timeout(10):
                    await self.process.wait()
        return await self.process.wait()

    async def logged(self, pattern: str, timeout: float = 30) -> re.Match[str]:
        """Wait for a line of its log to match."""
        with suppress(TimeoutError):
            async with asyncio.timeout(timeout):
                async for ended in self._log_ended.follow():
                    if found := next(filter(None, (re.search(pattern, x) for x in self.log)), None):
                        return found
                    if ended:
                        break
        raise SimulationError(f"the daemon did not log {pattern!r}, but:\n" + "\n".join(self.log))

    async def metrics_port(self) -> int:
        return int((await self.logged(r"serving metrics on 127\.0\.0\.1:(\d+)"))[1])

    async def get(self, path: str) -> tuple[int, str]:
        """Return the status and the body of an HTTP GET."""
        reader, writer = await asyncio.open_connection("127.0.0.1", await self.metrics_port())
        try:
            writer.write(f"GET {path} HTTP/1.1\r\nHost: localhost\r\n\r\n".encode())
            head, _, body = (await reader.read()).decode().partition("\r\n\r\n")
        finally:
            writer.close()
        return int(head.split()[1]), body

    async def _read_log(self) -> None:
        assert self.process.stderr
        async for line in self.process.stderr:
            self.log.append(line.decode(errors="replace").rstrip())
            self._log_ended.set(False)
        self._log_ended.set(True)
