"""Log lines, as text or JSON. A record is one line, whatever its arguments hold."""

import functools
import json
import logging
import sys
import threading
from contextlib import suppress
from datetime import UTC, datetime

from fpgaplugin.text import printable

#: In bytes. Lines past it are counted and dropped.
BACKLOG_LIMIT = 1 << 20
_FLUSH_PATIENCE = 0.5


def _time(record: logging.LogRecord) -> str:
    moment = datetime.fromtimestamp(record.created, UTC)
    return moment.isoformat(timespec="milliseconds").replace("+00:00", "Z")


class TextFormatter(logging.Formatter):
    def format(self, record: logging.LogRecord) -> str:
        lines = [f"{_time(record)} {record.levelname:<7} {record.getMessage()}"]
        if record.exc_info:
            lines += (f"    {line}" for line in self.formatException(record.exc_info).split("\n"))
        return "\n".join(map(printable, lines))


class JsonFormatter(logging.Formatter):
    def format(self, record: logging.LogRecord) -> str:
        line = {
            "time": _time(record),
            "level": record.levelname.lower(),
            "logger": record.name,
            "message": record.getMessage(),
        }
        if record.exc_info:
            line["exception"] = self.formatException(record.exc_info)
        return json.dumps(line)


class Outlet(logging.Handler):
    """Writes from a thread of its own, so that a reader who has stopped reading holds up nobody.

    Not ``QueueListener``, which waits at exit for as long as that reader does.
    """

    def __init__(self, descriptor: int) -> None:
        super().__init__()
        self._descriptor = descriptor
        self._changed = threading.Condition()
        self._lines: list[bytes] = []
        self._backlog = self._dropped = 0
        threading.Thread(target=self._write, name="log writer", daemon=True).start()

    def emit(self, record: logging.LogRecord) -> None:
        with self._changed:
            if self._backlog > BACKLOG_LIMIT:
                self._dropped += 1
                return
            if self._dropped:
                text = f"{self._dropped} log lines were dropped, since nobody was reading them"
                self._dropped = 0
                self._add(logging.LogRecord(__name__, logging.WARNING, "", 0, text, (), None))
            self._add(record)

    def flush(self) -> None:
        """The logging module calls this at exit."""
        with self._changed:
            self._changed.wait_for(lambda: not self._backlog, _FLUSH_PATIENCE)

    def _add(self, record: logging.LogRecord) -> None:
        try:
            line = f"{self.format(record)}\n".encode(errors="backslashreplace")
        except Exception:
            self.handleError(record)
            return
        self._lines.append(line)
        self._backlog += len(line)
        self._changed.notify_all()

    def _write(self) -> None:
        while True:
            with self._changed:
                self._changed.wait_for(lambda: self._lines)
                batch, self._lines = b"".join(self._lines), []
            # Not sys.stderr, whose lock the interpreter would wait for as it exits.
            with suppress(OSError), open(self._descriptor, "wb", closefd=False) as stream:
                stream.write(batch)
            with self._changed:
                self._backlog -= len(batch)
                self._changed.notify_all()


@functools.cache
def outlet() -> Outlet:
    return Outlet(sys.stderr.fileno())


def configure(level: str, style: str) -> None:
    outlet().setFormatter(JsonFormatter() if style == "json" else TextFormatter())
    # Libraries are heard only when something is wrong: at debug, some log tokens and payloads.
    logging.basicConfig(level=logging.WARNING, handlers=[outlet()])
    logging.getLogger("fpgaplugin").setLevel(level.upper())
