"""The chart, installed in the rig's cluster."""

import json
import urllib.request

from prometheus_client.parser import text_string_to_metric_families

from tests.e2e.chart import CHART, output
from tests.e2e.cluster.kubernetes import eventually, kubectl

NAME = "fpgaplugin"  # of the release, its namespace and its DaemonSet
DAEMONSET = f"/apis/apps/v1/namespaces/{NAME}/daemonsets/{NAME}"


class Release:
    def __init__(self, cluster, simulation_dir):
        self.cluster = cluster
        self.defaults = {
            "simulation": {"hostPath": str(simulation_dir)},
            "probes": {"periodSeconds": 1, "timeoutSeconds": 20},
        }

    def install(self, *flags, **values):
        """Install or upgrade to the defaults plus these chart values, and wait until ready."""
        command = ["helm", "upgrade", "--install", NAME, CHART, "--history-max=2", *flags]
        output(*command, "--reset-values", "--values=-", stdin=json.dumps(self.defaults | values))
        self.wait_ready()

    def wait_ready(self):
        def rollout():
            daemonset = self.cluster.get(DAEMONSET)
            status = daemonset["status"]
            current = status.get("observedGeneration") == daemonset["metadata"]["generation"]
            return current, status.get("updatedNumberScheduled"), status.get("numberAvailable")

        eventually(rollout, (True, 1, 1))

    @property
    def pod(self):
        (pod,) = self.cluster.pods(NAME, f"app.kubernetes.io/name={NAME}")
        return pod

    def restart(self):
        """Replace the plugin's pod, and wait until the new one is ready."""
        kubectl("rollout", "restart", "-n", NAME, f"daemonset/{NAME}")
        self.wait_ready()

    def run(self, *arguments):
        """Run ``fpgaplugin ARGUMENTS`` in the plugin's pod, as an operator would."""
        return self.pod.exec("fpgaplugin", *arguments)

    def scrape(self):
        url = f"http://{self.pod.status()['podIP']}:9464/metrics"
        with urllib.request.urlopen(url, timeout=60) as response:
            return response.read().decode()

    def samples(self, name, **labels):
        """The samples of a metric that have these labels; each has ``labels`` and ``value``."""
        return [
            sample
            for family in text_string_to_metric_families(self.scrape())
            for sample in family.samples
            if sample.name == name and labels.items() <= sample.labels.items()
        ]

    def faults(self):
        """The reason of each device that is not healthy, by its ID."""
        unhealthy = (s for s in self.samples("fpgaplugin_device_healthy") if not s.value)
        return {sample.labels["device"]: sample.labels["reason"] for sample in unhealthy}

    def stop(self):
        """Begin removing its pods. The release stays, as a namespace is slow to delete."""
        if self.cluster.get(DAEMONSET):
            kubectl("delete", "-n", NAME, "daemonsets,statefulsets,jobs", "--all", "--wait=false")
