"""Converts records to and from the keys and JSON values that a store holds."""

from collections.abc import Iterable
from dataclasses import dataclass, field
from typing import Any, TypeVar, cast

from pydantic import TypeAdapter, ValidationError

from nodeyard.model import records
from nodeyard.model.demand_records import Demand
from nodeyard.model.ids import serial_of
from nodeyard.model.image_records import ImageRecord, Upload, Version
from nodeyard.model.job_records import Job, JobLog
from nodeyard.model.records import Record
from nodeyard.model.runner_records import Runner, RunnerPoolRecord
from nodeyard.model.token_records import Token
from nodeyard.model.usage_records import UsageBlock, UsageEntry, UsageIndex

R = TypeVar("R", bound=Record)

_PREFIXES: dict[type, str] = {
    records.Installation: "installation",
    records.Term: "terms",
    records.ProviderRecord: "providers",
    records.Lease: "leases",
    records.Renewal: "renewals",
    records.Node: "nodes",
    records.ClusterRecord: "clusters",
    records.WorkerRecord: "workers",
    records.StackRecord: "stacks",
    records.HostRecord: "hosts",
    ImageRecord: "images",
    Version: "versions",
    Upload: "uploads",
    Job: "jobs",
    JobLog: "job-logs",
    RunnerPoolRecord: "runner-pools",
    Runner: "runners",
    Token: "tokens",
    records.WebhookRecord: "webhooks",
    UsageEntry: "usage-entries",
    UsageIndex: "usage-indexes",
    UsageBlock: "usage",
    Demand: "demand",
    records.Event: "events",
}
_ADAPTERS: dict[str, TypeAdapter[Any]] = {
    prefix: TypeAdapter(kind) for kind, prefix in _PREFIXES.items()
}
_NUMBERED = (records.Node, records.Lease, records.WorkerRecord, Job, Runner)


@dataclass
class Stored:
    """The content of a store."""

    records: dict[type, list[Record]] = field(default_factory=dict)
    unreadable: dict[str, str] = field(default_factory=dict)
    """The keys whose values cannot be decoded, each with the cause."""

    def all(self, kind: type[R]) -> list[R]:
        return cast(list[R], self.records.get(kind, []))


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
    if (adapter := _ADAPTERS.get(key.partition("/")[0])) is None:
        raise ValueError("no such kind of record")
    record: Record = adapter.validator.validate_json(value)
    if key_of(record) != key:
        raise ValueError("its id does not match its key")
    if isinstance(record, _NUMBERED):
        serial_of(record.id)
    return record
