"""Answers the kubelet's questions about handing devices out, for every resource."""

import asyncio
import logging
from collections.abc import Awaitable, Callable, Sequence

from attrs import frozen

from fpgaplugin.allocation.cdi import CdiSpecs
from fpgaplugin.allocation.closest import closest
from fpgaplugin.allocation.grant import Grant, container_path, find_device, make_grant
from fpgaplugin.allocation.holds import Holds
from fpgaplugin.cache import DeviceCache
from fpgaplugin.config import Config
from fpgaplugin.tasks import Latest
from fpgaplugin.wire import device_plugin_pb2 as api

log = logging.getLogger(__name__)

#: Readies these devices of this resource for a container, or raises AllocationError.
PreStart = Callable[[str, Sequence[str]], Awaitable[None]]


@frozen(kw_only=True)
class Allocator:
    """:meth:`allocate` never waits: the kubelet admits no pod on the node until it has returned."""

    config: Latest[Config]
    cache: DeviceCache
    holds: Holds
    cdi: CdiSpecs | None = None
    pre_start: PreStart | None = None

    @property
    def options(self) -> api.Options:
        return api.Options(wants_pre_start=self.pre_start is not None, has_preferences=True)

    def prefer(self, resource: str, question: api.PreferenceQuestions.Question) -> api.DeviceIds:
        offered = self.cache.snapshot.offer.resources.get(resource)
        devices = offered.devices if offered else {}
        required = list(dict.fromkeys(question.required))
        chosen = closest(
            [d for id_ in set(question.available) if (d := devices.get(id_)) and d.healthy],
            [devices[id_] for id_ in required if id_ in devices],
            question.size - sum(id_ not in devices for id_ in required),
            self.config.value.links,
        )
        return api.DeviceIds(ids=dict.fromkeys([*required, *(device.id for device in chosen)]))

    def allocate(self, resource: str, demands: api.Demands) -> api.Grants:
        """All of the demands are met, or AllocationError is raised and nothing is held."""
        snapshot = self.cache.snapshot
        grants = [
            make_grant(self.cache, [find_device(snapshot, resource, id_) for id_ in demand.ids])
            for demand in demands.containers
        ]
        response = api.Grants(containers=[self._encode(grant) for grant in grants])
        for grant in grants:
            self.holds.granted(resource, grant)
            ids = ", ".join(device.id for device in grant.devices)
            # Once the answer is on its way, so that the kubelet does not wait for our log.
            asyncio.get_running_loop().call_soon(log.info, "allocated %s of %s", ids, resource)
        return response

    def _encode(self, grant: Grant) -> api.Grants.Grant:
        if self.cdi:
            names = [api.Grants.CdiDevice(name=name) for name in self.cdi.names_for(grant)]
            return api.Grants.Grant(variables=grant.variables, cdi_devices=names)
        host = self.config.value.host_dev_root
        nodes = [
            api.Grants.Node(
                container_path=container_path(node), host_path=str(host / node), permissions="rw"
            )
            for node in grant.nodes
        ]
        return api.Grants.Grant(variables=grant.variables, nodes=nodes)
