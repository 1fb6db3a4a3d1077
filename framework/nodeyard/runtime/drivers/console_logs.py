"""The console logs of nodes that failed to boot, kept in the state directory."""

import re
from pathlib import Path

from nodeyard.util import limits
from nodeyard.util.files import private

_NODE_ID = re.compile(r"[a-z0-9-]{1,63}")


class Consoles:
    def __init__(self, state_dir: Path) -> None:
        self._directory = state_dir / "consoles"

    def read(self, node_id: str) -> str | None:
        if not _NODE_ID.fullmatch(node_id):
            return None
        try:
            return (self._directory / f"{node_id}.log").read_bytes().decode(errors="replace")
        except FileNotFoundError:
            return None

    def keep(self, node_id: str, text: str) -> None:
        """Save a log, and drop the oldest."""
        self._directory.mkdir(mode=0o700, parents=True, exist_ok=True)
        draft = self._directory / f"{node_id}.new"
        # Only the owner may read it, since a boot log can hold secrets that were not redacted.
        with open(draft, "wb", opener=private) as file:
            file.write(text.encode(errors="replace"))
        draft.replace(draft.with_suffix(".log"))
        for path in sorted(self._directory.iterdir(), key=_modified_at)[: -limits.CONSOLES_KEPT]:
            path.unlink(missing_ok=True)


def _modified_at(path: Path) -> float:
    try:
        return path.stat().st_mtime
    except FileNotFoundError:  # another worker has dropped it
        return 0.0
