"""A daemon and its stand-in kubelet, shared by a module's tests: each start takes seconds here."""

import json
from contextlib import contextmanager

from fpgaplugin.files import write_atomically
from fpgaplugin.wire import device_plugin_pb2 as api
from tests.support.metrics import scrape
from tests.support.names import AF0
from tests.support.waiting import eventually

#: The machine is emulated in software, on a host that may be busy.
PATIENCE = 120
HOLD_DOWN = 2


def ports(*healthy, unhealthy=()):
    """A resource of af mode as the kubelet sees it, from the kernel's port numbers."""
    return {f"dfl-port.{n}": "Healthy" for n in healthy} | {
        f"dfl-port.{n}": "Unhealthy" for n in unhealthy
    }


SOUND = {AF0: ports(0, 1, 2, 3)}


def ask_for(server, function, pod):
    metadata = {"namespace": "default", "name": pod, "uid": f"uid-of-{pod}"}
    metadata["annotations"] = {"fpgaplugin.io/function": function}
    server.put("pods", {"metadata": metadata, "spec": {"containers": [{"name": "main"}]}})


class Plugin:
    def __init__(self, root, kubelet, daemon):
        self.root, self.kubelet, self.daemon = root, kubelet, daemon

    @staticmethod
    def flags(root):
        (root / "config.yaml").touch()
        return [
            f"--config={root}/config.yaml",
            f"--state-dir={root}/state",
            f"--cdi-dir={root}/cdi",
            "--cdi",
            f"--hold-down={HOLD_DOWN}",
        ]

    def configure(self, **settings):
        """Replace its config file, which it reloads."""
        write_atomically(self.root / "config.yaml", json.dumps(settings).encode())

    async def offers(self, view):
        await self.kubelet.until(lambda: self.kubelet.view == view, PATIENCE)

    async def run_pod(self, pod, resource, device):
        """Admit it and start its container. Return its grant."""
        grant = await self.kubelet.allocate(resource, device, pod=pod)
        await self.start_container(resource, device)
        return grant

    async def start_container(self, resource, device):
        request = api.DeviceIds(ids=[device])
        await self.kubelet.call(resource, "PreStartContainer", request, PATIENCE)

    def end(self, pod):
        del self.kubelet.containers["default", pod, "main"]

    async def scrape(self):
        return await scrape(self.daemon)

    async def reports(self, name, expected, /, **labels):
        """Wait for a series to have a value, and return that scrape."""

        async def reached():
            metrics = await self.scrape()
            return metrics if metrics.value(name, **labels) == expected else None

        return await eventually(reached, PATIENCE)

    async def gives_reason(self, device, reason):
        return await self.reports("device_healthy", 0, device=device, reason=reason)

    @contextmanager
    def recording(self):
        """Collect the kubelet's view after each list that it is sent."""
        views, before = [], self.kubelet.on_list
        self.kubelet.on_list = lambda resource, devices: views.append(self.kubelet.view)
        try:
            yield views
        finally:
            self.kubelet.on_list = before
