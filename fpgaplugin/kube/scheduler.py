"""Sends the topology, and which devices are free, to a scheduler outside Kubernetes."""

import asyncio
from typing import Any

import httpx2

from fpgaplugin.drivers.linux.sysfs import natural
from fpgaplugin.kube.http import cause_of, may_use_proxy, retry_after
from fpgaplugin.kube.retry import RemoteError
from fpgaplugin.node.placement import topology
from fpgaplugin.node.service import NodeService

TIMEOUT = 10.0


class Scheduler:
    """No message quotes the URL, which may hold a password."""

    def __init__(self, url: str, node: NodeService) -> None:
        self._url, self._node = url, node
        self._client = httpx2.AsyncClient(timeout=None, trust_env=may_use_proxy(url))

    async def aclose(self) -> None:
        await self._client.aclose()

    def view(self) -> dict[str, Any]:
        config, tenancy = self._node.config.value, self._node.tenancy
        devices, taken = list(self._node.cache.snapshot.offer.devices()), tenancy.taken_ports()
        free = (
            device.id for device in devices if device.healthy and taken.isdisjoint(device.ports)
        )
        return topology.document(config.node_name, devices, config.links) | {
            # Without the kubelet's word, a device in use would pass for a free one.
            "free": sorted(free, key=natural) if tenancy.hearing.answering else None
        }

    async def tell(self, view: dict[str, Any]) -> None:
        try:
            async with (
                asyncio.timeout(TIMEOUT),
                # As a stream, so that a body of any size is left unread.
                self._client.stream("POST", self._url, json=view) as response,
            ):
                if not response.is_success:
                    raise RemoteError(
                        f"it said {response.status_code}",
                        status=response.status_code,
                        retry_after=retry_after(response),
                    )
        except TimeoutError:
            raise RemoteError(f"it did not answer in {TIMEOUT:g} s") from None
        except httpx2.HTTPError as error:
            raise RemoteError(f"it cannot be reached: {cause_of(error)}") from None
