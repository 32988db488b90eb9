"""Runs a plugin server for each resource that the cache offers."""

import os
from pathlib import Path

from prometheus_client import CollectorRegistry

from fpgaplugin.cache import Offer, Resource, compare
from fpgaplugin.folderwatch import FolderWatch
from fpgaplugin.frontends.kubelet.allocator import Allocator
from fpgaplugin.frontends.kubelet.counters import Counters
from fpgaplugin.frontends.kubelet.server import PluginServer
from fpgaplugin.frontends.kubelet.service import Listing, encode
from fpgaplugin.kube.plugin_sockets import KUBELET_SOCKET
from fpgaplugin.tasks import Background, Nudge, background
from fpgaplugin.wire.sockets import fingerprint


class StaleMountError(Exception):
    """Only a new container can see the folder that replaced the one it mounted."""


class Manager:
    def __init__(self, folder: Path, allocator: Allocator, registry: CollectorRegistry) -> None:
        self._folder = folder
        self._allocator = allocator
        self._counters = Counters(registry)
        self._servers: dict[str, PluginServer] = {}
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
            tasks.start("plugin folder watch", FolderWatch(self._folder, self._entry_changed).run())
            tasks.start("mount check", self._check_mount())
            tasks.start("checkpoint prompts", self._prompt_checkpoints())
            offer = Offer()
            async for snapshot in self._allocator.node.snapshots():
                diff, offer = compare(offer, snapshot.offer), snapshot.offer
                for kind, resource in diff.changes():
                    current = None if kind == "removed" else resource
                    self._update(tasks, resource.name, current, snapshot.caused_at)
                self._following = True

    def _update(self, tasks: Background, name: str, now: Resource | None, caused_at: float) -> None:
        listing = Listing(encode(now), caused_at)
        if name in self._servers:
            self._servers[name].update(listing)
        else:
            server = PluginServer(name, listing, self._folder, self._allocator, self._counters)
            self._servers[name] = server
            tasks.start(f"server for {name}", self._serve(name))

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
