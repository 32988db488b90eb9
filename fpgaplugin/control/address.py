"""Where the control sockets are."""

import os
import socket
import stat
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from fpgaplugin.config import Config
from fpgaplugin.state.records import digest


def runtime_folder() -> Path:
    """Not XDG_RUNTIME_DIR, which a service and a login of one user do not share."""
    return Path(f"/tmp/fpgaplugin-{os.geteuid()}" if os.geteuid() else "/run/fpgaplugin")


def in_state_folder(config: Config) -> Path | None:
    """The host shares this one with the daemon's pod."""
    return config.state_dir / "control.sock" if config.state_dir else None


def by_sysfs(config: Config) -> Path:
    """For a command that knows nothing of the daemon but which cards it means."""
    return runtime_folder() / f"{digest(os.path.realpath(config.sysfs_root))}.sock"


def require_private(folder: Path) -> None:
    """Anyone can make a folder in /tmp, and answer from it in the daemon's place."""
    status = folder.lstat()
    if not stat.S_ISDIR(status.st_mode) or status.st_uid != os.geteuid():
        raise PermissionError(f"{folder} is not this user's own folder")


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
    if path.parent == runtime_folder():
        require_private(path.parent)
    connection = socket.socket(socket.AF_UNIX)
    try:
        connection.settimeout(timeout)
        with shortened(path) as address:
            connection.connect(address)
    except OSError:
        connection.close()
        raise
    return connection
