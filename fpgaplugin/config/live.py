"""Follows the config file, so that a change applies without a restart."""

import asyncio
import logging
import os
from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import Self

from attrs import evolve

from fpgaplugin.config import last_good
from fpgaplugin.config.settings import SETTINGS, Config
from fpgaplugin.config.sources import Sources
from fpgaplugin.config.values import ConfigError
from fpgaplugin.folderwatch import FolderWatch
from fpgaplugin.tasks import Latest, Nudge, background, in_thread

log = logging.getLogger(__name__)

# A file that is being rewritten in place is empty for a moment, and an empty file is valid.
_SETTLE = 0.05
# For a link into another folder, whose changes the watch does not see.
_RECHECK_INTERVAL = 5.0

#: Raises ConfigError for settings that are each valid, and cannot work together.
Check = Callable[[Config], None]


class LiveConfig(Latest[Config]):
    """Raises ConfigError at the start. Later, a bad file leaves the last good config in force."""

    def __init__(
        self, sources: Sources, content: bytes | None = None, require: Check = lambda config: None
    ) -> None:
        """``content`` is the file's, if it has been read already."""
        self._sources, self._require = sources, require
        self._content: bytes | str | None = sources.read_file() if content is None else content
        self._overrides: dict[str, object] = {}
        self._wake = Nudge()
        self._finished = False
        #: What is wrong with the file, while it is bad.
        self.problem: str | None = None
        #: As the sources last said it, before any override, and with what needs a restart.
        self.configured = self._parse(self._content)
        self._good = Latest(self._content)
        self._remembering = False
        super().__init__(self.configured)

    @classmethod
    def remembering(cls, sources: Sources, require: Check) -> Self:
        """For the daemon, which keeps its last good config across a restart as well."""
        content = None
        try:
            content = sources.read_file()
            live = cls(sources, content, require)
        except ConfigError as error:
            if (good := last_good.recall(sources, content)) is None:
                raise
            live = cls(sources, good, require)
            live.problem = str(error)
            live._content = live.problem if content is None else content
        live._remembering = True
        return live

    @property
    def file(self) -> Path | None:
        return self._sources.file

    def override(self, **settings: object) -> None:
        """Outrank every source from now on."""
        self._overrides |= settings
        self.set(evolve(self.value, **settings))  # type: ignore[arg-type]

    def reload(self) -> None:
        self._finished = True
        self._wake()

    def _folder_changed(self, name: str | None) -> None:
        file = self._sources.file
        self._finished |= file is not None and name == file.name
        self._wake()

    async def run(self) -> None:
        file = self._sources.file
        if file is None:
            return
        is_file = await in_thread(partial(os.path.isfile, file))
        if not (is_file or self.problem):  # a pipe reads once, but a missing file may come
            return
        async with background() as tasks:
            if self._remembering and self.value.state_dir:
                tasks.start("last good config", self._remember(file, self.value.state_dir))
            # The folder, not the file: a ConfigMap changes by swapping a link beside it.
            watch = FolderWatch(
                file.parent, self._folder_changed, closes=file.name.__eq__, may_hang=True
            )
            tasks.start("config watch", watch.run())
            while True:
                await self._wake.wait(_RECHECK_INTERVAL)
                finished, self._finished = self._finished or not watch.active, False
                # Off the loop, as the file may be on a mount that hangs.
                content = await in_thread(self._read)
                if content == b"" and not finished:
                    finished = await in_thread(partial(os.path.islink, file))
                # `generate > file` can leave it empty for long, and open all that time.
                if content != self._content and (content != b"" or finished):
                    await asyncio.sleep(_SETTLE)
                    if await in_thread(self._read) == content:
                        await self._take(content)
                    else:
                        self._wake()

    async def _remember(self, file: Path, state_dir: Path) -> None:
        async for content in self._good.follow():
            await in_thread(partial(last_good.remember, file, content or b"", state_dir))

    def _parse(self, content: bytes | None) -> Config:
        config = self._sources.combine(content)
        self._require(config)
        return config

    def _read(self) -> bytes | str | None:
        """The file's content, or why it cannot be read."""
        try:
            return self._sources.read_file()
        except ConfigError as error:
            return str(error)

    async def _take(self, content: bytes | str | None) -> None:
        self._content = content
        try:
            if isinstance(content, str):
                raise ConfigError(content)
            wanted = await in_thread(partial(self._parse, content))
        except Exception as error:  # whatever is in a file, it must not stop a running daemon
            self.problem = str(error)
            unforeseen = not isinstance(error, ConfigError)
            log.error("keeping the last good config: %s", error, exc_info=unforeseen)
            return
        self.problem, self.configured = None, wanted
        self._good.set(content)
        changes = {}
        for key, setting in SETTINGS.items():
            name = key.replace("-", "_")
            if name not in self._overrides and getattr(wanted, name) != getattr(self.value, name):
                if setting.live:
                    changes[name] = getattr(wanted, name)
                else:
                    log.warning("%s has changed in the config file, and needs a restart", key)
        applied = ", ".join(changes).replace("_", "-") or "nothing"
        log.info("reloaded the config; applied: %s", applied)
        if changes:
            self.set(evolve(self.value, **changes))
