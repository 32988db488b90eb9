"""Reaches the node for a command: through the daemon, or by running the same service here."""

import os
import socket
import threading
import time
from collections.abc import Collection, Iterator, Mapping
from contextlib import closing, contextmanager, suppress
from functools import partial
from pathlib import Path
from typing import Any

import click

from fpgaplugin.cli import options
from fpgaplugin.config import Config, ConfigError, Sources
from fpgaplugin.config.settings import fingerprint_of
from fpgaplugin.config.sources import as_config
from fpgaplugin.control import address
from fpgaplugin.control.client import Client, CommandError, HungUp
from fpgaplugin.text import printable

#: A command that is given other values for these than the daemon has asks "what if".
VIEW = (*options.NODE, "aliases", "cables", "custom-cards", "links", "sensors", "node-name")
_PLACES = ("sysfs-root", "dev-root", "state-dir", "plugin-dir", "bitstream-dir", "run-socket")
_GREETING_PATIENCE = 5.0
_EXIT_PATIENCE = 5.0
_RETRY_INTERVAL = 0.2


def say(text: str) -> None:
    click.echo(printable(f"fpgaplugin: {text}"), err=True)


class Visit:
    """One command's way to the node. Raises ConfigError for a mistake in a flag or a variable."""

    def __init__(
        self, sources: Sources, must_agree: Collection[str] = (), *, witness: bool = False
    ) -> None:
        """The daemon is asked only if it has the same values as the command for ``must_agree``.

        With ``witness``, a daemon that does not ask the kubelet is passed over.
        """
        self._sources, self._must_agree = sources, {*must_agree, "sysfs-root"}
        self._content: bytes | None = None
        self._mistake: ConfigError | None = None
        self._why_not = "no daemon answers"
        self._given: Mapping[str, Any] = sources.given(None)
        try:
            self._content = sources.read_file()
            self._given = sources.given(self._content)
        except ConfigError as error:  # the daemon keeps its last good config, and can be asked
            self._mistake = error
            self._given = sources.salvage(self._content, _PLACES) | dict(self._given)
        self.config: Config = as_config(self._given)
        self._witness = witness and self.config.pod_resources is not None
        #: Whether the latest connection was to the daemon.
        self.is_remote = False

    def run_socket(self) -> Path:
        """A typo in the file that the daemon has outlived must not stop every job on the host."""
        if self._mistake:
            say(f"the config file has a mistake: {self._mistake}")
        return self.config.run_socket

    @contextmanager
    def node(self, *, keeping: bool = False) -> Iterator[Client]:
        """With ``keeping``, a service that runs here takes the state folder's lock."""
        with options.failing_on(CommandError):
            if client := self.daemon():
                with closing(client):
                    if self._mistake:
                        note = f"the daemon keeps its last good config: {self._mistake}"
                        client.preface = partial(say, note)
                    yield client
                return
            with self.here(keeping=keeping) as client:
                note = f"{self._why_not}, so this command is looking at the cards by itself"
                client.preface = partial(say, note)
                yield client

    def daemon(self) -> Client | None:
        own, file = address.in_state_folder(self.config), self._sources.file
        unusable = os.path.abspath(file) if file and self._mistake else None
        for path in filter(None, (own, address.by_sysfs(self.config), self.config.run_socket)):
            # To have reached it through the state folder shows that, whatever a pod calls it.
            keys = self._must_agree & self._given.keys() - {"state-dir" if path == own else None}
            settings = {key: fingerprint_of(self.config, key) for key in keys}
            try:
                client = Client(address.connect(path, _GREETING_PATIENCE))
            except PermissionError:
                self._why_not = f"this user may not ask the daemon at {path}"
                continue
            except OSError:
                continue
            try:
                differing = client.ask(
                    list,
                    "hello",
                    _GREETING_PATIENCE,
                    settings=settings,
                    witness=self._witness,
                    config=unusable,
                )
            except HungUp as error:
                self._why_not, differing = str(error), None
            if differing == []:
                self.is_remote = True
                return client
            client.close()
            if differing:
                self._why_not = f"the daemon differs in {' and '.join(sorted(differing))}"
        return None

    def wait_for_daemon(self, within: float) -> Client | None:
        deadline = time.monotonic() + within
        while not (client := self.daemon()) and time.monotonic() < deadline:
            time.sleep(_RETRY_INTERVAL)
        return client

    def finds_daemon(self, within: float = 0.0) -> bool:
        if client := self.wait_for_daemon(within):
            client.close()
        return client is not None

    @contextmanager
    def here(self, *, keeping: bool = False, replay: Config | None = None) -> Iterator[Client]:
        """Run the node on a thread of this process. ``replay`` has the settings for a snapshot."""
        from fpgaplugin.cli.stand_alone import serve_one_client
        from fpgaplugin.config.live import LiveConfig

        if self._mistake:
            raise self._mistake
        live = LiveConfig(self._sources, self._content)
        if replay:
            live.set(replay)
        ours, theirs = socket.socketpair()
        failures: list[Exception] = []

        def run() -> None:
            with theirs:
                try:
                    serve_one_client(live, theirs, keeping=keeping, replay=replay is not None)
                except Exception as error:
                    failures.append(error)

        thread = threading.Thread(target=run, name="node", daemon=True)
        thread.start()
        self.is_remote = False
        try:
            with closing(Client(ours)) as client:
                client.ask(list, "hello", settings={})
                yield client
        except HungUp:
            thread.join(_EXIT_PATIENCE)
            if failures:
                raise failures[0] from None
            raise
        finally:
            with suppress(KeyboardInterrupt):
                thread.join(_EXIT_PATIENCE)
