"""Small helpers for the text that people write and read."""

import json
import re
from collections.abc import Iterable

# Terminal controls, line breaks, direction overrides, and halves of surrogate pairs.
_UNSAFE = re.compile("[\x00-\x1f\x7f-\x9f\u2028-\u202e\u2066-\u2069\ud800-\udfff]")

UNDECODABLE = "\ufffd"


def decode(content: bytes) -> str:
    """Decode UTF-8, UTF-16 or UTF-32. Invalid bytes become UNDECODABLE."""
    return content.decode(json.detect_encoding(content), "replace")


def printable(text: str) -> str:
    """Return `text` as one line that cannot steer a terminal or forge a log entry."""
    return _UNSAFE.sub(lambda match: match[0].encode("unicode_escape").decode(), text)


def shorten(text: str, length: int) -> str:
    return text if len(text) <= length else text[: length - 3] + "..."


def quote(value: object) -> str:
    """Show a user's value inside a message."""
    return shorten(repr(value), 80)


def plural(count: int, noun: str) -> str:
    return f"{count:,} {noun}" if count == 1 else f"{count:,} {noun}s"


def lease_outcome(lease_id: str, state: str, reason: str) -> str:
    """Say what has become of a lease, and why."""
    return f"lease {lease_id} {'has' if state in ('failed', 'expired') else 'is'} {state}: {reason}"


def listed(items: Iterable[str], most: int = 8) -> str:
    names = list(items)
    rest = f" and {len(names) - most:,} more" if len(names) > most else ""
    return ", ".join(names[:most]) + rest


def nearest(name: str, known: Iterable[str]) -> str | None:
    import difflib  # only error messages need it

    by_folded = {other.lower(): other for other in known}
    matches = difflib.get_close_matches(name.lower()[:100], by_folded, n=1)
    return by_folded[matches[0]] if matches else None


def suggestion(name: str, known: Iterable[str]) -> str:
    """Return a "did you mean" hint, to append to a message that says that `name` is unknown."""
    names = sorted(known)
    if match := nearest(name, names):
        return f"; did you mean '{match}'?"
    return f"; the choices are {listed(names, most=20)}" if names else "; none exists yet"


def notice_text(reason: str, time: str | None) -> str:
    return f"its provider will take it back{f' at {time}' if time else ''}: {reason}"
