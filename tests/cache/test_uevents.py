"""Each scenario runs in a private network namespace, with real netlink and no other trigger."""

import asyncio
import os
import socket
import subprocess
import sys
from pathlib import Path

import pytest

from fpgaplugin.cache import DeviceCache, Observer, uevents
from fpgaplugin.sim import NLB3, SimulatedNode
from tests.support.names import AF0, AF3
from tests.support.trees import attribute, discovery, summary, write
from tests.support.uevents import inject
from tests.support.waiting import eventually


class Sources(list, Observer):
    def event(self, source):
        self.append(source)


def devpath(node, name):
    return "/" + str(attribute(node, name).relative_to(node.sysfs))


async def until(cache, expected):
    await eventually(lambda: summary(cache.snapshot.offer) == expected)


async def a_bind_event_completes_a_port(node, cache, sources):
    node.fault("dfl-port.0", "unbound")
    inject(devpath(node, "dfl-port.0"), "platform", "unbind")
    await until(cache, {AF0: {"dfl-port.0": "incomplete"}})
    node.heal("dfl-port.0")
    inject(devpath(node, "dfl-port.0"), "platform", "bind")
    await until(cache, {AF0: {"dfl-port.0": None}})
    assert set(sources) == {"uevent"}


async def a_new_card_is_found(node, cache, sources):
    write(node.sysfs, {"class/fpga/intel-fpga-dev.0/intel-fpga-port.0/afu_id": NLB3})
    inject("/devices/fpga/intel-fpga-dev.0", "fpga")
    await until(cache, {AF0: {"dfl-port.0": None}, AF3: {"intel-fpga-port.0": "no-node"}})


async def foreign_and_malformed_events_are_passed_over(node, cache, sources):
    inject("/devices/virtual/net/veth0", "net", times=50)
    inject("/devices/virtual/\udcff", "net")
    inject("/devices/odd", None)
    inject("/devices/odd", "platform", action="explode")
    node.program("dfl-port.0", NLB3)
    inject(devpath(node, "dfl-port.0"), "platform", "change")
    await until(cache, {AF3: {"dfl-port.0": None}})
    assert sources == ["uevent"]


async def an_overflow_is_followed_by_a_resync(node, cache, sources):
    inject("/devices/virtual/net/veth0", "net", times=500)  # the loop is not reading meanwhile
    node.program("dfl-port.0", NLB3)
    inject(devpath(node, "dfl-port.0"), "platform", "change")
    await until(cache, {AF3: {"dfl-port.0": None}})
    assert "overflow" in sources

    node.fault("dfl-port.0", "hot")
    await eventually(lambda: inject(devpath(node, "dfl-fme.0"), "platform") or "uevent" in sources)
    await until(cache, {AF3: {"dfl-port.0": "overheated"}})


SCENARIOS = [
    a_bind_event_completes_a_port,
    a_new_card_is_found,
    foreign_and_malformed_events_are_passed_over,
    an_overflow_is_followed_by_a_resync,
]


@pytest.mark.parametrize("scenario", [scenario.__name__ for scenario in SCENARIOS])
def test_real_netlink(root, node, scenario):
    node.plug()
    command = ["unshare", "--map-root-user", "--net", sys.executable, __file__, scenario, root]
    environ = os.environ | {"PYTHONPATH": str(Path(__file__).parents[2])}

    done = subprocess.run(command, env=environ, capture_output=True, text=True)

    assert (done.returncode, done.stderr) == (0, "")


async def test_without_netlink_it_says_so_once_and_polls(root, node, monkeypatch, caplog):
    def refuse():
        raise ImportError("No library named udev")

    monkeypatch.setattr(uevents, "open_monitor", refuse)
    async with DeviceCache(discovery(root), poll_interval=0.01) as cache:
        write(node.sysfs, {"class/fpga/intel-fpga-dev.0/intel-fpga-port.0/afu_id": NLB3})
        await until(cache, {AF3: {"intel-fpga-port.0": "no-node"}})

    assert caplog.text.count("cannot listen to uevents") == 1


async def play(scenario, root):
    real = uevents.open_monitor

    def with_a_small_buffer():
        monitor = real()
        with socket.socket(fileno=os.dup(monitor.fileno())) as sock:
            sock.setsockopt(socket.SOL_SOCKET, socket.SO_RCVBUF, 64 * 1024)
        return monitor

    uevents.open_monitor, sources = with_a_small_buffer, Sources()
    async with DeviceCache(discovery(root), poll_interval=3600, observer=sources) as cache:
        await until(cache, {AF0: {"dfl-port.0": None}})
        await scenario(SimulatedNode(root), cache, sources)


if __name__ == "__main__":
    asyncio.run(play(globals()[sys.argv[1]], Path(sys.argv[2])))
