"""One card of every model that the rig has, a few at a time."""

import json
import os
import time
from contextlib import suppress
from pathlib import Path

import pytest
from click.testing import CliRunner

from fpgaplugin.cli import fpgaplugin
from tests.e2e.dfl.plugin import PATIENCE
from tests.e2e.xrt import cards
from tests.support.alveo_models import EXPECTED, assert_diagnosed

# Each card's drivers poll, and all of them together leave little of the machine's one CPU.
FAMILIES = [
    [name for name in EXPECTED if name.startswith(x)] for x in ("u55c", ("u30", "f1"), "u250")
]
# A snapshot for `make test` has them all, and needs a quiet host.
BATCHES = [[*EXPECTED]] if "XRT_SNAPSHOTS" in os.environ else FAMILIES


@pytest.fixture(scope="module", params=BATCHES, ids=lambda batch: batch[0])
def models(request):
    cards.plug(*request.param)
    yield request.param
    cards.unplug_all()


def test_a_snapshot_replays_as_the_live_node_reads(root, models):
    def cli(*words):
        """In this process, since a new one takes half a minute to start beside so many cards."""
        environ = {"FPGAPLUGIN_PLUGIN_DIR": str(root), "FPGAPLUGIN_METRICS_ADDRESS": "off"}
        return CliRunner().invoke(fpgaplugin, [*map(str, words)], env=environ)

    def seen(*flags):
        devices = json.loads(cli("list", "-o", "json", *flags).stdout)["devices"]
        findings = json.loads(cli("doctor", "-o", "json", *flags).stdout)["findings"]
        for device in devices:
            device["serial"] = device["serial"] is not None  # a snapshot masks it
            del device["temperature_celsius"]  # `list` waits half a second for it at most
        return devices, [finding for finding in findings if finding["subject"] != "node"]

    snapshot = Path(os.environ.get("XRT_SNAPSHOTS", root), "xrt-every-model.txt")

    def compare():
        snapshot.unlink(missing_ok=True)
        taken = cli("snapshot", snapshot)
        assert taken.exit_code == 0, taken.output
        devices, findings = seen()
        assert_diagnosed(devices, findings, models)
        assert seen("--snapshot", snapshot) == (devices, findings)

    # A command looks once, and a card that is still starting, or is short of CPU, reads as hung.
    deadline = time.monotonic() + 2 * PATIENCE
    while time.monotonic() < deadline:
        with suppress(AssertionError):
            return compare()
    return compare()


async def test_serve_offers_the_right_devices_with_the_right_health(serving, models):
    view = {}
    for model, (_, resource, reason, _) in EXPECTED.items():
        if resource and model in models:
            health = "Unhealthy" if reason else "Healthy"
            view.setdefault(resource, {})[cards.CHIPS[model][0].id] = health

    async with serving() as plugin:
        await plugin.kubelet.until(lambda: plugin.kubelet.view == view, PATIENCE)
        for model in {"u55c", "u30"}.intersection(models):
            resource, chips = EXPECTED[model][1], cards.CHIPS[model]
            await plugin.reports("temperature_celsius", 45, card=chips[0].id, source=chips[0].id,
                                 sensor="FPGA TEMP")  # fmt: skip
            grant = await plugin.kubelet.allocate(resource, chips[0].id)
            nodes = [node for cdi in grant.cdi_devices for node in granted_nodes(plugin, cdi.name)]
            assert nodes == [chip.render_node for chip in chips]


def granted_nodes(plugin, name):
    """The nodes that a container gets for a CDI name."""
    specs = [json.loads(path.read_text()) for path in (plugin.root / "cdi").glob("*.json")]
    (device,) = [d for s in specs for d in s["devices"] if f"{s['kind']}={d['name']}" == name]
    return [node["path"] for node in device["containerEdits"]["deviceNodes"]]
