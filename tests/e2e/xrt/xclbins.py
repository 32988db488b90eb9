"""Xclbins that XRT's real drivers take, from the real xclbinutil."""

import functools
import hashlib
import os
import subprocess
import tempfile
from dataclasses import dataclass
from pathlib import Path
from uuid import uuid4

PAYLOAD_SIZE = 1024  # as make-xclbin makes it
USER_METADATA, PARTITION_METADATA = 15, 20
# The last field of a .bit file's header is the length of what follows.
_BEFORE_THE_LOGIC = b"\0e" + PAYLOAD_SIZE.to_bytes(4)


@functools.cache
def packed(banks=1):
    """Once, since xclbinutil takes seconds on this machine."""
    with tempfile.TemporaryDirectory() as folder:
        subprocess.run(["make-xclbin", f"--banks={banks}", f"{folder}/a.xclbin"], check=True)
        return Path(folder, "a.xclbin").read_bytes()


@dataclass
class Xclbin:
    path: Path
    uuid: str
    #: What the emulated card has as `payload_sha256` once it has been given this one's logic.
    digest: str


def build(path, *, uuid=None, banks=1, timestamp=0, edit=(b"", b"")):
    """Write one with new logic. ``edit`` replaces some bytes by as many others.

    With a ``timestamp`` it is for a shell that has a feature ROM, and names no interface.
    """
    content, logic = bytearray(packed(banks).replace(*edit)), os.urandom(PAYLOAD_SIZE)
    start = content.index(_BEFORE_THE_LOGIC) + len(_BEFORE_THE_LOGIC)
    content[start : start + PAYLOAD_SIZE] = logic
    if timestamp:
        content[320:328] = timestamp.to_bytes(8, "little")
        kinds = range(456, 456 + 40 * content[448], 40)
        content[next(at for at in kinds if content[at] == PARTITION_METADATA)] = USER_METADATA
    content[416:432] = bytes.fromhex(uuid := uuid or uuid4().hex)
    path.parent.mkdir(exist_ok=True)
    path.write_bytes(content)
    path.chmod(0o644)
    os.utime(path, (0, 0))  # as if its copying had ended long ago
    return Xclbin(path, uuid, hashlib.sha256(logic).hexdigest())
