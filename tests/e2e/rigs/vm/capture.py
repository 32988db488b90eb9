"""Records sysfs manifests and uevent sequences inside a guest, for each rig's capture.py."""

import errno
import glob
import json
import os
import signal
import socket
import stat
import time
from pathlib import Path

NETLINK_KOBJECT_UEVENT, SO_RCVBUFFORCE = 15, 33


def attempt(function, *args):
    """Return the function's result, or "!ERRNO"."""
    try:
        return function(*args)
    except OSError as error:
        return "!" + errno.errorcode.get(error.errno, str(error.errno))


def read(path):
    return attempt(lambda: Path(path).read_text().strip())


def write(path, text):
    with open(path, "wb", buffering=0) as file:  # a buffered file repeats a failed write on close
        file.write(text.encode())


def until(condition, seconds=60):
    deadline = time.monotonic() + seconds
    while not condition():
        if time.monotonic() > deadline:
            raise OSError(errno.ETIMEDOUT, "the card did not get there")
        time.sleep(0.1)


def _describe(path, is_unread):
    """One tab-separated manifest line: type, path, mode, detail."""
    info = os.lstat(path)
    kind, detail = "d", "-"
    if stat.S_ISLNK(info.st_mode):
        kind, detail = "l", os.readlink(path)
    elif stat.S_ISCHR(info.st_mode):
        kind, detail = "c", f"{os.major(info.st_rdev)}:{os.minor(info.st_rdev)}"
    elif stat.S_ISREG(info.st_mode):
        kind, detail = "f", "!UNREAD"
        if path.endswith(("/dev", "/uevent")) or not is_unread(path):
            detail = attempt(Path(path).read_bytes)
        if isinstance(detail, bytes):
            binary = path.endswith("/config") or not detail.isascii()
            detail = "hex:" + detail[:320].hex() if binary else json.dumps(detail.decode())
    return f"{kind}\t{path}\t{stat.S_IMODE(info.st_mode):04o}\t{detail}\n"


def _tree(top):
    yield top
    for directory, dirs, files in os.walk(top):
        dirs[:] = [name for name in dirs if name not in ("power", "msi_irqs")]
        yield from (os.path.join(directory, name) for name in dirs + files)


def functions(is_card):
    """The folders of the PCI functions that `is_card` picks."""
    return [os.path.realpath(link) for link in glob.glob("/sys/bus/pci/devices/*") if is_card(link)]


def manifest(cards, patterns, is_unread=lambda path: False):
    """All that is in the cards' folders or matches a pattern, and the links into the cards."""
    tops = [*cards, "/sys/class/hwmon", *(top for p in patterns for top in glob.glob(p))]
    paths = {path for top in tops for path in _tree(top)}
    for pattern in ("/sys/bus/platform/devices/*", "/sys/bus/pci/devices/*", "/sys/dev/char/*"):
        paths.update(
            link for link in glob.glob(pattern) if os.path.realpath(link).startswith(tuple(cards))
        )
    paths.update(str(parent) for path in list(paths) for parent in Path(path).parents[:-1])
    return "".join(_describe(path, is_unread) for path in sorted(paths))


class Recorder:
    """Writes to the folder `out`. `seen(event)` says what sysfs shows as a uevent arrives."""

    def __init__(self, out, manifest, seen, linger):
        self._out, self._manifest, self._seen, self._linger = out, manifest, seen, linger

    def snapshot(self, name):
        write(f"{self._out}/{name}.txt", self._manifest())

    def events(self, name, title, action):
        """Record the uevents that `action` causes, and those of `linger` seconds after it."""
        with open(f"{self._out}/uevents-{name}.txt", "w") as output:
            print(f"# {title}", file=output, flush=True)
            wait, ready = os.pipe()
            if (pid := os.fork()) == 0:
                self._listen(output, ready)
            os.read(wait, 1)
            result = attempt(action)
            time.sleep(self._linger)
            os.kill(pid, signal.SIGKILL)
            os.waitpid(pid, 0)
            print(f"# result: {result or 'ok'}", file=output)

    def echo(self, name, text, path, then=lambda: True):
        self.events(name, f"echo {text} > {path}", lambda: write(path, text) or until(then))

    def _listen(self, output, ready):
        sock = socket.socket(socket.AF_NETLINK, socket.SOCK_DGRAM, NETLINK_KOBJECT_UEVENT)
        sock.setsockopt(socket.SOL_SOCKET, SO_RCVBUFFORCE, 1 << 24)
        sock.bind((0, 1))
        # With one CPU, real-time priority usually lets us look before the kernel carries on.
        os.sched_setscheduler(0, os.SCHED_FIFO, os.sched_param(50))
        os.write(ready, b".")
        start = time.monotonic()
        while True:
            fields = sock.recv(8192).decode().rstrip("\0").split("\0")[1:]
            line = [f"{time.monotonic() - start:.6f}", *fields]
            if seen := self._seen(dict(field.split("=", 1) for field in fields)):
                line.append(f"# {seen}")
            print(*line, sep="\t", file=output, flush=True)
