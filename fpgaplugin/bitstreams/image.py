"""One version of one bitstream file."""

import hashlib
import os
import stat
import threading
import time
from collections.abc import Iterator
from contextlib import contextmanager
from io import BufferedReader
from pathlib import Path

from attrs import frozen

from fpgaplugin.bitstreams import formats
from fpgaplugin.bitstreams.errors import BitstreamError
from fpgaplugin.text import printable

# Some formats have neither a length nor a checksum, so half a file looks whole. All that gives away
# a copy in progress is that it keeps changing.
_QUIET_FOR = 1.0
#: For another thread's read of the store. Those behind one that hangs give up, and never pile up.
PATIENCE = 20.0


@frozen(kw_only=True)
class Contents:
    file_sha256: str
    #: Names the image, whatever file or format it comes in.
    payload_sha256: str
    payload_size: int


def version_of(status: os.stat_result) -> tuple[int, ...]:
    return status.st_dev, status.st_ino, status.st_size, status.st_mtime_ns, status.st_ctime_ns


def open_regular(path: Path) -> BufferedReader:
    """Never blocks on a pipe, and never opens a device, which could reset a port."""
    if not stat.S_ISREG(path.stat().st_mode):
        raise ValueError("it is not a regular file")
    return open(path, "rb")


@contextmanager
def after_others(lock: threading.Lock, what: str) -> Iterator[None]:
    if not lock.acquire(timeout=PATIENCE):
        raise BitstreamError(f"{what} has not answered for {PATIENCE:g} s; check its mount")
    try:
        yield
    finally:
        lock.release()


class Image:
    """Reads only the header until more is needed. Everything raises BitstreamError."""

    def __init__(self, path: Path, label: str | None = None) -> None:
        self.path = path
        #: What messages call it.
        self.label = printable(label or str(path))
        with self._explaining():
            status = path.stat()
        self.version, self._modified = version_of(status), status.st_mtime
        self._defect: str | None = None
        self._contents: Contents | None = None
        self._reading = threading.Lock()
        with self.opened() as file:
            self.header, _ = formats.parse(file)

    @property
    def contents(self) -> Contents:
        """Reads it to its end, once."""
        with after_others(self._reading, self.label):
            self._contents = self._contents or self._read()
            return self._contents

    def _read(self) -> Contents:
        if self._defect:
            raise BitstreamError(self._defect)
        if 0 <= (age := time.time() - self._modified) < _QUIET_FOR:
            time.sleep(_QUIET_FOR - age)
        with self.opened() as file:
            whole = hashlib.file_digest(file, "sha256")
            payload, size = hashlib.sha256(), 0
            try:
                for chunk in formats.parse(file)[1]:
                    payload.update(chunk)
                    size += len(chunk)
            except ValueError as error:  # remembered, so that retries do not unpack a bomb again
                self._defect = f"{self.label}: {error}"
                raise
        return Contents(
            file_sha256=whole.hexdigest(), payload_sha256=payload.hexdigest(), payload_size=size
        )

    def read_into(self, buffer: memoryview) -> None:
        """Fill a buffer of the payload's size with the very bytes that :attr:`contents` hashed."""
        position = 0
        with self.opened() as file:
            for chunk in formats.parse(file)[1]:
                if position + len(chunk) <= len(buffer):
                    buffer[position : position + len(chunk)] = chunk
                position += len(chunk)
            if hashlib.sha256(buffer).hexdigest() != self.contents.payload_sha256:
                raise ValueError("it changed while it was read; try again")

    @contextmanager
    def opened(self) -> Iterator[BufferedReader]:
        with self._explaining(), open_regular(self.path) as file:
            yield file
            if version_of(os.fstat(file.fileno())) != self.version:
                raise ValueError("it changed while it was read; try again")

    @contextmanager
    def _explaining(self) -> Iterator[None]:
        try:
            yield
        except OSError as error:
            raise BitstreamError(f"{self.label}: {error.strerror or error}") from None
        except ValueError as error:
            raise BitstreamError(f"{self.label}: {error}") from None
