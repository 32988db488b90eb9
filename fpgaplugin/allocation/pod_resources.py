"""Asks the kubelet which containers have which devices."""

from pathlib import Path

import grpc

from fpgaplugin.allocation.ledger import Answer, Holder
from fpgaplugin.wire import pod_resources_pb2 as api
from fpgaplugin.wire import rpc

SERVICE = api.DESCRIPTOR.services_by_name["PodResourcesLister"]

_LONGEST_CALL = 10.0


class PodResourcesError(Exception):
    pass


class PodResources:
    def __init__(self, socket: Path) -> None:
        self.socket = socket
        self._channel: grpc.aio.Channel | None = None

    async def ask(self, timeout: float = 2.0) -> Answer:
        """The kubelet leaves out ordinary init containers, and pods that were force-deleted.

        For a device in a claim, its DRA driver's name stands for the resource.
        """
        answer: Answer = {}
        for pod in (await self._list(timeout)).pods:
            for container in pod.containers:
                holder = Holder(pod.namespace, pod.name, container.name)
                counted = [(some.resource, id_) for some in container.devices for id_ in some.ids]
                claimed = [(d.driver, d.name) for claim in container.claims for d in claim.devices]
                for device in counted + claimed:
                    answer.setdefault(device, set()).add(holder)
        return answer

    async def claims(self, driver: str, timeout: float = 2.0) -> set[tuple[str, str]]:
        """The namespace and name of each claim that a driver has prepared for some container."""
        return {
            (claim.namespace, claim.name)
            for pod in (await self._list(timeout)).pods
            for container in pod.containers
            for claim in container.claims
            if any(device.driver == driver for device in claim.devices)
        }

    async def _list(self, timeout: float) -> api.Pods:
        try:
            self.socket.stat()
        except FileNotFoundError:
            raise PodResourcesError(f"there is no socket at {self.socket}") from None
        except OSError as error:
            raise PodResourcesError(f"cannot reach {self.socket}: {error.strerror}") from None
        channel = self._channel = self._channel or rpc.channel(self.socket)
        list_pods = rpc.caller(channel, SERVICE, "List")
        try:
            pods: api.Pods = await list_pods(api.Question(), timeout=timeout)
        except grpc.aio.AioRpcError as error:
            # The next call must not wait out this channel's back-off.
            if self._channel is channel:
                self._channel = None
                await channel.close(grace=_LONGEST_CALL)  # other tasks' calls may be under way
            raise PodResourcesError(f"{self.socket} does not answer: {error.code().name}") from None
        return pods

    async def close(self) -> None:
        if self._channel:
            await self._channel.close()
