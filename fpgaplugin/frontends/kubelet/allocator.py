"""Answers the kubelet's questions about handing devices out, for every resource."""

import asyncio
import logging
import os
from collections.abc import Awaitable, Callable, Sequence
from functools import partial

from attrs import frozen

from fpgaplugin.node.grant import Grant, container_path, find_device
from fpgaplugin.node.service import NodeService
from fpgaplugin.wire import device_plugin_pb2 as api

log = logging.getLogger(__name__)

#: Readies these devices of this resource for a container, or raises AllocationError.
PreStart = Callable[[str, Sequence[str]], Awaitable[None]]


@frozen(kw_only=True)
class Allocator:
    """:meth:`allocate` never waits: the kubelet admits no pod on the node until it has returned."""

    node: NodeService
    pre_start: PreStart | None = None

    @property
    def options(self) -> api.Options:
        return api.Options(wants_pre_start=self.pre_start is not None, has_preferences=True)

    def prefer(self, resource: str, question: api.PreferenceQuestions.Question) -> api.DeviceIds:
        from fpgaplugin.node.placement.closest import closest

        offered = self.node.cache.snapshot.offer.resources.get(resource)
        devices = offered.devices if offered else {}
        required = list(dict.fromkeys(question.required))
        free = [d for id_ in set(question.available) if (d := devices.get(id_)) and d.healthy]
        chosen = closest(
            self.node.preferred(free, question.size),
            [devices[id_] for id_ in required if id_ in devices],
            question.size - sum(id_ not in devices for id_ in required),
            self.node.config.value.links,
        )
        return api.DeviceIds(ids=dict.fromkeys([*required, *(device.id for device in chosen)]))

    def allocate(self, resource: str, demands: api.Demands) -> api.Grants:
        """All of the demands are met, or AllocationError is raised and nothing is held."""
        find = partial(find_device, self.node.snapshot(), resource)
        grants = self.node.acquire([[*map(find, demand.ids)] for demand in demands.containers])
        response = api.Grants(containers=[self._encode(grant) for grant in grants])
        for grant in grants:
            ids = ", ".join(device.id for device in grant.devices)
            # Once the answer is on its way, so that the kubelet does not wait for our log.
            asyncio.get_running_loop().call_soon(log.info, "allocated %s of %s", ids, resource)
        return response

    def _encode(self, grant: Grant) -> api.Grants.Grant:
        if grant.cdi_names:
            names = [api.Grants.CdiDevice(name=name) for name in grant.cdi_names]
            return api.Grants.Grant(variables=grant.variables, cdi_devices=names)
        host = self.node.config.value.host_dev_root
        nodes = [
            api.Grants.Node(
                container_path=container_path(node),
                host_path=os.path.join(host, node),
                permissions="rw",
            )
            for node in grant.nodes
        ]
        return api.Grants.Grant(variables=grant.variables, nodes=nodes)
