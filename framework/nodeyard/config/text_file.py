"""Reads a file as text, whichever encoding and line endings an editor saved it with."""

import re
from pathlib import Path

from nodeyard.config.errors import ConfigError, Problem
from nodeyard.util import limits
from nodeyard.util.text import decode
from nodeyard.util.units import format_size

# Text copied from a web page or a document often has no-break spaces as indentation.
_LAYOUT = re.compile(r"^[ \u00a0]*(?:-[ \u00a0]+)?(?:[\w.-]+:[ \u00a0]+)?", re.MULTILINE)


def read_text(path: Path, most_bytes: int = limits.CONFIG_BYTES) -> str:
    try:
        with path.open("rb") as file:
            content = file.read(most_bytes + 1)
    except OSError as error:
        raise ConfigError(Problem(path, None, f"cannot be read: {error.strerror}")) from None
    if len(content) > most_bytes:
        cause = f"is larger than the limit of {format_size(most_bytes)}"
        raise ConfigError(Problem(path, None, cause))
    text = decode(content).removesuffix("\x1a").replace("\r\n", "\n").replace("\r", "\n")
    if "\u00a0" not in text:
        return text
    return _LAYOUT.sub(lambda layout: layout[0].replace("\u00a0", " "), text)
