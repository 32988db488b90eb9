"""The rig's cluster, as a test sees it. This module knows nothing of FPGAs."""

import json
import os
import ssl
import time
import urllib.error
import urllib.request
from pathlib import Path

import yaml

from tests.e2e.chart import output

NAMESPACE = "default"
RESTRICTED = {
    "runAsNonRoot": True,
    "runAsUser": 1000,
    "allowPrivilegeEscalation": False,
    "capabilities": {"drop": ["ALL"]},
    "seccompProfile": {"type": "RuntimeDefault"},
}


def eventually(observe, expected=..., *, timeout=90):
    """Call ``observe`` until it returns ``expected``, or by default anything true; return that."""
    deadline = time.monotonic() + timeout
    while True:
        seen = observe()
        if seen if expected is ... else seen == expected:
            return seen
        wanted = "anything true" if expected is ... else repr(expected)
        assert time.monotonic() < deadline, f"waited {timeout} s for {wanted}; last saw {seen!r}"
        time.sleep(0.2)


def kubectl(*arguments, stdin=None):
    return output("kubectl", *arguments, stdin=stdin)


class Cluster:
    def __init__(self):
        self.node_name = os.environ["CLUSTER_NODE"]
        config = yaml.safe_load(Path(os.environ["KUBECONFIG"]).read_text())
        self._server = config["clusters"][0]["cluster"]
        self._token = config["users"][0]["user"]["token"]
        self._tls = ssl.create_default_context(cafile=self._server["certificate-authority"])
        self._applied = []

    def get(self, path):
        """Read an API path, or None if nothing is there. Far cheaper to poll than kubectl."""
        headers = {"Authorization": f"Bearer {self._token}"}
        request = urllib.request.Request(self._server["server"] + path, headers=headers)
        try:
            with urllib.request.urlopen(request, context=self._tls, timeout=60) as response:
                return json.load(response)
        except urllib.error.HTTPError as error:
            with error:
                if error.code == 404:
                    return None
                raise

    def try_as(self, token, method, path, body):
        """The text of the answer to a dry run, whether or not that is refused."""
        kind = "merge-patch+json" if method == "PATCH" else "json"
        headers = {"Authorization": f"Bearer {token}", "Content-Type": f"application/{kind}"}
        url = f"{self._server['server']}{path}?dryRun=All"
        request = urllib.request.Request(url, json.dumps(body).encode(), headers, method=method)
        try:
            response = urllib.request.urlopen(request, context=self._tls, timeout=60)
        except urllib.error.HTTPError as error:
            response = error
        with response:
            return response.read().decode()

    def node(self):
        return self.get(f"/api/v1/nodes/{self.node_name}")

    def allocatable(self):
        """The node's extended resources that are above zero, with their counts."""
        counts = self.node()["status"]["allocatable"]
        return {name: int(count) for name, count in counts.items() if "/" in name and count != "0"}

    def pods(self, namespace=NAMESPACE, labels=""):
        listed = self.get(f"/api/v1/namespaces/{namespace}/pods?labelSelector={labels}")["items"]
        return [Pod(self, pod["metadata"]["name"], namespace) for pod in listed]

    def apply(self, *objects):
        """Create or update objects, which are deleted when the test ends."""
        self._applied += objects
        kubectl("apply", "-f-", stdin=yaml.safe_dump_all(objects))

    def create_pod(self, name, limits=None, *, annotations=None, container=None, spec=None):
        """Create an idle busybox pod. ``container`` and ``spec`` add to or replace its fields."""
        main = {"name": "main", "image": os.environ["CLUSTER_IMAGE"]}
        main |= {"resources": {"limits": limits or {}}, **(container or {})}
        defaults = {"terminationGracePeriodSeconds": 1, "automountServiceAccountToken": False}
        metadata = {"name": name, "annotations": annotations or {}}
        spec = {"containers": [main], **defaults, **(spec or {})}
        self.apply({"apiVersion": "v1", "kind": "Pod", "metadata": metadata, "spec": spec})
        return Pod(self, name)

    def kubelet(self, action, signal="TERM"):
        """Start, stop or restart the kubelet. The signal KILL makes the stop a crash."""
        output("env", f"SIGNAL={signal}", "cluster-kubelet", action)

    def set_gates(self, **gates):
        """Restart every component with these feature gates. With none, they are as they were."""
        output("cluster-gates", ",".join(f"{gate}={on}" for gate, on in gates.items()))

    def delete_applied(self):
        """Begin deleting what the test applied, without waiting."""
        if self._applied:
            objects, self._applied = yaml.safe_dump_all(self._applied), []
            kubectl("delete", "--ignore-not-found", "--wait=false", "-f-", stdin=objects)


class Pod:
    def __init__(self, cluster, name, namespace=NAMESPACE):
        self.cluster, self.name, self.namespace = cluster, name, namespace

    def __repr__(self):
        return f"<pod {self.namespace}/{self.name}>"

    def get(self):
        return self.cluster.get(f"/api/v1/namespaces/{self.namespace}/pods/{self.name}")

    def status(self):
        return (self.get() or {}).get("status", {})

    def container(self):
        """The status of the first container."""
        return self.status().get("containerStatuses", [{}])[0]

    def condition(self, kind):
        return next((c for c in self.status().get("conditions", []) if c["type"] == kind), {})

    def wait(self, phase="Running"):
        eventually(lambda: self.status().get("phase"), phase)
        return self

    def wait_unschedulable(self):
        eventually(lambda: self.condition("PodScheduled").get("reason"), "Unschedulable")
        return self

    def events(self, reason=None):
        """The messages that ``kubectl describe`` would show, one a line."""
        query = f"fieldSelector=involvedObject.uid={self.get()['metadata']['uid']}"
        query += f",reason={reason}" if reason else ""
        events = self.cluster.get(f"/api/v1/namespaces/{self.namespace}/events?{query}")["items"]
        return "\n".join(event.get("message", "") for event in events)

    def exec(self, *command):
        """Return a command's stdout, or raise CommandError with all that it printed."""
        return kubectl("exec", "-n", self.namespace, self.name, "--", *command)

    def environment(self):
        return dict(line.split("=", 1) for line in self.exec("env").splitlines())

    def logs(self):
        return kubectl("logs", "-n", self.namespace, self.name)

    def kill(self, identity=None):
        """Kill a container's process, by default the first's, as the OOM killer would."""
        identity = identity or self.container()["containerID"].removeprefix("containerd://")
        output("ctr", "tasks", "kill", "--signal=KILL", identity)

    def crash(self):
        """Kill the first container and wait until the kubelet has started it again."""
        restarts = self.container()["restartCount"]
        self.kill()
        eventually(lambda: (c := self.container())["restartCount"] > restarts and c["ready"])

    def delete(self):
        kubectl("delete", "pod", "-n", self.namespace, self.name, "--wait=false")
        eventually(self.get, None)
