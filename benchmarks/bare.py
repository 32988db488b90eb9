"""The least that a plugin built on our libraries can do, as a floor for hot-plugs and scrapes.

It knows one driver and one resource. It judges nothing, keeps no lease and never polls.
"""

import asyncio
from functools import partial
from pathlib import Path

import grpc
from prometheus_client import REGISTRY

from benchmarks.load import METRICS
from fpgaplugin import drivers
from fpgaplugin.drivers.linux import sysfs
from fpgaplugin.folderwatch import FolderWatch
from fpgaplugin.tasks import Latest, Nudge
from fpgaplugin.wire import device_plugin_pb2 as api
from fpgaplugin.wire import rpc

SOCKETS = Path("/var/lib/kubelet/device-plugins")
SERVICES = api.DESCRIPTOR.services_by_name


def read_card(entry):
    return drivers.read(drivers.Probe(drivers.Discovery()), "class/fpga", entry)


def list_folders():
    return {folder: sysfs.listing(f"/sys/{folder}") for folder in drivers.FOLDERS}


def files_of_a_scrape(card):
    paths, read_bytes = [], sysfs.read_bytes
    sysfs.read_bytes = lambda path: paths.append(path) or read_bytes(path)
    try:
        list(drivers.readings(card))
    finally:
        sysfs.read_bytes = read_bytes
    return paths


async def _answer_scrape(paths, reader, writer):
    def read():
        return "".join(
            f'fpgaplugin_temperature_celsius{{p="{p}"}} {sysfs.read(p)}\n' for p in paths
        )

    await reader.readuntil(b"\r\n\r\n")
    writer.write(
        f"HTTP/1.0 200\n\n{[*REGISTRY.collect()]}\n{await asyncio.to_thread(read)}".encode()
    )
    writer.close()


async def _serve(lists):
    async def options(request, context):
        return api.Options()

    async def watch(request, context):
        async for listed in lists.follow():
            yield listed

    handler = rpc.handler(
        SERVICES["DevicePlugin"], GetDevicePluginOptions=options, ListAndWatch=watch
    )
    server = grpc.aio.server(handlers=[handler])
    server.add_insecure_port(rpc.address(SOCKETS / "bare.sock"))
    await server.start()
    us = api.Introduction(version="v1beta1", socket_name="bare.sock", resource="example.com/bare")
    async with rpc.channel(SOCKETS / "kubelet.sock") as channel:
        await rpc.caller(channel, SERVICES["Registration"], "Register")(us)
    await server.wait_for_termination()


async def _follow_cards(lists, paths):
    woken, encoded = Nudge(), {}
    watch = asyncio.create_task(FolderWatch(Path("/dev"), lambda name: woken()).run())
    while not watch.done():
        await woken.wait()
        entries = set(list_folders()["class/fpga"])
        changed, is_first = entries.symmetric_difference(encoded), not encoded
        for entry in changed:
            if encoded.pop(entry, None) is None:
                card = await asyncio.to_thread(read_card, entry)
                paths += files_of_a_scrape(card) if is_first else ()
                device = api.DeviceList.Device(id=entry, health="Healthy")
                encoded[entry] = api.DeviceList(devices=[device]).SerializeToString()
        if changed:
            lists.set(api.DeviceList.FromString(b"".join(encoded.values())))


async def main():
    lists, paths = Latest(api.DeviceList()), []
    async with await asyncio.start_server(partial(_answer_scrape, paths), *METRICS):
        await asyncio.gather(_serve(lists), _follow_cards(lists, paths))


if __name__ == "__main__":
    asyncio.run(main())
