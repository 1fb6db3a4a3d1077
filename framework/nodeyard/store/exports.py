"""A store's records as a file of JSON lines: a header, a line for each record, and a digest.

docs/operating/backup.md specifies it. Every later release must read what this one writes.
"""

import hashlib
import io
import json
from collections.abc import Iterable, Iterator
from dataclasses import asdict, dataclass
from datetime import UTC, datetime
from typing import Any, TextIO

from pydantic import TypeAdapter, ValidationError

from nodeyard import __version__
from nodeyard.store.base import FORMAT_VERSION, Store, StoreError
from nodeyard.store.provenance import KEY, Stamp, without_stamp
from nodeyard.util import limits

EXPORT_VERSION = 1


class BadExport(Exception):
    """The file is not a whole export."""


@dataclass(frozen=True, slots=True)
class Source:
    """Where and when an export was made. Only an up-to-date store with no leader records this."""

    time: float
    host: str
    state_dir: str
    fingerprint: str
    last_commit: float | None
    """The time of the last commit, as recorded in that state directory."""


@dataclass(frozen=True, slots=True)
class Export:
    store_format: int
    records: dict[str, str]
    source: Source | None


class _Digest:
    """A checksum of the decoded records, so that changing line ends or encoding keeps it valid."""

    def __init__(self, store_format: int) -> None:
        self._hash = hashlib.sha256()
        self.add(str(store_format))

    def add(self, *texts: str) -> None:
        for data in map(str.encode, texts):
            self._hash.update(b"%d:%b" % (len(data), data))

    def __str__(self) -> str:
        return self._hash.hexdigest()


def write_export(
    file: TextIO, items: Iterable[tuple[str, str]], source: Source | None = None
) -> int:
    """Write an export to `file`, and return the number of records."""
    header = {
        "nodeyard_export": EXPORT_VERSION,
        "format": FORMAT_VERSION,
        "release": __version__,
        "created_at": datetime.now(UTC).strftime("%Y-%m-%dT%H:%M:%SZ"),
    }
    file.write(json.dumps(header | ({"source": asdict(source)} if source else {})) + "\n")
    digest, count = _Digest(FORMAT_VERSION), 0
    for key, value in without_stamp(items):
        # The value stays text, so that even a damaged record is kept as it is.
        file.write(json.dumps({"key": key, "value": value}) + "\n")
        digest.add(key, value)
        count += 1
    file.write(json.dumps({"records": count, "sha256": str(digest)}) + "\n")
    return count


def read_export(source: io.BufferedReader, name: str) -> Export:
    """Read and verify a whole export. One from a later release raises StoreError."""
    lines = _lines(source, name)
    _, header = next(lines, (0, None))
    version, store_format = map((header or {}).get, ("nodeyard_export", "format"))
    if type(version) is int and version > EXPORT_VERSION:
        raise _too_new(name, "export version", version, EXPORT_VERSION)
    if version != EXPORT_VERSION or type(store_format) is not int or store_format < 1:
        raise BadExport(f"{name} does not start like a file from `nodeyard store export`")
    if store_format > FORMAT_VERSION:
        raise _too_new(name, "format", store_format, FORMAT_VERSION)
    digest = _Digest(store_format)
    records: dict[str, str] = {}
    for number, fields in lines:
        if fields and "sha256" in fields:
            if (fields.get("records"), fields["sha256"]) != (len(records), str(digest)):
                raise BadExport(f"{name} is damaged: its records do not match its checksum")
            if extra := next(lines, None):
                raise BadExport(f"{name} is damaged: line {extra[0]} comes after its checksum")
            return Export(store_format, records, _source_in(header or {}))
        try:
            key, value = fields["key"], fields["value"]  # type: ignore[index]
            digest.add(key, value)
        except (KeyError, TypeError, UnicodeError):
            fault = "damaged" if next(lines, None) else "cut off or damaged"
            raise BadExport(f"{name} is {fault} at line {number}") from None
        records[key] = value
    raise BadExport(f"{name} is cut off: its last line, with the checksum, is missing")


def import_into(store: Store, export: Export, stamp: Stamp) -> None:
    """Import in one commit, so that the store gets all of the records or none."""
    if next(without_stamp(store.read()), None):
        raise StoreError(
            "the store already has records, so nothing was imported; move nodeyard.db* out of the "
            "state-dir, or name a new etcd prefix, and import before a server starts there"
        )
    store.commit(export.records | {KEY: stamp.encode()})


def _source_in(header: dict[str, Any]) -> Source | None:
    try:
        return TypeAdapter(Source).validate_python(header.get("source"))
    except ValidationError:
        return None


def _too_new(name: str, what: str, found: int, known: int) -> StoreError:
    return StoreError(
        f"{name} has {what} {found}, and this release reads up to {known}; "
        "import it with the release that wrote it, or a later one"
    )


def _lines(source: io.BufferedReader, name: str) -> Iterator[tuple[int, dict[str, Any] | None]]:
    """Yield each non-blank line's number and JSON object, or None if it is not an object."""
    encoding = json.detect_encoding(source.peek(4)[:4])
    number = size = 0
    with io.TextIOWrapper(source, encoding, errors="replace") as file:
        while line := file.readline(limits.EXPORT_LINE_LENGTH + 1):
            number, size = number + 1, size + len(line)
            if len(line) > limits.EXPORT_LINE_LENGTH:
                most = limits.EXPORT_LINE_LENGTH >> 20
                raise BadExport(f"line {number} of {name} is longer than the limit of {most} MiB")
            if size > limits.EXPORT_LENGTH:
                raise BadExport(f"{name} is over the limit of {limits.EXPORT_LENGTH >> 30} GiB")
            if line.strip():
                try:
                    fields = json.loads(line)
                except (ValueError, RecursionError):
                    fields = None
                yield number, fields if isinstance(fields, dict) else None
