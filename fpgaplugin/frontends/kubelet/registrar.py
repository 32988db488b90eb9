"""Registers sockets with the kubelet, and never the same path twice with one run of it.

The newest kubelets refuse a path that they are connected to, and in doing so lose track of that
connection. The path then stays taken until they restart. A plugin cannot see when the kubelet has
let go of a path, so for any later registration its socket gets a spare name.
"""

from pathlib import Path

import grpc

from fpgaplugin.kube.plugin_sockets import KUBELET_SOCKET, spare_socket_name
from fpgaplugin.wire import device_plugin_pb2 as api
from fpgaplugin.wire import rpc
from fpgaplugin.wire.sockets import Fingerprint, PluginSocket, fingerprint, is_listened_on

REGISTRATION = api.DESCRIPTOR.services_by_name["Registration"]
_DEADLINE = 5.0


class RegistrationError(Exception):
    """The kubelet may have connected all the same, if it is only the reply that was lost."""


class Registrar:
    def __init__(self, folder: Path, options: api.Options) -> None:
        self.folder, self._options = folder, options
        self._socket = folder / KUBELET_SOCKET
        self._used: set[Path] = set()
        self._used_with: Fingerprint | None = None
        self._locked_by: Fingerprint | None = None

    @property
    def kubelet(self) -> Fingerprint | None:
        """Its current run."""
        return fingerprint(self._socket)

    @property
    def is_locked_out(self) -> bool:
        """Such a kubelet counts its lost connection as a plugin, so it never sees us leave."""
        return self._locked_by is not None and self._locked_by == self.kubelet

    def use(self, path: Path) -> bool:
        """Note that the kubelet may hold this path from now on. Return whether it was unused."""
        if (kubelet := self.kubelet) != self._used_with:
            self._used, self._used_with = set(), kubelet
        unused = path not in self._used
        self._used.add(path)
        return unused

    async def register(self, resource: str, socket: PluginSocket) -> str:
        """Return the name that the kubelet was given. Raises RegistrationError or OSError."""
        absent = RegistrationError(f"no kubelet at {self._socket}")
        if not is_listened_on(self._socket):  # only then is it certain that the path stays unused
            raise absent
        name = socket.path.name if self.use(socket.path) else socket.link(spare_socket_name())
        us = api.Introduction(
            version="v1beta1", socket_name=name, resource=resource, options=self._options
        )
        try:
            async with rpc.channel(self._socket) as channel:
                await rpc.caller(channel, REGISTRATION, "Register")(us, timeout=_DEADLINE)
        except grpc.aio.AioRpcError as error:
            if error.code() is grpc.StatusCode.UNAVAILABLE:
                raise absent from None
            if "already connected" in f"{error.details()}":
                self._locked_by = self.kubelet
            raise RegistrationError(error.details()) from None
        return name
