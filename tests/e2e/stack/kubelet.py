"""The rig's kubelet and its static pods, as a test sees them. This knows nothing of FPGAs."""

import itertools
import json
import os
import urllib.request
from functools import partial
from pathlib import Path

from tests.e2e.chart import output
from tests.e2e.cluster import kubernetes

#: By the guest's clock, which a busy host slows down.
PATIENCE = 120
eventually = partial(kubernetes.eventually, timeout=PATIENCE)

CHECKPOINT = Path("/var/lib/kubelet/device-plugins/kubelet_internal_checkpoint")


def fetch(url):
    with urllib.request.urlopen(url, timeout=PATIENCE) as response:
        return response.read().decode()


class Kubelet:
    def __init__(self):
        self.manifests = Path(os.environ["STACK_PODS"])
        self._numbers = itertools.count()

    def pods(self):
        listed = json.loads(fetch(f"{os.environ['STACK_KUBELET']}/pods"))["items"] or ()
        return {pod["metadata"]["name"].removesuffix("-node"): pod for pod in listed}

    def healthy(self):
        """The IDs of the devices that it takes to be Healthy, whether or not a pod has them."""
        data = json.loads(CHECKPOINT.read_text())["Data"] if CHECKPOINT.exists() else {}
        return set(itertools.chain(*(data.get("RegisteredDevices") or {}).values()))

    def create_pod(self, limits, mounts, *, lingers=False):
        """Create an idle, restricted pod. ``mounts`` maps its paths to the host's, read-only.

        One that ``lingers`` runs on when it is deleted, until it is killed.
        """
        main = {
            "name": "main",
            "image": os.environ["CLUSTER_IMAGE"],
            "resources": {"limits": limits},
            "securityContext": kubernetes.RESTRICTED,
            "volumeMounts": [],
        }
        spec = {"hostNetwork": True, "containers": [main], "volumes": []}
        if lingers:
            main["command"] = ["sleep", "inf"]  # as process 1, it is deaf to SIGTERM
            spec["terminationGracePeriodSeconds"] = 3600
        for n, (inside, outside) in enumerate(mounts.items()):
            main["volumeMounts"].append({"name": f"v{n}", "mountPath": inside, "readOnly": True})
            spec["volumes"].append({"name": f"v{n}", "hostPath": {"path": str(outside)}})
        pod = StaticPod(self, f"pod{next(self._numbers)}")
        manifest = {"apiVersion": "v1", "kind": "Pod", "metadata": {"name": pod.name}, "spec": spec}
        (hidden := self.manifests / ".new").write_text(json.dumps(manifest))
        hidden.rename(pod.manifest)
        return pod


class StaticPod(kubernetes.Pod):
    def __init__(self, kubelet, name):
        super().__init__(kubelet, name)
        self.manifest = kubelet.manifests / f"{name}.json"

    def get(self):
        return self.cluster.pods().get(self.name)

    def refusal(self):
        """Wait for the kubelet to decide. Return why it refused the pod, or None if it did not."""

        def decided():
            status = self.status()
            return status if {"containerStatuses", "message"} & status.keys() else None

        status = eventually(decided)
        return status["message"] if status["phase"] == "Failed" else None

    def wait(self, restarts=0):
        """Wait until it runs, having been restarted at least this often."""
        assert self.refusal() is None
        eventually(lambda: (c := self.container())["ready"] and c["restartCount"] >= restarts)
        return self

    def waiting(self):
        return self.container()["state"].get("waiting", {})

    @property
    def identity(self):
        return self.container()["containerID"].removeprefix("containerd://")

    def exec(self, *command):
        """With the container's user, variables and limits. ``ctr`` would take far longer."""
        runc = ["runc", "--root=/run/containerd/runc/k8s.io"]
        return output(*runc, "exec", self.identity, *command, timeout=PATIENCE)

    def delete(self):
        """As with a forced deletion, the kubelet forgets it before its containers have stopped."""
        self.manifest.unlink(missing_ok=True)
        eventually(self.get, None)
