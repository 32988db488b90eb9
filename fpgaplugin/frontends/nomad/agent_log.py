"""Log lines in the form from which the agent takes their level; others it files under debug."""

import json
import logging

from fpgaplugin import logs
from fpgaplugin.text import printable

_LEVELS = {logging.DEBUG: "debug", logging.INFO: "info", logging.WARNING: "warn"}


class _Formatter(logging.Formatter):
    def format(self, record: logging.LogRecord) -> str:
        line = {
            "@level": _LEVELS.get(record.levelno, "error"),
            "@message": printable(record.getMessage()),
        }
        if record.exc_info:
            line["exception"] = self.formatException(record.exc_info)
        return json.dumps(line)


def configure() -> None:
    logs.configure("debug", "json")  # the agent's own log_level does the choosing
    for handler in logging.getLogger().handlers:
        handler.setFormatter(_Formatter())
