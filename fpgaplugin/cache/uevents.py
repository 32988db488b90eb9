"""The kernel's announcements of devices that come and go."""

import asyncio
import logging
import os
import select
import socket
from collections.abc import Callable
from typing import Any

from fpgaplugin.tasks import Nudge

log = logging.getLogger(__name__)

# A flood of other devices' events must leave the loop time for Allocate.
_BATCH = 16


def open_monitor() -> Any:
    """Raises ImportError without libudev, and OSError without netlink."""
    import pyudev

    # Not pyudev's default, "udev": a pod hears nothing from udevd.
    monitor = pyudev.Monitor.from_netlink(pyudev.Context(), source="kernel")
    monitor.start()
    return monitor


class Uevents:
    """Calls ``heard(subsystem, devpath)`` for each event, and ``lost()`` after an overflow."""

    def __init__(self, heard: Callable[[str, str], None], lost: Callable[[], None]) -> None:
        self._heard = heard
        self._lost = lost
        self._monitor: Any = None
        try:
            self._monitor = open_monitor()
        except (ImportError, OSError) as error:
            log.warning("cannot listen to uevents (%s); polling for hot-plug instead", error)

    @property
    def active(self) -> bool:
        return self._monitor is not None

    async def run(self) -> None:
        if not self.active:
            return
        loop, readable = asyncio.get_running_loop(), Nudge()
        with socket.socket(fileno=os.dup(self._monitor.fileno())) as sock:
            waiting = select.poll()
            waiting.register(sock, select.POLLIN)
            loop.add_reader(sock, readable)
            try:
                while True:
                    await readable.wait()
                    for _ in range(_BATCH):
                        if not waiting.poll(0):
                            break
                        self._receive(sock)
            finally:
                loop.remove_reader(sock)
                self._monitor = None

    def _receive(self, sock: socket.socket) -> None:
        try:
            device = self._monitor.poll(0)
            event = None if device is None else (device.subsystem, device.device_path)
        except ValueError:  # no subsystem, an action unknown to libudev, or a name that is not text
            return
        except OSError:
            # An overflow fails every later read too, until SO_ERROR has been fetched.
            sock.getsockopt(socket.SOL_SOCKET, socket.SO_ERROR)
            self._lost()
            return
        if event:
            self._heard(*event)
