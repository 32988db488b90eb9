"""Runs a plugin server for each resource that the cache offers, or that a pod still has."""

import os
from pathlib import Path

from prometheus_client import CollectorRegistry

from fpgaplugin.cache import Offer, compare
from fpgaplugin.folderwatch import FolderWatch
from fpgaplugin.frontends.kubelet.allocator import Allocator
from fpgaplugin.frontends.kubelet.counters import Counters
from fpgaplugin.frontends.kubelet.registrar import Registrar
from fpgaplugin.frontends.kubelet.server import PluginServer
from fpgaplugin.kube.plugin_sockets import KUBELET_SOCKET
from fpgaplugin.node.lease import Scheduler
from fpgaplugin.tasks import Background, Nudge, background
from fpgaplugin.wire.sockets import fingerprint


class StaleMountError(Exception):
    """Only a new container can see the folder that replaced the one it mounted."""


class Manager:
    def __init__(self, folder: Path, allocator: Allocator, registry: CollectorRegistry) -> None:
        self._folder = folder
        self._allocator = allocator
        self._counters = Counters(registry)
        self._registrar = Registrar(folder, allocator.options)
        self._servers: dict[str, PluginServer] = {}
        self._ever_served: set[str] = set()
        self._kubelet = fingerprint(folder / KUBELET_SOCKET)
        self._following = False
        self._folder_changed = Nudge()

    @property
    def ready(self) -> bool:
        return self._following and all(server.ready for server in self._servers.values())

    def register_again(self) -> None:
        for server in self._servers.values():
            server.register_again()

    async def run(self) -> None:
        async with background() as tasks:
            self._start(tasks)
            offer = Offer()
            async for snapshot in self._allocator.node.snapshots():
                diff, offer = compare(offer, snapshot.offer), snapshot.offer
                for kind, resource in diff.changes():
                    devices = {} if kind == "removed" else resource.devices
                    self._server_of(resource.name, tasks).update(devices, snapshot.caused_at)
                self._following = True

    async def see_pods_out(self) -> None:
        """In place of :meth:`run`, under DRA: offer nothing, and let earlier pods restart."""
        async with background() as tasks:
            if self._leased():  # they are stored ones, and no more can begin
                self._start(tasks)
                async for _ in self._allocator.node.tenancy.holds.follow():
                    if not self._leased():
                        return

    def _start(self, tasks: Background) -> None:
        tasks.start("plugin folder watch", FolderWatch(self._folder, self._entry_changed).run())
        tasks.start("mount check", self._check_mount())
        tasks.start("checkpoint prompts", self._prompt_checkpoints())
        tasks.start("leased resources", self._follow_leases(tasks))

    def _leased(self) -> set[str]:
        """Never another plugin's resources, since our empty list would replace that plugin's."""
        return {
            lease.name.resource
            for lease in self._allocator.node.tenancy.enforced()
            if lease.name and lease.ports and lease.scheduler is Scheduler.KUBELET
            if lease.granted or lease.name.resource in self._ever_served
        }

    async def _follow_leases(self, tasks: Background) -> None:
        async for _ in self._allocator.node.tenancy.holds.follow():
            for name in self._leased():
                self._server_of(name, tasks)
            for server in self._servers.values():
                server.check_leases()

    def _server_of(self, name: str, tasks: Background) -> PluginServer:
        if name not in self._servers:
            self._servers[name] = PluginServer(
                name,
                self._registrar,
                self._allocator,
                self._counters,
                lambda: name in self._leased(),
            )
            self._ever_served.add(name)
            tasks.start(f"server for {name}", self._serve(name))
        return self._servers[name]

    async def _prompt_checkpoints(self) -> None:
        """The kubelet writes its checkpoint whenever it gets a list, even one that it has had."""
        async for _ in self._allocator.node.tenancy.hearing.prompts.follow():
            if server := next((each for each in self._servers.values() if each.is_followed), None):
                server.repeat()

    async def _serve(self, name: str) -> None:
        await self._servers[name].run()
        del self._servers[name]

    def _entry_changed(self, name: str | None) -> None:
        self._folder_changed()
        if name in (None, KUBELET_SOCKET):
            before, self._kubelet = self._kubelet, fingerprint(self._folder / KUBELET_SOCKET)
            if self._kubelet and self._kubelet != before:
                for server in self._servers.values():
                    server.check_kubelet()
        for server in self._servers.values():
            if name in (None, server.socket_name):
                server.check_socket()

    async def _check_mount(self) -> None:
        while True:
            # The folder goes a moment after its last entry, and that sends no event while mounted.
            await self._folder_changed.wait(None if self._kubelet else 1.0)
            try:
                deleted = os.stat(self._folder).st_nlink == 0
            except OSError:
                continue
            if deleted and os.path.exists(self._folder):
                raise StaleMountError(
                    f"{self._folder} is a mount of a folder that was deleted; "
                    "exiting so that the container is started again with the new one"
                )
