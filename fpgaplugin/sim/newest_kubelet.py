"""The stand-in kubelet, with the habits of the releases that follow each socket path apart.

They are modelled on the kubelet's source. No such release has been run against this model.
"""

from collections import defaultdict
from functools import cached_property

import grpc

from fpgaplugin.sim.kubelet import StandInKubelet


class NewestKubelet(StandInKubelet):
    @cached_property
    def locked(self) -> set[str]:
        """The socket names that it refuses until it restarts."""
        return set()

    @cached_property
    def _endpoints(self) -> dict[str, dict[str, grpc.aio.Channel]]:
        return defaultdict(dict)

    async def stop(self) -> None:
        await super().stop()
        self._endpoints.clear()
        self.locked.clear()

    async def hang_up(self, resource: str) -> None:
        for name in self._endpoints[resource].keys() - self.locked:
            await self._endpoints[resource].pop(name).close()
        await super().hang_up(resource)

    def _accept(self, resource: str, socket_name: str, channel: grpc.aio.Channel) -> str | None:
        if socket_name in self._endpoints[resource]:
            # To undo the attempt it forgets every client on that path, the live one too.
            self.locked.add(socket_name)
            return f"device plugin already connected: {self.plugin_dir / socket_name}"
        self._endpoints[resource][socket_name] = channel
        return None

    async def _part_with(self, resource: str, socket_name: str) -> None:
        endpoints = self._endpoints[resource]
        if socket_name in self.locked or not endpoints.pop(socket_name, None):
            return
        if endpoints:  # the last list stands, whoever sent it
            self._plugins[resource] = [*endpoints.values()][-1]
        else:
            await self.hang_up(resource)
