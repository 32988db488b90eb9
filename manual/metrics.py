"""Every metric, as the real daemon exports it on a simulated node on which everything happens."""

import asyncio
import tempfile
from collections.abc import Iterator
from functools import partial
from pathlib import Path

from attrs import define, field
from prometheus_client.parser import text_string_to_metric_families

from fpgaplugin.drivers.intel.simulated import gbs
from fpgaplugin.drivers.xrt.synthetic import xclbin
from fpgaplugin.sim import NLB0, SimulatedNode
from fpgaplugin.sim.daemon import DaemonProcess
from fpgaplugin.sim.kubelet import StandInKubelet
from fpgaplugin.state.cards import CardStore, Identity
from manual.markdown import code, page, table
from tests.support.api_server import ApiServer
from tests.support.names import AF0
from tests.support.trees import write
from tests.support.waiting import eventually

_ALIAS = "example.com/alveo"
_CONFIG = f"""
node-name: n
publish: labels
poll-interval: 50ms
clean: reset
recover: true
recover-after: 1ms
aliases: {{name: {_ALIAS}, shell: "xilinx_*"}}
cleaning: {{cards: "xilinx_*", blank: blank}}
"""


@define
class _Family:
    kind: str
    text: str
    #: The values of each.
    labels: dict[str, set[str]] = field(factory=dict)
    is_seen: bool = False


def _take(scrape: str, found: dict[str, _Family]) -> None:
    for family in text_string_to_metric_families(scrape):
        if family.name.startswith("fpgaplugin_"):
            name = family.name + "_total" * (family.type == "counter")
            known = found.setdefault(name, _Family(family.type, family.documentation))
            for sample in family.samples:
                for label in sample.labels.keys() - {"le"}:
                    known.labels.setdefault(label, set()).add(sample.labels[label])
            known.is_seen |= bool(family.samples)


def _furnish(node: SimulatedNode) -> None:
    """Cards that between them have a sample for every family."""
    intel, alveo = node.plug(ports=2), node.plug("xrt")
    node.plug(fault="fatal"), node.plug("xrt")
    chip = min(node.sysfs.glob(f"devices/**/{intel}/**/hwmon/hwmon*"))
    for sensor, value in {"in": 12_000, "curr": 2_000, "energy": 10**9, "fan": 3_000}.items():
        write(chip, {f"{sensor}9_input": f"{value}\n", f"{sensor}9_max": f"{2 * value}\n"})
    write(node.sysfs / f"bus/pci/devices/{alveo}", {"kds_custat_raw": "0,0,a:b,0x0,0x4,7\n"})
    write(node.root, {"config.yaml": _CONFIG, "plugins_registry": None})
    write(node.root, {"store": None})
    (node.root / "store/nlb0.gbs").write_bytes(gbs(NLB0, "nlb0"))
    (node.root / "store/blank.xclbin").write_bytes(xclbin(NLB0))


async def _stir(node: SimulatedNode, kubelet: StandInKubelet, daemon: DaemonProcess) -> None:
    alveo = node.ports(node.cards()[1].address)[0]
    for resource, device in (AF0, "dfl-port.0"), (_ALIAS, alveo):
        await kubelet.until(
            lambda r=resource, d=device: kubelet.view.get(r, {}).get(d) == "Healthy"
        )
        await kubelet.allocate(resource, device, pod="tenant" if resource == AF0 else "other")
    await kubelet.until(lambda: kubelet.view[AF0]["dfl-port.1"] == "Healthy")
    await daemon.logged("giving up")


async def _gather(root: Path) -> dict[str, _Family]:
    found: dict[str, _Family] = {}
    node = SimulatedNode.create(root)
    _furnish(node)
    CardStore(root / "state").cordon(spare := node.cards()[3].address, "", Identity((spare,), None))
    with ApiServer.running(root) as server:
        server.put("nodes", {"metadata": {"name": "n"}})
        flags = [f"--config={root}/config.yaml", f"--kubeconfig={server.kubeconfig}"]
        flags += [
            f"--state-dir={root}/state",
            f"--bitstream-dir={root}/store",
            f"--cdi-dir={root}/cdi",
        ]
        serving = partial(DaemonProcess.running, node, root / "device-plugins")
        async with StandInKubelet.running(root) as kubelet:
            async with serving(flags) as daemon:
                await _stir(node, kubelet, daemon)
                await _scrape_until_complete(daemon, found)
            async with serving([*flags, "--api=dra"]) as daemon:
                await _scrape_until_complete(daemon, found)
    return found


async def _scrape_until_complete(daemon: DaemonProcess, found: dict[str, _Family]) -> None:
    """A family shows its labels only once it has a sample."""

    def lacking() -> list[str]:
        return [name for name, family in found.items() if not family.is_seen]

    async def is_complete() -> bool:
        _take((await daemon.get("/metrics"))[1], found)
        return not lacking()

    try:
        await eventually(is_complete)
    except AssertionError:
        raise AssertionError(f"the simulated node gives no sample of {lacking()}") from None


def _labels(name: str, family: _Family) -> Iterator[str]:
    """The counters of the daemon's own doings have all of their values from the start."""
    for label, values in sorted(family.labels.items()):
        is_fixed = label in ("result", "step", "kind") or name == "fpgaplugin_events_total"
        yield code(label) + f" ({', '.join(sorted(values))})" * is_fixed


def render() -> str:
    with tempfile.TemporaryDirectory(prefix="fp-", dir="/tmp") as folder:
        found = asyncio.run(_gather(Path(folder)))
    rows = (
        [code(name), family.kind, ", ".join(_labels(name, family)), family.text]
        for name, family in sorted(found.items())
    )
    return page(
        "Metrics",
        "A label with no value is left out, and a metric exists only while its feature is on or a "
        "card has its sensor.\nThe usual `process_*` metrics are there too. "
        "[Monitoring](../metrics.md) explains how to scrape and use them.",
        table(["Metric", "Type", "Labels", "Meaning"], rows),
    )
