"""Adding a file to the store, so that the daemon never sees half of it."""

import os
import shutil
from pathlib import Path

from fpgaplugin.bitstreams import checksums
from fpgaplugin.bitstreams.errors import BitstreamError
from fpgaplugin.bitstreams.image import Image
from fpgaplugin.bitstreams.store import Store
from fpgaplugin.files import replacing


def install(store: Store, image: Image, *, replace: bool = False) -> Path:
    """Copy a sound image to a path made of its IDs, and return that path."""
    header, sha256 = image.header, image.contents.file_sha256
    name = f"{header.interface_id}/{header.build_id or header.function_id}.{header.format}"
    path = store.folder / name
    checksums.read(store.folder)  # one that cannot be read stops this before anything changes
    if os.path.lexists(path) and not replace and not _has_sum(path, sha256):
        raise BitstreamError(f"{path} exists and is different; pass --replace to overwrite it")
    try:
        with replacing(path, durable=True) as copy, image.opened() as original:
            shutil.copyfileobj(original, copy)
            copy.flush()
            # With the original's time, so that it is not taken for a copy in progress.
            status = os.fstat(original.fileno())
            os.utime(copy.fileno(), ns=(status.st_atime_ns, status.st_mtime_ns))
        checksums.add(store.folder, name, sha256)
    except OSError as error:
        raise BitstreamError(f"cannot write to {store.folder}: {error.strerror}") from None
    return path


def _has_sum(path: Path, sha256: str) -> bool:
    try:
        return Image(path).contents.file_sha256 == sha256
    except BitstreamError:
        return False
