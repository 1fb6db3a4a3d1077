"""Small helpers for the text that people write and read."""

import codecs
import difflib
import re
from collections.abc import Iterable

# Terminal controls, line breaks, direction overrides, and halves of surrogate pairs.
_UNSAFE = re.compile("[\x00-\x1f\x7f-\x9f\u2028-\u202e\u2066-\u2069\ud800-\udfff]")

UNDECODABLE = "\ufffd"

# UTF-32 comes first, because its little-endian mark starts with that of UTF-16.
_MARKS = (
    (codecs.BOM_UTF32_LE, "utf-32"),
    (codecs.BOM_UTF32_BE, "utf-32"),
    (codecs.BOM_UTF16_LE, "utf-16"),
    (codecs.BOM_UTF16_BE, "utf-16"),
)


def decode(content: bytes) -> str:
    """Return a file's text, however it was saved. Bytes that are not valid become UNDECODABLE."""
    encoding = next((name for mark, name in _MARKS if content.startswith(mark)), None)
    if encoding is None and b"\0" in content[:2]:
        encoding = "utf-16-be" if content[0] == 0 else "utf-16-le"
    return content.decode(encoding or "utf-8", errors="replace").lstrip("\ufeff")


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
    by_folded = {other.lower(): other for other in known}
    matches = difflib.get_close_matches(name.lower()[:100], by_folded, n=1)
    return by_folded[matches[0]] if matches else None


def suggestion(name: str, known: Iterable[str]) -> str:
    """Return the end of a sentence that says that `name` is unknown."""
    names = sorted(known)
    if match := nearest(name, names):
        return f"; did you mean '{match}'?"
    return f"; the choices are {listed(names, most=20)}" if names else "; there are none"
