"""Where fpgaplugin's processes meet on a machine that has no state folder."""

import os
import stat
from pathlib import Path

from fpgaplugin.state.records import digest


def runtime_folder() -> Path:
    """Not XDG_RUNTIME_DIR, which a service and a login of one user do not share."""
    return Path(f"/tmp/fpgaplugin-{os.geteuid()}" if os.geteuid() else "/run/fpgaplugin")


def of_cards(sysfs_root: Path) -> Path:
    """A path there that is the same for all who mean the same cards."""
    return runtime_folder() / digest(os.path.realpath(sysfs_root))


def require_private(folder: Path) -> None:
    """Anyone can make a folder in /tmp, and answer from it in the daemon's place."""
    status = folder.lstat()
    if not stat.S_ISDIR(status.st_mode) or status.st_uid != os.geteuid():
        raise PermissionError(f"{folder} is not this user's own folder")


def make_runtime_folder() -> None:
    """Raises OSError."""
    runtime_folder().mkdir(mode=0o700, exist_ok=True)
    require_private(runtime_folder())
