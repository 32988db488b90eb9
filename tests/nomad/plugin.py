"""The installed executable, launched through a link and called as an agent does."""

import asyncio
import json
import sys
from contextlib import asynccontextmanager, suppress
from pathlib import Path

import msgpack

from fpgaplugin.frontends.nomad import COOKIE, NAME
from fpgaplugin.frontends.nomad.service import BASE, CONTROL, DEVICES
from fpgaplugin.wire import nomad_base_pb2 as base
from fpgaplugin.wire import nomad_control_pb2 as control
from fpgaplugin.wire import nomad_device_pb2 as api
from fpgaplugin.wire import rpc

EXECUTABLE = Path(sys.executable).with_name(NAME)


def by_address(message):
    return {f"{group.vendor}/{group.type}/{group.name}": group for group in message.groups}


def health(message):
    """Each device's reason, which is empty if it is healthy, by group and ID."""
    assert all(d.healthy != bool(d.reason) for group in message.groups for d in group.devices)
    return {
        address: {device.id: device.reason.partition(":")[0] for device in group.devices}
        for address, group in by_address(message).items()
    }


async def until(stream, condition):
    """Return the next message that meets a condition."""
    async with asyncio.timeout(30):
        while not condition(message := await stream.read()):
            pass
    return message


async def until_health(stream, expected):
    return await until(stream, lambda message: health(message) == expected)


class Plugin:
    @classmethod
    @asynccontextmanager
    async def running(cls, root, options, *, temporary=None, wrapper=()):
        link = root / "linked-plugin"
        with suppress(FileExistsError):
            link.symlink_to(EXECUTABLE)
        with open(root / "plugin.log", "wb") as log:  # noqa: ASYNC230
            process = await asyncio.create_subprocess_exec(
                *wrapper,
                link,
                env=COOKIE | {"TMPDIR": str(temporary or root)},
                stdout=asyncio.subprocess.PIPE,
                stderr=log,
            )
        try:
            handshake = (await process.stdout.readline()).decode()
            plugin = cls(process, handshake, root / "plugin.log", options)
            async with plugin.channel:
                await plugin.configure(client=True)
                yield plugin
        finally:
            with suppress(ProcessLookupError):
                process.terminate()
            await process.communicate()

    def __init__(self, process, handshake, log, options):
        self.process = process
        self.handshake = handshake
        self.socket = Path(handshake.split("|")[3])
        self.channel = rpc.channel(self.socket)
        self._log = log
        self._options = options

    def logged(self, level):
        lines = map(json.loads, self._log.read_text().split("\n")[:-1])
        return [line["@message"] for line in lines if line["@level"] == level]

    def info(self):
        return rpc.caller(self.channel, BASE, "PluginInfo")(base.Nothing())

    def configure(self, *, client=False, **options):
        request = base.Configuration(
            options=msgpack.packb(self._options | options),
            client=base.Nothing() if client else None,
        )
        return rpc.caller(self.channel, BASE, "SetConfig")(request)

    def fingerprints(self):
        return rpc.caller(self.channel, DEVICES, "Fingerprint")(api.Nothing())

    def reserve(self, *ids):
        return rpc.caller(self.channel, DEVICES, "Reserve")(api.DeviceIds(ids=ids))

    def stats(self, milliseconds):
        pace = api.Pace()
        pace.interval.FromMilliseconds(milliseconds)
        return rpc.caller(self.channel, DEVICES, "Stats")(pace)

    def shut_down(self):
        return rpc.caller(self.channel, CONTROL, "Shutdown")(control.Nothing())
