"""The folder of bitstreams, indexed by what is inside them.

Each look lists the folder again and parses only what has changed, so it is never out of date. What
a pod asks for is compared with headers, and never becomes part of a path.
"""

import os
import threading
from collections import deque
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path

from attrs import field, frozen

from fpgaplugin.bitstreams import checksums
from fpgaplugin.bitstreams.errors import BitstreamError, ProgrammingError
from fpgaplugin.bitstreams.formats import SUFFIXES, as_key
from fpgaplugin.bitstreams.image import Image, version_of
from fpgaplugin.text import printable, quoted

__all__ = ["SUFFIXES", "Index", "Store"]

ENTRY_LIMIT = 10_000
_QUOTED = 3


def _some(items: list[str]) -> str:
    more = f"; and {len(items) - _QUOTED} more" if len(items) > _QUOTED else ""
    return "; ".join(items[:_QUOTED]) + more


@frozen
class Index:
    """The store at one moment."""

    #: By path in the store. Their headers are sound; :meth:`verify` checks the rest.
    images: dict[str, Image] = field(factory=dict)
    #: Each names a file or folder that cannot be used, and says why.
    problems: list[str] = field(factory=list)
    sums: dict[str, str] | None = None

    def verify(self, name: str) -> Image:
        image = self.images[name]
        if self.sums is not None and name not in self.sums:
            raise BitstreamError(f"{image.label}: it is not listed in {checksums.NAME}")
        actual = image.contents.file_sha256
        if self.sums is not None and actual != self.sums[name]:
            raise BitstreamError(f"{image.label}: it does not match its sum in {checksums.NAME}")
        return image

    def matching(self, function: str) -> dict[str, Image]:
        key = as_key(function)
        return {name: image for name, image in self.images.items() if key in image.header.keys}

    def find(self, function: str, interface_id: str | None) -> Image:
        """The one sound image of this name or ID for this interface."""
        named = self.matching(function)
        fitting = [n for n, image in named.items() if image.header.interface_id == interface_id]
        sound, defects = {}, []
        for name in fitting:
            try:
                image = self.verify(name)
                sound[image.contents.payload_sha256] = image
            except BitstreamError as error:
                defects.append(str(error))
        if len(sound) == 1:
            return sound.popitem()[1]
        if sound:
            raise ProgrammingError(
                f"{quoted(function)} is ambiguous, since these differ: "
                f"{_some([f'{image.label} ({image.header})' for image in sound.values()])}; "
                "ask for one by its own name, ID or hash, or remove the others"
            )
        if defects:
            raise BitstreamError(_some(defects))
        missing = f"the store has no bitstream {quoted(function)} for interface {interface_id}"
        if named:
            others = sorted({image.header.interface_id for image in named.values()})
            missing += f", only for {_some(others)}"
        if self.problems:
            missing += f" (unusable: {_some(self.problems)})"
        raise ProgrammingError(missing)

    def shares_its_id(self, image: Image) -> bool:
        """Whether a port with this image's function ID may have another function after all."""
        ours = image.header
        return ours.generic_id or any(
            other.header.interface_id == ours.interface_id and other.header.keys != ours.keys
            for other in self.matching(ours.function_id).values()
        )


class Store:
    """Reads files, so call it off the event loop. Several threads may."""

    def __init__(self, folder: Path) -> None:
        self.folder = folder
        self._lock = threading.Lock()
        self._known: dict[str, Image] = {}

    def index(self) -> Index:
        problems: list[str] = []
        images = {}
        with self._lock:
            for name in self._files(problems):
                try:
                    images[name] = self._image(name)
                except BitstreamError as error:
                    problems.append(str(error))
            self._known = images
        try:
            return Index(images, problems, checksums.read(self.folder))
        except BitstreamError as error:
            return Index({}, [str(error), *problems])

    def _image(self, name: str) -> Image:
        path, known = self.folder / name, self._known.get(name)
        with suppress(OSError):
            if known and known.version == version_of(path.stat()):
                return known
        return Image(path, name)

    def _files(self, problems: list[str]) -> Iterator[str]:
        folders, seen, entries = deque([""]), set(), 0
        while folders:
            folder = folders.popleft()
            try:
                status = (self.folder / folder).stat()
                if (status.st_dev, status.st_ino) in seen:  # links can make a loop
                    continue
                seen.add((status.st_dev, status.st_ino))
                names = sorted(os.listdir(self.folder / folder))
            except OSError as error:
                problems.append(printable(f"{folder or self.folder}: {error.strerror}"))
                continue
            # Hidden names are drafts, and the inner folders of a mounted volume.
            for name in (os.path.join(folder, n) for n in names if not n.startswith(".")):
                if (entries := entries + 1) > ENTRY_LIMIT:
                    problems.append(f"{self.folder}: only its first {ENTRY_LIMIT} entries are read")
                    return
                if os.path.isdir(self.folder / name):
                    folders.append(name)
                elif name.lower().endswith(SUFFIXES):
                    yield name
