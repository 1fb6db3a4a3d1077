"""Keeping text as text in a CSV file that a spreadsheet opens."""

import re

from nodeyard.util.text import printable

# A formula, or what a spreadsheet would change by reading it as a number or a date.
_NOT_TEXT = re.compile(
    r"""\s*[=+\-@'＝＋－＠] | (0\d+ | \d{12,} | [\d.]+e[+-]?\d+ | \d*\.\d*0 | \d+([-/:]\d+)+)$""",  # noqa: RUF001
    re.VERBOSE | re.IGNORECASE,
)


def as_text(text: str) -> str:
    """Put an apostrophe, which is how spreadsheets mark text, before anything that needs it."""
    text = printable(text)
    return f"'{text}" if _NOT_TEXT.match(text) else text


def from_text(cell: str) -> str:
    return cell.removeprefix("'")
