"""What the sockets in the kubelet's plugin folder are called."""

import hashlib
import os
import re
from pathlib import Path

from fpgaplugin.wire import rpc

KUBELET_SOCKET = "kubelet.sock"
_ID_NAMED = re.compile(r"intel\.com/fpga-([0-9a-f]{32})")


def _hashed_name(resource: str) -> str:
    return f"fpga-{hashlib.sha256(resource.encode()).hexdigest()[:12]}.sock"


def spare_socket_name() -> str:
    """A name that no kubelet has seen. It is as long as a hashed one, so it fits."""
    return f"fpga-{os.urandom(6).hex()}.sock"


def _fits(path: Path) -> bool:
    return len(os.fsencode(os.path.abspath(path))) <= rpc.SOCKET_PATH_LIMIT


def has_room(folder: Path) -> bool:
    """Whether a socket for any resource fits in this folder."""
    return _fits(folder / _hashed_name(""))


def socket_name(folder: Path, resource: str) -> str:
    named = _ID_NAMED.fullmatch(resource)
    # No domain has an underscore, so two resources cannot meet in one name.
    name = f"intel-fpga-{named[1]}.sock" if named else f"{resource.replace('/', '_')}.sock"
    return name if _fits(folder / name) else _hashed_name(resource)
