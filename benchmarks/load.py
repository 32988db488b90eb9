"""Keeps a plugin busy, from another process: ``python -m benchmarks.load scrape|crowd|storm``."""

import socket
import sys
import time
from contextlib import ExitStack, suppress

from tests.support.uevents import inject

METRICS = ("127.0.0.1", 9464)
LONGEST = 120
CROWD = 60


def _ask():
    client = socket.create_connection(METRICS)
    client.sendall(b"GET /metrics HTTP/1.1\r\nHost: localhost\r\n\r\n")
    return client


def _read_to_the_end(client):
    return b"".join(iter(lambda: client.recv(1 << 20), b""))


def scrape():
    start = time.perf_counter()
    with _ask() as client:
        answer = _read_to_the_end(client)
    took = time.perf_counter() - start
    assert b"\nfpgaplugin_temperature_celsius{" in answer, answer[:200]
    return took


def crowd():
    with ExitStack() as stack:
        for client in [stack.enter_context(_ask()) for _ in range(CROWD)]:
            with suppress(ConnectionError):  # its time ran out
                _read_to_the_end(client)


def storm():
    """Ten uevents, one of them about a card."""
    inject("/devices/virtual/net/veth0", "net", times=9)
    inject("/devices/fpga/intel-fpga-dev.0/intel-fpga-port.0", "platform", "change")


if __name__ == "__main__":
    loads = {"scrape": (scrape, 0.1), "crowd": (crowd, 0.5), "storm": (storm, 0.01)}
    work, period = loads[sys.argv[1]]
    print("started", flush=True)
    start = time.monotonic()
    for turn in range(int(LONGEST / period)):
        work()
        time.sleep(max(0, start + (turn + 1) * period - time.monotonic()))
