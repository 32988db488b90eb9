"""Attributes that are read every second, for which finding the file costs more than reading it."""

import errno
import os
import stat
import threading

from fpgaplugin.drivers.linux import sysfs

#: A process is often allowed only 1,024 descriptors. Past this many, attributes are read by path.
OPEN_LIMIT = 256

_vacancies = threading.Semaphore(OPEN_LIMIT)


class Polled:
    """Stays open from its first read for as long as it lives. Use it from one thread at a time.

    Sysfs asks the driver afresh at each read from the start, and an open attribute keeps no device
    from being removed: its reads fail with ENODEV from then on.
    """

    def __init__(self, path: str) -> None:
        self.path = path
        self._descriptor: int | None = None
        self._changed_at = 0

    def __del__(self) -> None:
        self._close()

    def read(self) -> bytes | int:
        """As :func:`sysfs.read_bytes`."""
        if self._descriptor is not None:
            try:
                # In a simulated or a copied tree, another file can have taken its name.
                status = os.fstat(self._descriptor)
                if status.st_nlink and status.st_ctime_ns == self._changed_at:
                    return os.pread(self._descriptor, sysfs.PAGE, 0)
            except OSError as error:
                if error.errno != errno.ENODEV:
                    return error.errno or errno.EIO
            self._close()
        return self._open_and_read()

    def _open_and_read(self) -> bytes | int:
        try:
            descriptor = os.open(self.path, os.O_RDONLY)
            try:
                status = os.fstat(descriptor)
                if stat.S_ISREG(status.st_mode) and _vacancies.acquire(blocking=False):
                    self._descriptor, self._changed_at = descriptor, status.st_ctime_ns
                return os.read(descriptor, sysfs.PAGE)
            finally:
                if self._descriptor is None:
                    os.close(descriptor)
        except OSError as error:
            return error.errno or errno.EIO

    def _close(self) -> None:
        if self._descriptor is not None:
            descriptor, self._descriptor = self._descriptor, None
            os.close(descriptor)
            _vacancies.release()
