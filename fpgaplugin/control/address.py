"""Where the control sockets are."""

import os
import socket
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from fpgaplugin.config import Config
from fpgaplugin.state import places


def in_state_folder(config: Config) -> Path | None:
    """The host shares this one with the daemon's pod."""
    return config.state_dir / "control.sock" if config.state_dir else None


def by_sysfs(config: Config) -> Path:
    """For a command that knows nothing of the daemon but which cards it means."""
    return places.of_cards(config.sysfs_root).with_suffix(".sock")


@contextmanager
def shortened(path: Path) -> Iterator[str]:
    """The same place, by a path that fits in a socket's address however deep its folder is."""
    folder = os.open(path.parent, os.O_PATH | os.O_DIRECTORY)
    try:
        yield f"/proc/self/fd/{folder}/{path.name}"
    finally:
        os.close(folder)


def connect(path: Path, timeout: float) -> socket.socket:
    """Raises OSError."""
    if path.parent == places.runtime_folder():
        places.require_private(path.parent)
    connection = socket.socket(socket.AF_UNIX)
    try:
        connection.settimeout(timeout)
        with shortened(path) as address:
            connection.connect(address)
    except OSError:
        connection.close()
        raise
    return connection
