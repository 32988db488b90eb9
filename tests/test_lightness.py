"""A feature that is off is not even imported, since every node pays for what is."""

import sys

from fpgaplugin.sim.daemon import DaemonProcess
from fpgaplugin.sim.kubelet import StandInKubelet
from tests.support.names import AF0

REPORTING = """
import atexit, sys
from fpgaplugin.cli import main
atexit.register(lambda: print("imported:", *sys.modules, file=sys.stderr))
main()
"""
OFF_BY_DEFAULT = """
    bs4 cattrs elftools httpx2 lightkube msgpack rich wsgiref yaml google.protobuf.text_format
    fpgaplugin.bitstreams.programmer fpgaplugin.bitstreams.store fpgaplugin.config.document
    fpgaplugin.node.placement fpgaplugin.tenant
    fpgaplugin.diagnosis fpgaplugin.drivers.images fpgaplugin.drivers.linux.host
    fpgaplugin.drivers.simulation fpgaplugin.drivers.workshop
    fpgaplugin.frontends.dra fpgaplugin.frontends.host fpgaplugin.frontends.nomad
    fpgaplugin.frontends.kubelet.prestart fpgaplugin.kube.events fpgaplugin.kube.node_metadata
    fpgaplugin.kube.notices fpgaplugin.kube.scheduler fpgaplugin.kubectl fpgaplugin.node.upkeep
    fpgaplugin.reporting.catalog fpgaplugin.reports fpgaplugin.sim fpgaplugin.state.cables
"""
THE_DAEMONS_ALONE = "asyncio grpc prometheus_client watchdog fpgaplugin.node"


def among(line, packages):
    imported = line.split()
    assert "fpgaplugin.cli" in imported
    return [name for name in packages.split() if name in imported]


async def test_neither_the_daemon_nor_list_imports_what_it_does_not_use(root, node):
    node.plug()
    python = sys.executable, "-c", REPORTING
    async with StandInKubelet.running(root) as kubelet:
        where = node, kubelet.plugin_dir
        async with DaemonProcess.running(*where, command=(*python, "serve")) as daemon:
            await kubelet.until(lambda: AF0 in kubelet.view)
            await kubelet.allocate(AF0, "dfl-port.0", pod="tenant")
            assert (await daemon.get("/metrics"))[0] == 200
            async with DaemonProcess.running(*where, command=(*python, "list")) as command:
                by_list = await command.logged("imported:.*")
                assert await command.process.wait() == 0
            await daemon.stop()
            by_daemon = await daemon.logged("imported:.*")

    assert among(by_daemon[0], OFF_BY_DEFAULT) == []
    assert among(by_list[0], OFF_BY_DEFAULT + THE_DAEMONS_ALONE) == []


async def test_the_daemon_serves_where_protobuf_has_no_compiled_part(root, node):
    node.plug()
    python = "env", "PROTOCOL_BUFFERS_PYTHON_IMPLEMENTATION=python", sys.executable
    command = *python, "-m", "fpgaplugin", "serve"
    async with (
        StandInKubelet.running(root) as kubelet,
        DaemonProcess.running(node, kubelet.plugin_dir, command=command),
    ):
        await kubelet.until(lambda: AF0 in kubelet.view)
        assert kubelet.view[AF0] == {"dfl-port.0": "Healthy"}
