"""A copy of the config file in the state folder, for a daemon that restarts on a bad one."""

import hashlib
import logging
import os
from contextlib import suppress
from pathlib import Path

from fpgaplugin.config.sources import Sources
from fpgaplugin.config.values import ConfigError
from fpgaplugin.files import replacing

log = logging.getLogger(__name__)


def _copy_of(file: Path, state_dir: Path) -> Path:
    """Named after the file's path, so that a mistyped ``--config`` has no copy to fall back on."""
    return state_dir / "config" / f"{hashlib.sha256(os.fsencode(file)).hexdigest()[:32]}.yaml"


def remember(file: Path, content: bytes, state_dir: Path) -> None:
    copy = _copy_of(file, state_dir)
    with suppress(OSError):
        if copy.read_bytes() == content:
            return
    try:
        with replacing(copy, durable=True) as draft:
            os.fchmod(draft.fileno(), 0o600)  # a URL in it may have a password
            draft.write(content)
    except OSError as error:
        log.warning("cannot keep a copy of the config in %s: %s", copy.parent, error.strerror)
        with suppress(OSError):  # an older one may offer a card that has since been withdrawn
            copy.unlink()


def recall(sources: Sources, bad: bytes | None) -> bytes | None:
    """The copy, if there is one that is good. Raises ConfigError for a wrong flag or variable."""
    places = sources.salvage(bad, ["state-dir"]) | sources.given(None)
    if sources.file and (state_dir := places.get("state-dir")):
        with suppress(ConfigError):
            content = Sources({"config": str(_copy_of(sources.file, state_dir))}).read_file()
            sources.combine(content)
            return content
    return None
