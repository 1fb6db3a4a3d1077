"""Records as keys and JSON, which is all that a store knows of them."""

from collections.abc import Iterable
from dataclasses import dataclass, field
from typing import Any

from pydantic import TypeAdapter, ValidationError

from nodeyard.model.ids import serial_of
from nodeyard.model.records import (
    ClusterRecord,
    Event,
    HostRecord,
    ImageRecord,
    Installation,
    Lease,
    Node,
    ProviderRecord,
    Record,
    StackRecord,
    Term,
    Token,
    Upload,
    Version,
    WorkerRecord,
)

_PREFIXES: dict[type, str] = {
    Installation: "installation",
    Term: "terms",
    ProviderRecord: "providers",
    Lease: "leases",
    Node: "nodes",
    ClusterRecord: "clusters",
    WorkerRecord: "workers",
    StackRecord: "stacks",
    HostRecord: "hosts",
    ImageRecord: "images",
    Version: "versions",
    Upload: "uploads",
    Token: "tokens",
    Event: "events",
}
_ADAPTERS: dict[str, TypeAdapter[Any]] = {
    prefix: TypeAdapter(kind) for kind, prefix in _PREFIXES.items()
}
_NUMBERED = (Node, Lease, WorkerRecord)


@dataclass
class Stored:
    """The content of a store."""

    records: dict[type, list[Record]] = field(default_factory=dict)
    """By kind."""
    unreadable: dict[str, str] = field(default_factory=dict)
    """The keys whose values make no sense, each with the cause."""


def key_for(kind: type, identifier: str | int) -> str:
    return f"{_PREFIXES[kind]}/{identifier}"


def key_of(record: Record) -> str:
    return key_for(type(record), record.id)


def encode(record: Record) -> str:
    serializer = _ADAPTERS[_PREFIXES[type(record)]].serializer
    return serializer.to_json(record, exclude_none=True).decode()


def decode(items: Iterable[tuple[str, str]]) -> Stored:
    """Read a store's items. One bad record does not stop the rest."""
    stored = Stored()
    for key, value in items:
        try:
            record = _decode_one(key, value)
            stored.records.setdefault(type(record), []).append(record)
        except ValidationError as error:
            first = error.errors()[0]
            place = ".".join(map(str, first["loc"]))
            stored.unreadable[key] = f"{place}: {first['msg']}" if place else first["msg"]
        except ValueError as error:
            stored.unreadable[key] = str(error)
    return stored


def _decode_one(key: str, value: str) -> Record:
    adapter = _ADAPTERS.get(key.partition("/")[0])
    if adapter is None:
        raise ValueError("no such kind of record")
    record: Record = adapter.validator.validate_json(value)
    if key_of(record) != key:
        raise ValueError("its id does not match its key")
    if isinstance(record, _NUMBERED):
        serial_of(record.id)
    return record
