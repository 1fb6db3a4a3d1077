"""The server's log: one line for each event, with the ids that it is about."""

import logging
import sys
from collections.abc import Callable

from nodeyard.model.records import Event
from nodeyard.text import printable
from nodeyard.units import format_time

log = logging.getLogger("nodeyard")

_WORRYING = ("failed", "raised", "suspended", "leaked", "expired", "uncertain", "rate-limited")


def log_event(event: Event) -> None:
    level = logging.WARNING if event.kind.endswith(_WORRYING) else logging.INFO
    if log.isEnabledFor(level):
        names = ("lease", "node", "provider", "label")
        ids = "".join(f" {name}={value}" for name in names if (value := getattr(event, name)))
        log.log(level, "%s%s: %s", event.kind, ids, event.message)


class _Formatter(logging.Formatter):
    def __init__(self, redact: Callable[[str], str]) -> None:
        super().__init__()
        self._redact = redact

    def format(self, record: logging.LogRecord) -> str:
        source = "" if record.name == log.name else f"{record.name}: "
        message = printable(self._redact(record.getMessage()))
        line = f"{format_time(record.created)} {record.levelname:<7} {source}{message}"
        if record.exc_info:
            line += "\n" + self._redact(self.formatException(record.exc_info))
        return line


def start_logging(level: int, redact: Callable[[str], str]) -> None:
    """Send our log to stderr from `level` up, and other libraries' only from warnings up."""
    handler = logging.StreamHandler(sys.stderr)
    handler.setFormatter(_Formatter(redact))
    logging.basicConfig(handlers=[handler], level=max(level, logging.WARNING), force=True)
    log.setLevel(level)
