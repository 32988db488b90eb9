"""Asks the kubelet which containers have which devices."""

from pathlib import Path

import grpc

from fpgaplugin.allocation.ledger import Answer, Holder
from fpgaplugin.wire import pod_resources_pb2 as api
from fpgaplugin.wire import rpc

SERVICE = api.DESCRIPTOR.services_by_name["PodResourcesLister"]


class PodResourcesError(Exception):
    pass


class PodResources:
    def __init__(self, socket: Path) -> None:
        self.socket = socket
        self._channel: grpc.aio.Channel | None = None

    async def ask(self, timeout: float = 2.0) -> Answer:
        """The kubelet leaves out ordinary init containers, and pods that were force-deleted."""
        if not self.socket.exists():
            raise PodResourcesError(f"there is no socket at {self.socket}")
        channel = self._channel = self._channel or rpc.channel(self.socket)
        try:
            pods = await rpc.caller(channel, SERVICE, "List")(api.Question(), timeout=timeout)
        except grpc.aio.AioRpcError as error:
            # Dropped, so that the next call does not wait out this channel's back-off. It is not
            # closed, which would cancel the calls of other tasks.
            self._channel = None
            raise PodResourcesError(f"{self.socket} does not answer: {error.code().name}") from None
        answer: Answer = {}
        for pod in pods.pods:
            for container in pod.containers:
                holder = Holder(pod.namespace, pod.name, container.name)
                for devices in container.devices:
                    for device_id in devices.ids:
                        answer.setdefault((devices.resource, device_id), set()).add(holder)
        return answer

    async def close(self) -> None:
        if self._channel:
            await self._channel.close()
