"""The undo journal: the old values that a migration overwrites, in a JSON Lines file for each run.

No file is reopened for writing, so a kill can cut off only a file's last line. Such a line was
never synced, so the change that it describes was never made.
"""

import json
import os
import re
import sqlite3
import zlib
from collections.abc import Iterable, Iterator
from contextlib import ExitStack, closing, contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Any, BinaryIO

from nodeyard.migrations.plugin import MigrationError, Values
from nodeyard.util.files import sync_folder, try_lock
from nodeyard.util.text import listed

_VERSION = 1
_FILE = re.compile(r"([0-9]{6,})-(upgrade|downgrade)\.jsonl")


@dataclass(frozen=True, slots=True)
class Entry:
    """A change that was about to be tried. It may or may not have been made."""

    key: str
    old: Values
    """The old values of all of the record's keys."""
    new: Values
    """The new values of the keys that change."""


@dataclass(frozen=True, slots=True)
class Run:
    path: Path
    direction: str
    store_format: int | None
    """The format of Nodeyard's store when the run began."""


class Journal:
    """The files in `folder` that are about one migration of one store."""

    def __init__(self, folder: Path, migration: str, store: str) -> None:
        self.folder = folder
        self._subject = {"migration": migration, "store": store}

    @contextmanager
    def locked(self) -> Iterator[None]:
        """Create the folder, and lock it against other runs."""
        missing = [each for each in (self.folder, *self.folder.parents) if not each.exists()]
        for each in reversed(missing):
            each.mkdir(0o700, exist_ok=True)
            sync_folder(each.parent)
        descriptor = os.open(self.folder, os.O_RDONLY | os.O_DIRECTORY)
        try:
            if not try_lock(descriptor):
                raise MigrationError(f"another migration is using {self.folder}")
            yield
        finally:
            os.close(descriptor)

    def writer(self, direction: str, store_format: int | None = None) -> "Writer":
        number = max((number for number, _ in self._files()), default=0) + 1
        header = {"journal": _VERSION, **self._subject, "direction": direction}
        path = self.folder / f"{number:06}-{direction}.jsonl"
        return Writer(path, header | {"store_format": store_format})

    def latest_runs(self) -> list[Run]:
        """Return the runs since the direction last changed, oldest first."""
        runs: list[Run] = []
        others = set()
        for _, path in self._files():
            with path.open("rb") as file:
                first = file.readline()
            if not first.endswith(b"\n"):
                continue
            header = _parse(first, path, 1)
            if header.get("journal") != _VERSION:
                raise MigrationError(f"{path} was written by a later release; restore with that")
            if not self._subject.items() <= header.items():
                others.add(f"{header['migration']} on {header['store']}")
                continue
            if runs and runs[-1].direction != header["direction"]:
                runs.clear()
            runs.append(Run(path, header["direction"], header["store_format"]))
        if not runs:
            wanted = "{migration} on {store}".format_map(self._subject)
            found = f", only of {listed(sorted(others))}" if others else ""
            raise MigrationError(
                f"{self.folder} holds no journal of {wanted}{found}; name its folder with --journal"
            )
        return runs

    def _files(self) -> list[tuple[int, Path]]:
        paths = self.folder.iterdir() if self.folder.exists() else ()
        return sorted(
            (int(name[1]), path) for path in paths if (name := _FILE.fullmatch(path.name))
        )


class Writer:
    """Writes one run's journal file. A run that changes nothing leaves no file."""

    def __init__(self, path: Path, header: dict[str, Any]) -> None:
        self._path, self._header = path, header
        self._file: BinaryIO | None = None

    def add(self, entries: Iterable[Entry]) -> None:
        """Append entries, and return once they are on disk."""
        lines = [_line({"key": each.key, "old": each.old, "new": each.new}) for each in entries]
        first = self._file is None
        try:
            if self._file is None:
                # Records can hold secrets, such as a workload's environment.
                flags = os.O_WRONLY | os.O_CREAT | os.O_EXCL
                self._file = os.fdopen(os.open(self._path, flags, 0o600), "wb", buffering=0)
                lines.insert(0, _line(self._header))
            rest = memoryview(b"".join(lines))
            while rest:
                rest = rest[self._file.write(rest) :]
            os.fsync(self._file.fileno())
            if first:
                sync_folder(self._path.parent)
        except OSError as error:
            cause = f"cannot write the journal {self._path}: {error.strerror}"
            raise MigrationError(cause) from None

    def close(self) -> None:
        if self._file:
            self._file.close()


@contextmanager
def last_entries(runs: Iterable[Run]) -> Iterator[tuple[int, Iterator[Entry]]]:
    """Verify the files, then yield the number of records and each record's last entry.

    The newest comes first. A record's earlier entries were never applied, or were superseded.
    """
    with ExitStack() as opened:
        # A database with no name spills to a scratch file, which keeps memory constant.
        index = opened.enter_context(closing(sqlite3.connect("")))
        index.execute("CREATE TABLE lines (key TEXT UNIQUE, run INTEGER, offset INTEGER)")
        files: list[BinaryIO] = []
        for run in runs:
            files.append(file := opened.enter_context(run.path.open("rb")))
            offset = len(file.readline())
            for number, line in enumerate(file, 2):
                if line.endswith(b"\n"):
                    row = (ascii(_parse(line, run.path, number)["key"]), len(files) - 1, offset)
                    index.execute("INSERT OR REPLACE INTO lines VALUES (?, ?, ?)", row)
                offset += len(line)

        def entries() -> Iterator[Entry]:
            for run, offset in index.execute("SELECT run, offset FROM lines ORDER BY rowid DESC"):
                files[run].seek(offset)
                fields = json.loads(files[run].readline())
                yield Entry(fields["key"], fields["old"], fields["new"])

        yield index.execute("SELECT count(*) FROM lines").fetchone()[0], entries()


def _checksum(fields: dict[str, Any]) -> int:
    return zlib.crc32(json.dumps(fields).encode())


def _line(fields: dict[str, Any]) -> bytes:
    return json.dumps(fields | {"crc32": _checksum(fields)}).encode() + b"\n"


def _parse(line: bytes, path: Path, number: int) -> dict[str, Any]:
    try:
        fields = json.loads(line)
    except ValueError:
        fields = None
    if not isinstance(fields, dict) or fields.pop("crc32", None) != _checksum(fields):
        raise MigrationError(
            f"line {number} of {path} is damaged, so nothing was restored; "
            "repair it from a copy, or remove the line to restore the rest"
        )
    return fields
