"""The guest as an FPGA node: its two cards, the daemon, and pods that have XRT's tools."""

import importlib
import json
import os
import re
import subprocess
import sys
from contextlib import suppress
from pathlib import Path

from fpgaplugin.sim.daemon import clean_environment
from tests.e2e.stack.kubelet import Kubelet, eventually, fetch
from tests.e2e.xrt.cards import MODELS, Chip
from tests.support.metrics import Scrape
from tests.support.pci_trees import U55C

CARDS = {card.id: card for card in (Chip(n, MODELS["u55c"]) for n in range(2))}
METRICS = "127.0.0.1:9464"
#: Pods see what is in this folder, at the same path.
FILES = Path("/run/files")

_XRT = importlib.import_module("tests.e2e.rigs.xrt-vm.build")
_LOADER = "ld-linux-x86-64.so.2"


def log_of(program):
    return Path(os.environ["CLUSTER_DIR"], "log", f"{program}.log")


def _is_ready():
    with suppress(OSError):
        return fetch(f"http://{METRICS}/readyz")
    return None


class Node:
    def __init__(self):
        self.kubelet = Kubelet()
        self.pods = []
        self._daemon = self._flags = None
        FILES.mkdir(mode=0o755)
        # With the C library that they were built for. The image has only /bin.
        tools = _XRT.image() / "xrt/usr"
        self._mounts = {
            "/usr": tools,
            f"/lib64/{_LOADER}": tools / "lib/x86_64-linux-gnu" / _LOADER,
            "/etc/os-release": "/etc/os-release",  # or `xrt-smi examine` fails
            str(FILES): FILES,
        }

    def serve(self, *flags):
        """Have the real daemon run with these further flags, and its default paths and timings."""
        if flags == self._flags:
            return
        self.stop()
        usual = (
            "--cdi",
            "--node-name=node",
            "--state-dir=/run/state",
            f"--metrics-address={METRICS}",
        )
        with log_of("fpgaplugin").open("a") as log:
            serve = [sys.executable, "-m", "fpgaplugin", "serve", *usual, *flags]
            self._daemon = subprocess.Popen(serve, env=clean_environment(), stderr=log)
        self._flags = flags
        eventually(_is_ready)
        eventually(self.kubelet.healthy, set(CARDS))

    def stop(self):
        if self._daemon:
            self._daemon.kill()
            self._daemon.wait()

    def create_pod(self, **options):
        """Create a pod that asks for one card."""
        self.pods.append(self.kubelet.create_pod({U55C: 1}, self._mounts, **options))
        return self.pods[-1]

    def _series(self, name, card, **labels):
        return Scrape(fetch(f"http://{METRICS}/metrics")).series(name, device=card.id, **labels)

    def stage(self, card):
        return next((sample.labels["stage"] for sample in self._series("device_stage", card)), None)

    def withholds(self, card, reason):
        """Wait for the daemon to give this reason."""
        eventually(lambda: self._series("device_healthy", card, reason=reason))

    def offers(self, card):
        """Wait until the daemon knows of no holder, and the kubelet has the card as Healthy."""
        eventually(lambda: self._series("device_holder", card), [])
        eventually(lambda: card.id in self.kubelet.healthy())


def card_of(pod):
    """The card that the pod was told is its own."""
    return CARDS[pod.exec("sh", "-c", "echo $FPGA_PCI_ADDRESSES").strip()]


def xrt_smi(pod, *arguments):
    return pod.exec("/usr/bin/xrt-smi", *arguments)


def examine(pod):
    """The addresses of the cards that XRT finds in the pod."""
    script = "/usr/bin/xrt-smi examine --force -f JSON -o /tmp/report >&2 && cat /tmp/report"
    report = json.loads(pod.exec("sh", "-c", script))
    return [device["bdf"] for device in report["system"]["host"]["devices"]]


def nodes_of(pod):
    """Every node of XRT's drivers that the pod has."""
    found = pod.exec("find", "/dev", "-type", "c").split()
    return [path for path in found if re.match("/dev/(dri|xfpga|xclmgmt)", path)]
