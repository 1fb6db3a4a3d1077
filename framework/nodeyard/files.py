"""Writing files that are private, and that survive a loss of power."""

import os
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import TextIO


def private(name: str, flags: int) -> int:
    """An `opener` for a file that only its owner may read."""
    return os.open(name, flags, 0o600)


def sync_folder(folder: Path) -> None:
    """Put the names in a folder on disk. Syncing a new file does not do that."""
    descriptor = os.open(folder, os.O_RDONLY)
    try:
        os.fsync(descriptor)
    finally:
        os.close(descriptor)


@contextmanager
def replacing(path: Path) -> Iterator[TextIO]:
    """Give a private file that takes the name `path` only once it is whole and on disk."""
    path = path.resolve()
    descriptor, draft = tempfile.mkstemp(".part", f".{path.name[:100]}.", path.parent)
    try:
        with open(descriptor, "w", encoding="utf-8") as file:
            yield file
            file.flush()
            os.fsync(descriptor)
        os.replace(draft, path)
    finally:
        Path(draft).unlink(missing_ok=True)
    sync_folder(path.parent)
