"""The metrics, alerts and dashboard, judged by promtool and a real Prometheus."""

import asyncio
import http.client
import json
import math
import re
import subprocess
from contextlib import asynccontextmanager, closing
from pathlib import Path
from urllib.parse import urlencode

import pytest
import yaml

from fpgaplugin.cache import CardReadings
from fpgaplugin.hardware import Quantity, Reading, Reason
from fpgaplugin.metrics.sensors import sensor_families
from fpgaplugin.sim.kubelet import StandInKubelet
from tests.e2e.packages import debian
from tests.support.activity import show_activity
from tests.support.metrics import scrape, until_metric
from tests.support.names import AF0
from tests.support.waiting import eventually

PROJECT = Path(__file__).parents[3]
ALERTS = PROJECT / "deploy/fpgaplugin/files/alerts.yaml"
MONITORING = PROJECT / "deploy/monitoring"
MANUAL = PROJECT / "docs/metrics.md"

#: The reasons that raise each alert, once they have lasted.
REASONS = {
    "FpgaCardFailed": "dead fatal-error overheated stuck hung unreadable bad-state",
    "FpgaFirewallTripped": "firewall",
    "FpgaCardUnusable": (
        "resetting offline not-ready factory-image incomplete no-node no-vfio no-cable bad-id "
        "conflict unverified"
    ),
    "FpgaCardDirty": "dirty cleaning",
    "FpgaStalePath": "stale-path",
    "FpgaCdiSpecUnwritable": "no-cdi-spec",
    # A card that is missing or given up may have no devices, and has an alert of its own.
    None: (
        "recovering programming empty no-region management-only no-iommu ignored cordoned held "
        "missing given-up"
    ),
}


@pytest.fixture(scope="module")
def programs():
    return debian("prometheus")


@pytest.fixture
def promtool(programs):
    def passes(*arguments, stdin=""):
        command = [programs / "promtool", *arguments]
        done = subprocess.run(command, input=stdin, capture_output=True, text=True)
        assert done.returncode == 0, done.stdout + done.stderr

    return passes


@pytest.fixture
def mixed_node(root, node, serve, cli):
    """A daemon with a card of each driver, one that is held, one cordoned and one missing."""

    @asynccontextmanager
    async def running():
        state = f"--state-dir={root / 'state'}"
        node.plug("dfl", ports=2)
        node.plug("opae")
        alveo = node.plug("xrt")
        show_activity(node, alveo, contexts=0, runs=[7])
        node.plug("xrt")
        cordoned, missing = node.plug("dfl"), node.plug("dfl")
        async with StandInKubelet.running(root) as kubelet, serve(state) as daemon:
            await kubelet.until(lambda: len(kubelet.view) == 2 and AF0 in kubelet.view)
            await kubelet.allocate(AF0, "dfl-port.0", pod="tenant")
            resource = next(name for name, ids in kubelet.view.items() if alveo in ids)
            await kubelet.allocate(resource, alveo, pod="idler")
            assert (await asyncio.to_thread(cli, "cordon", cordoned, state)).returncode == 0
            await until_metric(daemon, "card_cordoned", 1, card=cordoned)
            await until_metric(daemon, "device_holder", 1, holder_pod="tenant")
            await until_metric(daemon, "pod_resources_up", 1)
            node.unplug(missing)
            await until_metric(daemon, "card_present", 0, card=missing)
            yield daemon, cordoned, missing

    return running


class Prometheus:
    def __init__(self, port):
        self._port = port

    async def query(self, expression):
        path = f"query?{urlencode({'query': expression})}"
        return (await asyncio.to_thread(self._get, path))["result"]

    async def alerts(self):
        return (await asyncio.to_thread(self._get, "alerts"))["alerts"]

    def _get(self, path):
        with closing(http.client.HTTPConnection("127.0.0.1", self._port, timeout=30)) as server:
            server.request("GET", f"/api/v1/{path}")
            answer = json.load(server.getresponse())
        assert answer["status"] == "success", (path, answer)
        return answer["data"]

    async def firing(self):
        alerts = await self.query('ALERTS{alertstate="firing"}')
        return {(alert["metric"]["alertname"], alert["metric"].get("card")) for alert in alerts}


def rule_groups():
    return yaml.safe_load(ALERTS.read_text())["groups"]


@asynccontextmanager
async def prometheus_scraping(daemon, programs, folder):
    """It has the project's rules without their delays, which alerts_test.yaml covers."""
    groups = [g | {"rules": [r | {"for": "0s"} for r in g["rules"]]} for g in rule_groups()]
    (folder / "rules.yaml").write_text(yaml.safe_dump({"groups": groups}))
    target = {"targets": [f"127.0.0.1:{await daemon.metrics_port()}"]}
    config = {
        "global": {"scrape_interval": "2s", "evaluation_interval": "1s"},
        "rule_files": ["rules.yaml"],
        "scrape_configs": [{"job_name": "fpgaplugin", "static_configs": [target]}],
    }
    (folder / "prometheus.yaml").write_text(yaml.safe_dump(config))
    process = await asyncio.create_subprocess_exec(
        programs / "prometheus",
        f"--config.file={folder}/prometheus.yaml",
        f"--storage.tsdb.path={folder}/data",
        "--web.listen-address=127.0.0.1:0",
        stderr=asyncio.subprocess.PIPE,
    )
    try:
        log = ""
        while "ready to receive web requests" not in log or "Listening on" not in log:
            line = await process.stderr.readline()
            assert line, f"Prometheus has stopped:\n{log}"
            log += line.decode()
        yield Prometheus(int(re.search(r'"Listening on" address=127.0.0.1:(\d+)', log)[1]))
    finally:
        process.terminate()
        await process.communicate()


def dashboard_queries():
    """As Grafana would send them, with all nodes chosen."""
    for panel in json.loads((MONITORING / "dashboard.json").read_text())["panels"]:
        for target in panel.get("targets", ()):
            query = target["expr"].replace("$node", ".*")
            yield panel["title"], re.sub(r"\$__(rate_interval|range)", "5m", query)


async def test_a_scrape_of_a_mixed_node_is_clean(mixed_node, promtool):
    async with mixed_node() as (daemon, *_):
        metrics = await scrape(daemon)
    assert {s.labels["driver"] for s in metrics.series("device_info")} == {"dfl", "opae", "xrt"}
    promtool("check", "metrics", stdin=metrics.text)


def test_the_series_of_every_kind_of_sensor_are_clean(promtool):
    readings = tuple(Reading(quantity, "chip", "sensor", 1, {"max": 2}) for quantity in Quantity)
    families = list(sensor_families({"card": CardReadings(readings, complete=True)}))
    text = "".join(families)
    assert len(families) > len(Quantity)
    promtool("check", "metrics", stdin=text)


def test_the_rules_pass_their_own_tests(promtool):
    promtool("check", "rules", "--lint-fatal", ALERTS)
    promtool("test", "rules", MONITORING / "alerts_test.yaml")


def test_each_reason_raises_its_own_alert_or_none(promtool, tmp_path):
    raised = {reason: alert for alert, reasons in REASONS.items() for reason in reasons.split()}
    assert raised.keys() == set(Reason), "decide whether each new reason should page"
    series = 'fpgaplugin_device_healthy{{instance="{0}", reason="{0}"}}'
    expected = [f'{{instance="{r}", alertname="{alert}"}}' for r, alert in raised.items() if alert]
    case = {
        "interval": "1m",
        "input_series": [{"series": series.format(r), "values": "0+0x30"} for r in raised],
        "promql_expr_test": [
            {
                "eval_time": "30m",
                "expr": 'count by (instance, alertname) (ALERTS{alertstate="firing"})',
                "exp_samples": [{"labels": labels, "value": 1} for labels in expected],
            }
        ],
    }
    tests = tmp_path / "reasons.yaml"
    tests.write_text(yaml.safe_dump({"rule_files": [str(ALERTS)], "tests": [case]}))
    promtool("test", "rules", tests)


def test_every_alert_of_a_card_names_its_pods():
    cards, _ = rule_groups()
    descriptions = {rule["alert"]: rule["annotations"]["description"] for rule in cards["rules"]}
    assert [alert for alert, text in descriptions.items() if "holder_pod" not in text] == []


def test_every_alert_has_a_row_in_the_docs():
    documented = re.findall(r"^\| `(Fpga\w+)`", MANUAL.read_text(), re.M)
    assert documented == [rule["alert"] for group in rule_groups() for rule in group["rules"]]


async def test_prometheus_fills_the_dashboard_and_fires_alerts(
    mixed_node, node, programs, tmp_path
):
    async with (
        mixed_node() as (daemon, cordoned, missing),
        prometheus_scraping(daemon, programs, tmp_path) as prometheus,
    ):
        expected = {("FpgaCardMissing", missing)}

        async def only_those_fire():
            return await prometheus.firing() == expected

        await eventually(only_those_fire, 120)

        dfl, opae, _, alveo, _ = node.cards()
        node.fault(cordoned, "hot")
        node.fault(dfl.address, "fatal")
        node.fault(opae.address, "slow-link")
        node.fault(alveo.address, "firewall")
        expected |= {
            ("FpgaCardFailed", dfl.address),
            ("FpgaLinkDegraded", opae.address),
            ("FpgaFirewallTripped", *node.ports(alveo.address)),
        }
        await eventually(only_those_fire, 120)
        assert await prometheus.query(f'fpgaplugin_temperature_celsius{{card="{cordoned}"}} > 95')

        told = {a["labels"]["alertname"]: a["annotations"] for a in await prometheus.alerts()}
        assert told["FpgaCardFailed"]["description"].endswith(" Pods affected: default/tenant")
        assert "Pods" not in told["FpgaLinkDegraded"]["description"]

        by_title = dict(dashboard_queries())

        async def shown(title, label):
            series = await prometheus.query(by_title[title])
            return {each["metric"][label]: float(each["value"][1]) for each in series}

        assert await shown("Held but idle", "holder_pod") == {"idler": 1}
        assert sum((await shown("Free cards by model", "model")).values()) == 1
        assert await shown("Devices held by namespace", "holder_namespace")
        hours = await shown("Card-hours by namespace", "resource")
        assert len(hours) == 2
        assert 0 < hours[AF0] < 300 / 3600

        panels = [query for _, query in dashboard_queries()]
        examples = re.findall(r"```promql\n(.*?)```", MANUAL.read_text(), re.DOTALL)
        assert panels
        assert examples
        for query in panels + examples:
            values = [float(series["value"][1]) for series in await prometheus.query(query)]
            assert any(map(math.isfinite, values)), f"no data for {query}"

        show_activity(node, *node.ports(node.cards()[2].address), contexts=1, runs=[8])

        async def nobody_is_idle():
            return not await shown("Held but idle", "holder_pod")

        await eventually(nobody_is_idle, 120)
