"""The server's log: one line for each event, with the ids that it is about."""

import logging
import sys
import time
from collections.abc import Callable, Sequence
from functools import cache
from typing import TextIO

from nodeyard.model.records import Event
from nodeyard.runtime.streams import queued
from nodeyard.util.text import plural, printable
from nodeyard.util.units import format_time

log = logging.getLogger("nodeyard")

_WARNING_KINDS = (
    *("failed", "raised", "suspended", "leaked", "expired", "uncertain", "rate-limited"),
    "job.lost",
)
_ID_FIELDS = ("lease", "node", "provider", "label", "actor")


def log_events(events: Sequence[Event]) -> None:
    for event in events:
        # A job that fails is its user's concern, and says nothing about the server.
        is_trouble = event.kind.endswith(_WARNING_KINDS) and event.kind != "job.failed"
        level = logging.WARNING if is_trouble else logging.INFO
        ids = "".join(f" {name}={value}" for name in _ID_FIELDS if (value := getattr(event, name)))
        log.log(level, "%s%s: %s", event.kind, ids, event.message)


class _Formatter(logging.Formatter):
    """Removes secrets from each record, and escapes control characters in its message."""

    def __init__(self, redact: Callable[[str], str]) -> None:
        super().__init__()
        self._redact = redact

    def format(self, record: logging.LogRecord) -> str:
        source = "" if record.name == log.name else f"{record.name}: "
        message = self._redact(source + record.getMessage())
        line = _line(format_time(record.created), record.levelname, message)
        if record.exc_info:
            line += "\n" + self._redact(self.formatException(record.exc_info))
        return line


def _line(when: str, level: str, message: str) -> str:
    return f"{when} {level:<7} {printable(message)}"


def _loss_notice(lines: int) -> str:
    message = f"lost {plural(lines, 'line')} here, while this output could not be written"
    return _line(format_time(time.time()), "WARNING", message)


def _unblocked(stream: TextIO) -> TextIO:
    """Return a non-blocking `stream`, unless something such as pytest has replaced it."""
    is_original = stream is not None and stream in (sys.__stdout__, sys.__stderr__)
    return _queued(stream) if is_original else stream


@cache
def _queued(stream: TextIO) -> TextIO:
    return queued(stream, _loss_notice)


def unblock_output() -> None:
    """Make stdout and stderr non-blocking, so that a slow reader cannot stall the server."""
    sys.stdout, sys.stderr = _unblocked(sys.stdout), _unblocked(sys.stderr)


def start_logging(level: int, redact: Callable[[str], str]) -> None:
    """Log to stderr from `level` up. Other libraries are logged only from warnings up."""
    handler = logging.StreamHandler(_unblocked(sys.stderr))
    handler.setFormatter(_Formatter(redact))
    logging.basicConfig(handlers=[handler], level=max(level, logging.WARNING), force=True)
    logging.captureWarnings(True)
    log.setLevel(level)
