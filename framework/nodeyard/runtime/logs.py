"""The server's log: one line for each event, with the ids that it is about."""

import logging
import sys
import time
from collections.abc import Callable, Sequence
from contextlib import suppress
from operator import attrgetter
from typing import TextIO

from nodeyard.model.records import Event
from nodeyard.text import printable
from nodeyard.units import format_time

log = logging.getLogger("nodeyard")

_WORRYING = ("failed", "raised", "suspended", "leaked", "expired", "uncertain", "rate-limited")
_NAMES = ("lease", "node", "provider", "label", "actor")
_ids = attrgetter(*_NAMES)


def log_events(events: Sequence[Event]) -> None:
    lines = []
    for event in events:
        level = logging.WARNING if event.kind.endswith(_WORRYING) else logging.INFO
        if log.isEnabledFor(level):
            about = zip(_NAMES, _ids(event), strict=True)
            ids = "".join([f" {name}={value}" for name, value in about if value])
            lines.append((level, f"{event.kind}{ids}: {event.message}"))
    handlers = logging.root.handlers
    if len(handlers) == 1 and isinstance(handlers[0], _Handler):
        handlers[0].write_all(lines)
    else:
        for level, line in lines:
            log.log(level, "%s", line)


class _Handler(logging.StreamHandler[TextIO]):
    def __init__(self, redact: Callable[[str], str]) -> None:
        super().__init__(sys.stderr)
        self._redact = redact

    def format(self, record: logging.LogRecord) -> str:
        source = "" if record.name == log.name else f"{record.name}: "
        when = format_time(record.created)
        line = self._line(when, record.levelname, source + record.getMessage())
        if record.exc_info:
            line += "\n" + self._redact(logging.Formatter().formatException(record.exc_info))
        return line

    def write_all(self, lines: Sequence[tuple[int, str]]) -> None:
        """Log a batch in one write. A log record and a write for each line are slow."""
        if not lines:
            return
        now = format_time(time.time())
        text = [self._line(now, logging.getLevelName(level), line) for level, line in lines]
        self.acquire()
        try:
            with suppress(OSError, ValueError):  # a full disk, or a closed stream
                self.stream.write("\n".join([*text, ""]))
                self.stream.flush()
        finally:
            self.release()

    def _line(self, when: str, level: str, message: str) -> str:
        return f"{when} {level:<7} {printable(self._redact(message))}"


def start_logging(level: int, redact: Callable[[str], str]) -> None:
    """Send our log to stderr from `level` up, and other libraries' only from warnings up."""
    logging.basicConfig(handlers=[_Handler(redact)], level=max(level, logging.WARNING), force=True)
    log.setLevel(level)
