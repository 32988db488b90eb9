import asyncio
import os
import socket
from contextlib import ExitStack

import grpc
import pytest

from fpgaplugin import __version__
from fpgaplugin.metrics.exchange import REQUEST_LIMIT
from fpgaplugin.metrics.http import CONNECTION_LIMIT
from fpgaplugin.sim import INTERFACE, NLB0
from fpgaplugin.sim.kubelet import StandInKubelet
from tests.support.metrics import scrape, until_metric
from tests.support.names import AF0
from tests.support.trees import attribute


async def test_an_empty_node_with_no_kubelet_is_healthy_and_ready(serve):
    async with serve() as daemon:
        assert [await daemon.get(path) for path in ("/healthz", "/readyz?verbose")] == [
            (200, "ok\n")
        ] * 2
        assert (await scrape(daemon)).value("build_info", version=__version__) == 1


async def test_series_follow_the_devices(root, node, serve):
    first, second = node.plug(fault="slow-link"), node.plug(fault="hot")
    node.plug(fault="garbled")
    async with StandInKubelet.running(root) as kubelet, serve() as daemon:
        await kubelet.until(lambda: len(kubelet.view.get(AF0, ())) == 2)
        await kubelet.allocate(AF0, "dfl-port.0")
        with pytest.raises(grpc.aio.AioRpcError):
            await kubelet.allocate(AF0, "dfl-port.1")
        await until_metric(daemon, "sensors_up", 1, card=first)
        before = await scrape(daemon)

        node.unplug(second)
        await kubelet.until(lambda: len(kubelet.view[AF0]) == 1)
        after = await scrape(daemon)

    assert before.series("device_info", card=first)[0].labels == {
        "card": first,
        "device": "dfl-port.0",
        "resource": AF0,
        "driver": "dfl",
        "vendor": "intel",
        "model": "PAC Arria 10 GX",
        "pci_address": first,
        "numa_node": "0",
        "interface_id": INTERFACE,
        "function_id": NLB0,
    }
    assert [s.value for s in before.series("devices", resource=AF0)] == [1, 1]
    assert before.value("device_healthy", card=second, reason="overheated") == 0
    assert before.value("device_healthy", device="dfl-port.2", reason="bad-id") == 0
    assert before.value("temperature_celsius", card=second) == 97
    assert before.value("temperature_limit_celsius", card=second, limit="crit") == 95
    assert before.value("pcie_link_width_lanes", card=first) == 4
    assert before.value("pcie_aer_errors_total", card=first, severity="correctable") == 7
    assert [s.value for s in before.series("allocations_total")] == [1, 1]
    assert before.value("registrations_total", result="success") == 1
    assert before.value("diffs_total", kind="added") == 1
    assert before.value("scan_errors_total") >= 1
    assert second not in after.text
    assert after.value("events_total", source="dev") >= 1
    assert after.value("event_to_kubelet_seconds_count") >= 1


async def test_a_sensor_that_blocks_stalls_neither_the_scrape_nor_the_daemon(root, node, serve):
    slow, quick = node.plug(), node.plug()
    power = attribute(node, "hwmon1/power1_input")
    power.unlink()
    os.mkfifo(power)
    async with StandInKubelet.running(root) as kubelet, serve() as daemon:
        await until_metric(daemon, "sensors_up", 1, card=quick)
        await kubelet.until(lambda: len(kubelet.view.get(AF0, ())) == 2)

        assert (await scrape(daemon)).value("sensors_up", card=slow) == 0
        assert set(kubelet.view[AF0].values()) == {"Healthy"}
        assert await daemon.stop() == 0


async def status_of(port, request):
    reader, writer = await asyncio.open_connection("127.0.0.1", port)
    writer.write(request)
    try:
        return int((await reader.readline()).split()[1])
    except ConnectionResetError:  # it hung up on a request that it had not read to the end
        return None
    finally:
        writer.close()


async def test_no_client_can_hold_it_up(serve):
    async with serve() as daemon:
        port = await daemon.metrics_port()
        with ExitStack() as idle:
            for _ in range(CONNECTION_LIMIT + 10):
                client = idle.enter_context(socket.create_connection(("127.0.0.1", port)))
                client.send(b"GET /metr")

            assert await status_of(port, b"HEAD /metrics HTTP/1.0\r\n\r\n") == 200
            assert await status_of(port, b"GET /other HTTP/1.0\r\n\r\n") == 404
            assert await status_of(port, b"POST /metrics HTTP/1.0\r\n\r\n") == 405
            assert await status_of(port, b"\x16\x03\x01 not HTTP\r\n\r\n") == 400
            assert await status_of(port, b"GET /" + b"x" * 2 * REQUEST_LIMIT) in (431, None)
            assert (await daemon.get("/healthz"))[0] == 200
            assert await daemon.stop() == 0


async def test_a_port_in_use_is_waited_for(root, node, serve):
    node.plug()
    with socket.create_server(("127.0.0.1", 0)) as taken:
        address = "127.0.0.1:{1}".format(*taken.getsockname())
        async with (
            StandInKubelet.running(root) as kubelet,
            serve("--metrics-address", address) as daemon,
        ):
            await daemon.logged("is in use")
            await kubelet.until(lambda: AF0 in kubelet.view)
            taken.close()

            assert (await daemon.get("/readyz"))[0] == 200
