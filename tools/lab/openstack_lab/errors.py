"""How the lab reports that it cannot go on."""

import re
from pathlib import Path

_QUOTED_LINES = 8
_PASSWORD = re.compile(r"\b[0-9a-f]{32}\b")
_COLOR = re.compile(r"\x1b\[[0-9;]*m")


class LabError(Exception):
    """A failure whose text is all that the user needs."""


def logged_failure(what: str, log: Path) -> LabError:
    """Quote the log's end, since a CI machine is gone by the time that someone looks."""
    lines = _COLOR.sub("", log.read_text(errors="replace")).strip().splitlines()[-_QUOTED_LINES:]
    quoted = "".join(f"\n    {_PASSWORD.sub('***', line)}" for line in lines)
    return LabError(f"{what}; see {log}{quoted}")
