"""A stand-in for the kubelet's device manager, with the habits seen in Kubernetes 1.34."""

import asyncio
from collections.abc import AsyncIterator, Callable
from contextlib import asynccontextmanager, suppress
from pathlib import Path
from typing import Any, Self

import grpc

from fpgaplugin.cache.naming import objection_to
from fpgaplugin.sim.pods import StandInPods
from fpgaplugin.tasks import Background, Latest, background
from fpgaplugin.wire import device_plugin_pb2 as api
from fpgaplugin.wire import pod_resources_pb2 as pods_api
from fpgaplugin.wire import rpc

_REGISTRATION = api.DESCRIPTOR.services_by_name["Registration"]
_PLUGIN = api.DESCRIPTOR.services_by_name["DevicePlugin"]
_POD_RESOURCES = pods_api.DESCRIPTOR.services_by_name["PodResourcesLister"]


class StandInKubelet:
    """Make one with :meth:`running`. Its sockets go below ``root``, as in /var/lib/kubelet."""

    def __init__(
        self, root: Path, tasks: Background, *, pod_resources: bool = True, checkpoint: bool = False
    ) -> None:
        self.plugin_dir = root / "device-plugins"
        self._pods_socket = root / "pod-resources/kubelet.sock" if pod_resources else None
        self._tasks = tasks
        self._server: grpc.aio.Server | None = None
        self._plugins: dict[str, grpc.aio.Channel] = {}
        self._channels: set[grpc.aio.Channel] = set()
        self._changes = Latest(None)
        #: The latest list of each resource whose plugin is connected.
        self.lists: dict[str, api.DeviceList] = {}
        self.options: dict[str, api.Options] = {}
        self.registrations = 0
        #: So many of the next registrations succeed, and are answered with an error.
        self.replies_to_lose = 0
        #: Called with each list as it arrives.
        self.on_list: Callable[[str, api.DeviceList], None] = lambda resource, devices: None
        file = self.plugin_dir / "kubelet_internal_checkpoint"
        self.pods = StandInPods(file if checkpoint else None)
        #: What the pod-resources API reports: by (namespace, pod, container), a resource's IDs.
        self.containers = self.pods.containers

    @classmethod
    @asynccontextmanager
    async def running(
        cls,
        root: Path,
        *,
        started: bool = True,
        pod_resources: bool = True,
        checkpoint: bool = False,
    ) -> AsyncIterator[Self]:
        async with background() as tasks:
            kubelet = cls(root, tasks, pod_resources=pod_resources, checkpoint=checkpoint)
            try:
                if started:
                    await kubelet.start()
                yield kubelet
            finally:
                await kubelet.stop()

    @property
    def view(self) -> dict[str, dict[str, str]]:
        """Each device's health, by resource and ID. Resources with no devices are left out."""
        return {
            resource: {device.id: device.health for device in listed.devices}
            for resource, listed in self.lists.items()
            if listed.devices
        }

    async def until(self, condition: Callable[[], object], timeout: float = 30) -> None:
        """Wait until something holds of this kubelet's state."""
        try:
            async with asyncio.timeout(timeout):
                async for _ in self._changes.follow():
                    if condition():
                        return
        except TimeoutError:
            raise TimeoutError(f"after {timeout:g} s the kubelet still sees {self.view}") from None

    async def start(self) -> None:
        """Like the real one, it first deletes every socket in its plugin folder."""
        self.plugin_dir.mkdir(parents=True, exist_ok=True)
        for path in self.plugin_dir.iterdir():
            if path.is_socket():
                path.unlink(missing_ok=True)
        self._server = server = grpc.aio.server()
        server.add_generic_rpc_handlers(
            [
                rpc.handler(_REGISTRATION, Register=self._register),
                rpc.handler(_POD_RESOURCES, List=self.pods.answer),
            ]
        )
        if self._pods_socket:
            self._pods_socket.parent.mkdir(exist_ok=True)
            server.add_insecure_port(rpc.address(self._pods_socket))
        server.add_insecure_port(rpc.address(self.plugin_dir / "kubelet.sock"))
        await server.start()

    async def stop(self) -> None:
        if self._server:
            server, self._server = self._server, None
            await server.stop(None)
        self._plugins.clear()
        self.lists.clear()
        for channel in [*self._channels]:
            await channel.close()
        self._changes.set(None)

    async def restart(self) -> None:
        await self.stop()
        await self.start()

    async def hang_up(self, resource: str) -> None:
        """Drop the connection to a resource's plugin, and do not redial."""
        channel = self._plugins.pop(resource, None)
        self.lists.pop(resource, None)
        self._changes.set(None)
        if channel:
            await channel.close()

    async def allocate(
        self, resource: str, *ids: str, pod: str | None = None, init: bool = False
    ) -> api.Grants.Grant:
        """With ``pod``, the pod-resources API reports the devices as that pod's from now on."""
        demands = api.Demands(containers=[api.DeviceIds(ids=ids)])
        call = self.call(resource, "Allocate", demands)
        try:
            grants: api.Grants = await call
        except asyncio.CancelledError:
            if (task := asyncio.current_task()) and task.cancelling():
                raise
            raise ConnectionError(f"the plugin of {resource} went away") from None
        if pod:
            container = "default", pod, "setup" if init else "main"
            self.pods.admit(container, resource, ids, grants.containers[0], init=init)
        return grants.containers[0]

    def call(self, resource: str, method: str, request: object, timeout: float = 30) -> Any:
        if resource not in self._plugins:
            raise ConnectionError(f"no plugin of {resource} is connected")
        return rpc.caller(self._plugins[resource], _PLUGIN, method)(request, timeout=timeout)

    async def _register(self, request: api.Introduction, context: rpc.Context) -> api.Nothing:
        wrong_version = None if request.version == "v1beta1" else "unknown version"
        if objection := wrong_version or objection_to(request.resource):
            await context.abort(grpc.StatusCode.UNKNOWN, objection)
        channel = rpc.channel(self.plugin_dir / request.socket_name)
        try:
            options = await rpc.caller(channel, _PLUGIN, "GetDevicePluginOptions")(api.Nothing())
        except grpc.aio.AioRpcError as error:
            await channel.close()
            await context.abort(grpc.StatusCode.UNKNOWN, f"cannot dial: {error.details()}")
        if self._server is None:  # stopped meanwhile
            await channel.close()
            return api.Nothing()
        if objection := self._accept(request.resource, request.socket_name, channel):
            await channel.close()
            await context.abort(grpc.StatusCode.UNKNOWN, objection)
        self._channels.add(channel)
        self._plugins[request.resource], self.options[request.resource] = channel, options
        self.registrations += 1
        stream = rpc.caller(channel, _PLUGIN, "ListAndWatch")(api.Nothing())
        self._tasks.start(request.resource, self._follow(request, channel, stream))
        self._changes.set(None)
        if self.replies_to_lose:
            self.replies_to_lose -= 1
            await context.abort(grpc.StatusCode.UNAVAILABLE, "the connection was reset")
        return api.Nothing()

    def _accept(self, resource: str, socket_name: str, channel: grpc.aio.Channel) -> str | None:
        """Return why it refuses a plugin that it has dialled, if it does."""
        return None

    async def _part_with(self, resource: str, socket_name: str) -> None:
        """When any plugin of a resource leaves, the real kubelet hangs up on the newest."""
        await self.hang_up(resource)

    async def _follow(self, who: api.Introduction, channel: grpc.aio.Channel, stream: Any) -> None:
        resource = who.resource
        try:
            with suppress(grpc.aio.AioRpcError):
                while (listed := await stream.read()) is not grpc.aio.EOF:
                    self.lists[resource] = listed
                    self.pods.write_checkpoint()
                    self.on_list(resource, listed)
                    self._changes.set(None)
            # One that we hung up on ourselves does not get here: its read is cancelled.
            await self._part_with(resource, who.socket_name)
        finally:
            self._channels.discard(channel)
            await channel.close()
