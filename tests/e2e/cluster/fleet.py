"""Further nodes for the cluster, and people who use `kubectl fpga` with rights of their own."""

import asyncio
import json
import os
import subprocess
import sys
import tempfile
import threading
import time
from concurrent.futures import Future
from contextlib import contextmanager
from http.server import HTTPServer
from pathlib import Path

import yaml

from fpgaplugin.sim.daemon import DaemonProcess
from fpgaplugin.sim.kubelet import StandInKubelet
from tests.e2e.cluster.kubernetes import kubectl
from tests.e2e.cluster.release import NAME
from tests.support.api_server import JsonHandler


def node_address(cluster):
    addresses = cluster.node()["status"]["addresses"]
    return next(each["address"] for each in addresses if each["type"] == "InternalIP")


def add_node(cluster, name, port):
    """A Node with no kubelet, and a daemon's pod on it that leads to a port of the rig's node."""
    spec = {"taints": [{"key": "no-kubelet", "effect": "NoSchedule"}]}
    metadata = {"name": name, "labels": {"rack": name}}
    container = {
        "name": NAME,
        "image": "none",
        "ports": [{"name": "metrics", "containerPort": port}],
    }
    pod = {
        "metadata": {"name": name, "namespace": NAME, "labels": {"app.kubernetes.io/name": NAME}},
        "spec": {
            "nodeName": name,
            "serviceAccountName": NAME,
            "terminationGracePeriodSeconds": 0,
            "containers": [container],
        },
    }
    cluster.apply(
        {"apiVersion": "v1", "kind": "Node", "metadata": metadata, "spec": spec},
        {"apiVersion": "v1", "kind": "Pod", **pod},
    )
    status = json.dumps({"status": {"phase": "Running", "podIP": node_address(cluster)}})
    kubectl("patch", "pod", "-n", NAME, name, "--subresource=status", "-p", status)


def kubeconfig(user, namespace):
    config = yaml.safe_load(Path(os.environ["KUBECONFIG"]).read_text())
    config["users"][0]["user"] = user
    config["contexts"][0]["context"]["namespace"] = namespace
    file = Path(tempfile.mkdtemp(dir="/run"), "kubeconfig")
    file.write_text(json.dumps(config))
    return file


@contextmanager
def further_node(cluster, name, port, cards):
    """One whose daemon is real, and has the rights of its pod. Yields that one's kubeconfig."""
    add_node(cluster, name, port)
    bound = "--bound-object-kind=Pod", f"--bound-object-name={name}"
    file = kubeconfig({"token": kubectl("create", "token", NAME, "-n", NAME, *bound).strip()}, NAME)
    flags = [f"--metrics-address={node_address(cluster)}:{port}", f"--node-name={name}"]
    flags += [f"--kubeconfig={file}", f"--catalog-namespace={NAME}-catalog"]
    ready, done = Future(), threading.Event()

    async def serve():
        async with (
            StandInKubelet.running(cards.root) as kubelet,
            DaemonProcess.running(cards, kubelet.plugin_dir, flags) as daemon,
        ):
            await daemon.logged("serving metrics", 90)
            ready.set_result(None)
            await asyncio.to_thread(done.wait)

    thread = threading.Thread(target=lambda: asyncio.run(serve()))
    thread.start()
    try:
        ready.result(100)
        yield file
    finally:
        done.set()
        thread.join()


@contextmanager
def with_no_routes(address, port):
    """It answers as release 0.1.0 does when asked for a status."""

    class Handler(JsonHandler):
        def do_GET(self):
            self.reply(404, b"Not Found\n", {})

    with HTTPServer((address, port), Handler) as server:
        threading.Thread(target=server.serve_forever, args=(0.05,)).start()
        try:
            yield
        finally:
            server.shutdown()


class Person:
    """A service account, whose token comes from an exec plugin. It keeps all that it was shown."""

    def __init__(self, name, namespace):
        token = kubectl("create", "token", name, "-n", namespace).strip()
        version = "client.authentication.k8s.io/v1"
        credential = {"apiVersion": version, "kind": "ExecCredential", "status": {"token": token}}
        plugin = {"apiVersion": version, "command": "echo", "args": [json.dumps(credential)]}
        file = kubeconfig({"exec": plugin | {"interactiveMode": "Never"}}, namespace)
        path = f"{os.environ['PATH']}:{Path(sys.executable).parent}"
        self._environ = os.environ | {"KUBECONFIG": str(file), "PATH": path}
        self.seen = ""

    def kubectl(self, *arguments):
        done = subprocess.run(
            ["kubectl", *arguments], env=self._environ, capture_output=True, text=True, timeout=180
        )
        self.seen += done.stdout + done.stderr
        assert "Traceback" not in done.stderr, done.stderr
        return done

    def fpga(self, *arguments, status=0):
        done = self.kubectl("fpga", *arguments)
        print(time.strftime("%X"), "$ kubectl fpga", *arguments, f"\n{done.stdout}{done.stderr}")
        assert done.returncode == status
        return done.stdout + done.stderr

    @contextmanager
    def watching(self, *arguments):
        """Yields a function that gives the lines so far."""
        file = Path(tempfile.mkdtemp(dir="/run"), "watch")
        with file.open("w") as output:
            command = ["kubectl", "fpga", *arguments, "--watch"]
            watch = subprocess.Popen(command, env=self._environ, stdout=output, stderr=output)
        try:
            yield lambda: file.read_text().splitlines()
            assert watch.poll() is None
        finally:
            watch.terminate()
            watch.wait()
            print("$", *command, f"\n{file.read_text()}")

    def read(self, *arguments):
        return json.loads(self.fpga(*arguments, "-o", "json"))

    def causes(self, subject):
        return {each["reason"]: each["message"] for each in self.read("why", subject)["causes"]}
