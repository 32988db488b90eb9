"""Log lines, as text or JSON. A record is one line, whatever its arguments hold."""

import json
import logging
import sys
from datetime import UTC, datetime

from fpgaplugin.text import printable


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


def configure(level: str, style: str) -> None:
    handler = logging.StreamHandler(sys.stderr)
    handler.setFormatter(JsonFormatter() if style == "json" else TextFormatter())
    # Libraries are heard only when something is wrong: at debug, some log tokens and payloads.
    logging.basicConfig(level=logging.WARNING, handlers=[handler], force=True)
    logging.getLogger("fpgaplugin").setLevel(level.upper())
