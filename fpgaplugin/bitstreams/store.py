"""The folder of bitstreams, indexed by what is inside them.

Each look lists the folder again and parses only what has changed, so it is never out of date. What
a pod asks for is compared with names, and never becomes part of a path.
"""

import os
import threading
from collections import deque
from collections.abc import Collection, Iterator
from contextlib import suppress
from functools import cache
from pathlib import Path

from attrs import field, frozen

from fpgaplugin.bitstreams import listings
from fpgaplugin.bitstreams.build import Build
from fpgaplugin.bitstreams.errors import BitstreamError, NoSuchBuild, Unknown
from fpgaplugin.bitstreams.formats import SUFFIXES
from fpgaplugin.bitstreams.image import Image, after_others, version_of
from fpgaplugin.bitstreams.reference import Reference
from fpgaplugin.drivers.images import Platform
from fpgaplugin.drivers.operations import OperationError
from fpgaplugin.text import printable, quoted

ENTRY_LIMIT = 10_000


def _some(items: list[str], most: int = 3) -> str:
    more = f"; and {len(items) - most} more" if len(items) > most else ""
    return "; ".join(items[:most]) + more


def _listed(builds: list[Build]) -> str:
    return _some([f"{build.design} in {build.label}" for build in builds], 8)


@frozen
class Index:
    """The store at one moment."""

    #: By path in the store. Their headers are sound; :meth:`verify` checks the rest.
    builds: dict[str, Build] = field(factory=dict)
    #: Each names a file or folder that cannot be used, and says why.
    problems: list[str] = field(factory=list)
    sums: dict[str, str] | None = None
    #: Why nothing can be said of what it has, if that is so.
    failure: str | None = None

    def verify(self, path: str) -> Build:
        build = self.builds[path]
        if self.sums is not None and path not in self.sums:
            raise BitstreamError(f"{build.label}: it is not listed in {listings.SUMS}")
        actual = build.image.contents.file_sha256
        if self.sums is not None and actual != self.sums[path]:
            raise BitstreamError(f"{build.label}: it does not match its sum in {listings.SUMS}")
        return build

    def matching(self, key: str) -> dict[str, Build]:
        return {path: build for path, build in self.builds.items() if key in build.keys}

    def fitting(self, platform: Platform) -> dict[str, Build]:
        return {
            p: build for p, build in self.builds.items() if platform.takes(build.header.platform)
        }

    def find(self, wanted: Reference, platform: Platform) -> Build:
        """The one sound build that is meant, of those that fit."""
        if self.failure:
            raise BitstreamError(self.failure)
        named, sound, defects = self.matching(wanted.key), [], []
        for path in (path for path in named if platform.takes(named[path].header.platform)):
            try:
                sound.append(self.verify(path))
            except BitstreamError as error:
                defects.append(str(error))
        meant = {
            (build.sha256, build.header.clocks): build
            for build in sound
            if wanted.allows(build.sha256, build.image.contents.file_sha256)
        }
        if len(meant) == 1:
            return meant.popitem()[1]
        asked = quoted(str(wanted), 200)
        if meant:
            raise OperationError(
                f"{asked} is ambiguous, since these differ: {_listed([*meant.values()])}; "
                "ask for one with its hash, or remove the others"
            )
        if defects:
            raise BitstreamError(_some(defects))
        missing = f"the store has no bitstream {asked} for {platform}"
        if sound:
            missing += f", only {_listed(sound)}"
        elif named:
            missing += (
                f", only for {_some(sorted({str(b.header.platform) for b in named.values()}))}"
            )
        if self.problems:
            missing += f" (unusable: {_some(self.problems)})"
        is_known = any(build.header.platform.family == platform.family for build in named.values())
        raise (NoSuchBuild if is_known else Unknown)(missing)

    def shares_its_id(self, build: Build) -> bool:
        """Whether a port with this build's function ID may have another function after all."""
        ours = build.header
        return ours.generic_id or any(
            other.header.platform == ours.platform and other.header.keys != ours.keys
            for other in self.matching(ours.function_id).values()
        )


class Store:
    """Reads files, so call it off the event loop. Several threads may."""

    def __init__(self, folder: Path) -> None:
        self.folder = folder
        self._lock = threading.Lock()
        self._known: dict[str, Image] = {}

    def index(self) -> Index:
        """Raises BitstreamError if an earlier look still hangs."""
        with after_others(self._lock, "the store"):
            problems: list[str] = []
            images = {}
            for path in self._files(problems):
                try:
                    images[path] = self._image(path)
                except BitstreamError as error:
                    problems.append(str(error))
            self._known = images
            try:
                sums, names = listings.sums(self.folder), listings.names(self.folder, problems)
            except BitstreamError as error:  # without its names, a file could escape its rules
                return Index({}, [str(error), *problems], failure=str(error))
        meant = self._files_meant_by({*names, *(sums or ())}, images)
        given: dict[str, tuple[str, ...]] = {}
        for path, its in names.items():
            if path in meant:
                given[meant[path]] = (*given.get(meant[path], ()), *its)
            else:
                problems.append(
                    printable(f"{listings.NAMES}: {path} is no usable file of the store")
                )
        if sums:
            sums = {meant[path]: sums[path] for path in sums if path in meant} | sums
        builds = {path: Build(image, given.get(path, ())) for path, image in images.items()}
        return Index(builds, problems, sums)

    def _files_meant_by(self, paths: set[str], files: Collection[str]) -> dict[str, str]:
        """A folder is indexed under only one of its paths, and a listing may use another."""
        real_folder = cache(lambda folder: os.path.realpath(self.folder / folder))

        def real(path: str) -> tuple[str, str]:
            return real_folder(os.path.dirname(path)), os.path.basename(path)

        meant = {path: path for path in paths if path in files}
        if strays := [path for path in paths if path not in meant and "\0" not in path]:
            indexed = {real(file): file for file in files}
            meant |= {path: indexed[real(path)] for path in strays if real(path) in indexed}
        return meant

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
