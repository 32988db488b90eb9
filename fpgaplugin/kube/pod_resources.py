"""Asks the kubelet which containers have which devices."""

import socket
from collections import Counter
from pathlib import Path

import grpc

from fpgaplugin.boot import this_boot
from fpgaplugin.node.evidence import MOST_DEVICES, Answer
from fpgaplugin.node.lease import Holder, Name
from fpgaplugin.wire import pod_resources_pb2 as api
from fpgaplugin.wire import rpc

SERVICE = api.DESCRIPTOR.services_by_name["PodResourcesLister"]

_LONGEST_CALL = 10.0


class PodResourcesError(Exception):
    pass


def _holders(pods: api.Pods) -> dict[Name, frozenset[Holder]]:
    """For a device in a claim, its DRA driver's name stands for the resource."""
    found: dict[Name, frozenset[Holder]] = {}
    for pod in pods.pods:
        for container in pod.containers:
            names = [Name(some.resource, id_) for some in container.devices for id_ in some.ids]
            counts = Counter(name.resource for name in names)
            names = [name for name in names if counts[name.resource] <= MOST_DEVICES]
            for claim in container.claims:
                label = f"{claim.namespace}/{claim.name}"
                names += (Name(device.driver, device.name, label) for device in claim.devices)
            holder = Holder(pod.namespace, pod.name, container.name)
            found |= {name: found.get(name, frozenset()) | {holder} for name in names}
    return found


class PodResources:
    def __init__(self, path: Path, node_name: str | None = None) -> None:
        self.socket = path
        self._node_name = node_name
        self._channel: grpc.aio.Channel | None = None

    def identify(self) -> str:
        """Each run of the kubelet makes the socket anew. Raises PodResourcesError."""
        try:
            status = self.socket.stat()
        except FileNotFoundError:
            raise PodResourcesError(f"there is no socket at {self.socket}") from None
        except OSError as error:
            raise PodResourcesError(f"cannot reach {self.socket}: {error.strerror}") from None
        return f"{this_boot()}/{status.st_ino}-{status.st_mtime_ns}"  # inodes are used again

    async def ask(self, timeout: float) -> Answer:
        kubelet = self.identify()
        channel = self._channel = self._channel or rpc.channel(self.socket)
        list_pods = rpc.caller(channel, SERVICE, "List")
        try:
            pods: api.Pods = await list_pods(api.Question(), timeout=timeout)
        except grpc.aio.AioRpcError as error:
            # The next call must not wait out this channel's back-off.
            if self._channel is channel and error.code() is not grpc.StatusCode.DEADLINE_EXCEEDED:
                self._channel = None
                await channel.close(grace=_LONGEST_CALL)  # other tasks' calls may be under way
            raise PodResourcesError(f"{self.socket} does not answer: {error.code().name}") from None
        if self.identify() != kubelet:
            raise PodResourcesError("the kubelet restarted while it was being asked")
        return Answer(
            kubelet=kubelet,
            holders=_holders(pods),
            pods=frozenset((pod.namespace, pod.name) for pod in pods.pods),
            synced=not all(map(self._may_be_static, pods.pods)),
        )

    async def close(self) -> None:
        if self._channel:
            await self._channel.close()

    def _may_be_static(self, pod: api.Pod) -> bool:
        """The kubelet ends a static pod's name with the node's, which is by default the host's."""
        if self._node_name:
            return pod.name.endswith(f"-{self._node_name.lower()}")
        return pod.namespace == "kube-system" or pod.name.endswith(socket.gethostname().lower())
