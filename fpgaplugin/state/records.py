"""A folder of small JSON files, one per record.

Each is written whole and renamed into place, so neither SIGKILL nor two writers at once can leave
half of one, no lock is needed, and damage to a file costs that record alone.
"""

import hashlib
import json
import os
from collections.abc import Mapping
from pathlib import Path
from urllib.parse import quote, unquote

from attrs import field, frozen

from fpgaplugin.files import write_atomically

VERSION = 1
SIZE_LIMIT = 64 * 1024

Record = Mapping[str, str | list[str] | None]


class StateError(Exception):
    """The state folder could not be read or changed. The message names the file and the cause."""


class _TooNew(StateError):
    pass


@frozen
class Loaded:
    records: dict[str, Record] = field(factory=dict)
    #: Why each of the other files could not be read, by key.
    unreadable: dict[str, str] = field(factory=dict)


def _is_text(value: object) -> bool:
    items = value if isinstance(value, list) else [] if value is None else [value]
    return all(isinstance(item, str) for item in items)


def _read(path: Path) -> Record:
    try:
        if path.exists() and not path.is_file():
            raise ValueError("it is not a regular file")
        with open(path, "rb") as file:
            content = file.read(SIZE_LIMIT + 1)
        if len(content) > SIZE_LIMIT:
            raise ValueError(f"it is larger than {SIZE_LIMIT} bytes")
        record = json.loads(content)
        version = record.pop("version", None) if isinstance(record, dict) else None
        if not isinstance(version, int) or version < 1:
            raise ValueError("it has no version")
        if version > VERSION:
            raise _TooNew(f"{path} is from a newer fpgaplugin (format {version}); left untouched")
        if not all(map(_is_text, record.values())):
            raise ValueError("it has a value that is not text")
    except FileNotFoundError:
        raise
    except OSError as error:
        raise StateError(f"cannot read {path}: {error.strerror}") from error
    except (ValueError, RecursionError) as error:
        raise StateError(f"{path} is damaged: {error}") from error
    return dict(record)


def _is_damaged(path: Path) -> bool:
    """Raises for a newer version's file, which nothing may touch."""
    try:
        _read(path)
    except FileNotFoundError:
        return False
    except _TooNew:
        raise
    except StateError:
        return True
    return False


def _aside(path: Path) -> Path:
    return path.with_suffix(f".damaged-{os.urandom(4).hex()}")


def _keep_if_damaged(path: Path) -> None:
    if _is_damaged(path) and path.is_file():
        os.link(path, _aside(path))  # not moved, so that a cordon never lapses in between


class Records:
    def __init__(self, state_dir: Path, kind: str) -> None:
        self.folder = state_dir / kind

    def load(self) -> Loaded:
        """Raises StateError only if the folder itself exists and cannot be listed."""
        loaded = Loaded()
        try:
            names = sorted(os.listdir(self.folder))
        except FileNotFoundError:
            return loaded
        except OSError as error:
            raise StateError(f"cannot list {self.folder}: {error.strerror}") from error
        for name in names:
            if name.endswith(".json"):
                key = unquote(name.removesuffix(".json"))
                try:
                    loaded.records[key] = _read(self.folder / name)
                except FileNotFoundError:
                    continue
                except StateError as error:
                    loaded.unreadable[key] = str(error)
        return loaded

    def get(self, key: str) -> Record | None:
        """None if there is none that can be read."""
        try:
            return _read(self.path(key))
        except (FileNotFoundError, StateError):
            return None

    def put(self, key: str, record: Record) -> None:
        path = self.path(key)
        content = json.dumps({"version": VERSION, **record}, indent=2) + "\n"
        try:
            _keep_if_damaged(path)
            write_atomically(path, content.encode(), durable=True)
        except OSError as error:
            raise StateError(f"cannot write {path}: {error.strerror}") from error

    def delete(self, key: str) -> None:
        path = self.path(key)
        try:
            _keep_if_damaged(path)
            path.unlink(missing_ok=True)
        except OSError as error:
            raise StateError(f"cannot delete {path}: {error.strerror}") from error

    def set_aside(self, key: str) -> Path:
        """Move a damaged record out of the way, unless it is a newer version's."""
        path = self.path(key)
        try:
            _is_damaged(path)
            return path.rename(_aside(path))
        except OSError as error:
            raise StateError(f"cannot set {path} aside: {error.strerror}") from error

    def path(self, key: str) -> Path:
        return self.folder / f"{quote(key, safe=':')}.json"


def digest(*parts: str) -> str:
    """A key for a record whose natural one could be too long for a file name."""
    return hashlib.sha256("\0".join(parts).encode()).hexdigest()[:32]


def text(record: Record, name: str) -> str | None:
    value = record.get(name)
    return value if isinstance(value, str) else None


def texts(record: Record, name: str) -> list[str]:
    value = record.get(name)
    return value if isinstance(value, list) else []
