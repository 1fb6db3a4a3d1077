"""The server's log: one line for each event, with the ids that it is about."""

import json
import logging
import sys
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


_format = "text"


def use_format(name: str) -> None:
    """Write the log as `text` or as `json` from now on."""
    global _format  # noqa: PLW0603
    _format = name


def log_events(events: Sequence[Event]) -> None:
    for event in events:
        # A job that fails is its user's concern, and says nothing about the server.
        is_trouble = event.kind.endswith(_WARNING_KINDS) and event.kind != "job.failed"
        level = logging.WARNING if is_trouble else logging.INFO
        ids = "".join(f" {name}={value}" for name in _ID_FIELDS if (value := getattr(event, name)))
        log.log(level, "%s%s: %s", event.kind, ids, event.message, extra={"event": event})


class _Formatter(logging.Formatter):
    """Removes secrets from each record, and escapes control characters in its message."""

    def __init__(self, redact: Callable[[str], str]) -> None:
        super().__init__()
        self._redact = redact

    def format(self, record: logging.LogRecord) -> str:
        trace = self._redact(self.formatException(record.exc_info)) if record.exc_info else None
        if _format == "json":
            return json.dumps(self._fields(record) | ({"traceback": trace} if trace else {}))
        source = "" if record.name == log.name else f"{record.name}: "
        message = printable(self._redact(source + record.getMessage()))
        line = f"{format_time(record.created)} {record.levelname:<7} {message}"
        return f"{line}\n{trace}" if trace else line

    def _fields(self, record: logging.LogRecord) -> dict[str, object]:
        fields: dict[str, object] = {
            "time": format_time(record.created),
            "level": record.levelname.lower(),
            "logger": record.name,
        }
        if not isinstance(event := getattr(record, "event", None), Event):
            return fields | {"message": self._redact(record.getMessage())}
        about = {name: getattr(event, name) for name in (*_ID_FIELDS, "tenant", "details")}
        fields |= {"message": self._redact(event.message), "event": event.kind, "id": event.id}
        return fields | {name: value for name, value in about.items() if value}


def _loss_notice(lines: int) -> str:
    message = f"lost {plural(lines, 'line')} here, while this output could not be written"
    return _Formatter(str).format(
        log.makeRecord(log.name, logging.WARNING, "", 0, message, (), None)
    )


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


def start_logging(level: int, redact: Callable[[str], str], log_format: str = "text") -> None:
    """Log to stderr from `level` up. Other libraries are logged only from warnings up."""
    use_format(log_format)
    handler = logging.StreamHandler(_unblocked(sys.stderr))
    handler.setFormatter(_Formatter(redact))
    logging.basicConfig(handlers=[handler], level=max(level, logging.WARNING), force=True)
    logging.captureWarnings(True)
    log.setLevel(level)
