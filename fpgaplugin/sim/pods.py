"""What the stand-in kubelet knows of its pods, and how much of that it tells."""

import asyncio
import base64
import json
import uuid
from collections.abc import Sequence
from pathlib import Path

import grpc

from fpgaplugin.files import write_atomically
from fpgaplugin.wire import device_plugin_pb2 as plugin_api
from fpgaplugin.wire import pod_resources_pb2 as api
from fpgaplugin.wire import rpc

#: A namespace, a pod and one of its containers.
Container = tuple[str, str, str]


class StandInPods:
    """With a ``checkpoint`` path, it writes that file as the real kubelet does."""

    def __init__(self, checkpoint: Path | None) -> None:
        self._checkpoint = checkpoint
        self._entries: dict[Container, dict[str, object]] = {}
        #: A resource's IDs, for each container of a pod that is active.
        self.containers: dict[Container, tuple[str, Sequence[str]]] = {}
        #: Those of them that are init containers, which the pod-resources API leaves out.
        self.init: set[Container] = set()
        #: The namespace and name of each pod that has no device.
        self.others: set[tuple[str, str]] = set()
        #: Those that it lists even while it is not synced.
        self.static: set[tuple[str, str]] = set()
        #: False stands for a kubelet that has restarted, and has not heard from the API server.
        self.synced = True
        self.failing = False
        #: How long an answer takes, in seconds.
        self.delay = 0.0
        self.answers = 0

    def admit(
        self,
        container: Container,
        resource: str,
        ids: Sequence[str],
        grant: plugin_api.Grants.Grant,
        *,
        init: bool = False,
    ) -> str:
        """Record what any plugin has granted, and return the pod's UID."""
        self._forget_ended()
        uids = (e["PodUID"] for other, e in self._entries.items() if other[:2] == container[:2])
        uid = str(next(uids, uuid.uuid4()))
        self.containers[container] = resource, ids
        self.init = self.init | {container} if init else self.init - {container}
        self._entries[container] = {
            "PodUID": uid,
            "ContainerName": container[2],
            "ResourceName": resource,
            "DeviceIDs": {"-1": [*ids]},
            "AllocResp": base64.b64encode(grant.SerializeToString()).decode(),
        }
        self.write_checkpoint()
        return uid

    def write_checkpoint(self) -> None:
        if self._checkpoint:
            data = {"PodDeviceEntries": [*self._entries.values()] or None}
            write_atomically(self._checkpoint, json.dumps({"Data": data, "Checksum": 0}).encode())

    async def answer(self, request: api.Question, context: rpc.Context) -> api.Pods:
        if self.failing:
            await context.abort(grpc.StatusCode.RESOURCE_EXHAUSTED, "rejected by rate limit")
        self._forget_ended()
        pods = {pod: api.Pod(namespace=pod[0], name=pod[1]) for pod in self.static}
        if self.synced:
            for pod in (*self.others, *(container[:2] for container in self.containers)):
                pods.setdefault(pod, api.Pod(namespace=pod[0], name=pod[1]))
        for container, (resource, ids) in self.containers.items():
            if container[:2] in pods and container not in self.init:
                listed = pods[container[:2]].containers.add(name=container[2])
                listed.devices.extend(api.Devices(resource=resource, ids=[id_]) for id_ in ids)
        await asyncio.sleep(self.delay)
        self.answers += 1
        return api.Pods(pods=pods.values())

    def _forget_ended(self) -> None:
        if self.synced:
            self._entries = {c: entry for c, entry in self._entries.items() if c in self.containers}
