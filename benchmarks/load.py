"""Keeps a plugin busy, from another process: ``python -m benchmarks.load scrape|storm``."""

import sys
import time
import urllib.request

from tests.support.uevents import inject

METRICS = "http://127.0.0.1:9464/metrics"
LONGEST = 120


def scrape():
    start = time.perf_counter()
    with urllib.request.build_opener(urllib.request.ProxyHandler({})).open(METRICS) as response:
        response.read()
    return time.perf_counter() - start


def storm():
    """Ten uevents, one of them about a card."""
    inject("/devices/virtual/net/veth0", "net", times=9)
    inject("/devices/fpga/intel-fpga-dev.0/intel-fpga-port.0", "platform", "change")


if __name__ == "__main__":
    work, period = {"scrape": (scrape, 0.1), "storm": (storm, 0.01)}[sys.argv[1]]
    start = time.monotonic()
    for turn in range(int(LONGEST / period)):
        work()
        if turn == 0:
            print("started", flush=True)
        time.sleep(max(0, start + (turn + 1) * period - time.monotonic()))
