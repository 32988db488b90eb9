"""Adding a file to the store, so that the daemon never sees half of it."""

import os
import shutil
from collections.abc import Iterable
from pathlib import Path

from fpgaplugin.bitstreams import listings
from fpgaplugin.bitstreams.build import Build
from fpgaplugin.bitstreams.errors import BitstreamError
from fpgaplugin.bitstreams.image import Contents
from fpgaplugin.bitstreams.store import Store
from fpgaplugin.files import replacing
from fpgaplugin.state.records import StateError
from fpgaplugin.state.turns import locked
from fpgaplugin.text import as_key, printable


def _usual_place(build: Build) -> str:
    """The same for every build of one function. An xclbin's UUID is new with each."""
    header, platform = build.header, build.header.platform
    folder = header.interface_id or str(platform.timestamp or platform.family.lower())
    if build.names:
        if not listings.NAME.fullmatch(build.name):
            raise BitstreamError(f"{build.label} cannot go by its file's name; pass --name")
        return f"{folder}/{as_key(build.name)}.{header.format}"
    return f"{folder}/{header.build_id or header.function_id}.{header.format}"


def _contents(build: Build) -> Contents | None:
    try:
        return build.image.contents
    except BitstreamError:
        return None


def _are_for_one_shell(new: Build, old: Build) -> bool:
    ours, theirs = new.header.platform, old.header.platform
    return ours == theirs or (bool(ours.interfaces) and ours.interfaces == theirs.interfaces)


def _are_of_one_function(new: Build, old: Build) -> bool:
    """A name says so, since a rebuild can have another ID, as each AOCX and xclbin has."""
    ours, theirs = new.header, old.header
    if new.names and (old.names or as_key(new.name) == as_key(old.name)):
        return as_key(new.name) in map(as_key, (old.name, *old.names))
    if ours.format != theirs.format:
        return False
    at_its_place = not old.names and old.image.path.match(_usual_place(new))
    return at_its_place or ours.keys == theirs.keys


def _share_a_name(new: Build, old: Build) -> bool:
    """Whether a pod could no longer ask for one of them by the name that it goes by."""
    takes_its_name = not new.header.keys.isdisjoint(map(as_key, old.names))
    theirs = _contents(old)
    differ = theirs is not None and theirs.payload_sha256 != new.sha256
    return differ and (as_key(new.name) in old.keys or takes_its_name)


def _ambiguous(build: Build, paths: Iterable[str]) -> BitstreamError:
    return BitstreamError(
        f"{build.label} was not installed, since a name would be ambiguous between it and "
        f"{printable(', '.join(sorted(paths)))}; remove what is no longer wanted, pass --name to "
        "say which function it is, or pass --keep and have pods pin a build"
    )


def _places(
    folder: Path, build: Build, others: dict[str, Build], *, replace: bool, keep: bool
) -> list[str]:
    """Where it goes, given the ``others`` for its shell. A function's file may have any path."""
    rivals = {p: _contents(old) for p, old in others.items() if _are_of_one_function(build, old)}
    same = [path for path, contents in rivals.items() if contents == build.image.contents]
    stale = [path for path in rivals if path not in same]
    usual = _usual_place(build)
    if usual not in others and os.path.lexists(folder / usual):  # a file that cannot be read
        stale.append(usual)
    if not keep:
        namesakes = [
            p for p, old in others.items() if p not in rivals and _share_a_name(build, old)
        ]
        builds = {contents.payload_sha256 for path in stale if (contents := rivals.get(path))}
        if namesakes or len(builds) > 1 or (same and builds and not replace):
            raise _ambiguous(build, namesakes or stale)
        if stale and not replace:
            raise BitstreamError(
                f"{folder / stale[0]} exists and is different; pass --replace to overwrite it, "
                "or --keep to have both"
            )
        if stale:
            return stale
    if same or not os.path.lexists(folder / usual):
        return same[:1] or [usual]
    parent, file = os.path.split(usual)  # its file's name may be its name
    return [f"{parent}/{build.image.contents.file_sha256[:12]}/{file}"]


def _names_for(build: Build, others: Iterable[Build]) -> list[str]:
    """With those of the function's other builds, or it would escape the rules that name them."""
    given = [set(old.given) for old in others if _are_of_one_function(build, old)]
    own = () if build.header.named_by_file else build.given
    return [*own, *sorted(set.intersection(*given) if given else ())]


def _put(folder: Path, build: Build, place: str, names: Iterable[str]) -> None:
    with replacing(folder / place, durable=True) as copy:
        with build.image.opened() as original:
            shutil.copyfileobj(original, copy)
            copy.flush()
            # With the original's time, so that it is not taken for a copy in progress.
            status = os.fstat(original.fileno())
            os.utime(copy.fileno(), ns=(status.st_atime_ns, status.st_mtime_ns))
        for name in names:  # before the file appears, so that it is never outside their rules
            listings.add_name(folder, name, place)
    listings.add_sum(folder, place, build.image.contents.file_sha256)


def install(store: Store, build: Build, *, replace: bool = False, keep: bool = False) -> Path:
    """Copy a sound image into the store, and return its path there."""
    folder = store.folder
    _ = build.image.contents  # a damaged file stops this before anything changes
    try:
        # Installers on other machines share the store, and so its lock.
        with locked(folder / ".lock", mode=0o666):
            index = store.index()
            if index.failure:
                raise BitstreamError(index.failure)
            others = {p: old for p, old in index.builds.items() if _are_for_one_shell(build, old)}
            places = _places(folder, build, others, replace=replace, keep=keep)
            for place in places:
                _put(folder, build, place, _names_for(build, others.values()))
    except StateError as error:
        raise BitstreamError(str(error)) from None
    except OSError as error:
        raise BitstreamError(f"cannot write to {folder}: {error.strerror}") from None
    return folder / places[0]
