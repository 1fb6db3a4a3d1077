"""Stores the fake cloud's objects in memory, and optionally in files too."""

import json
import os
from collections.abc import Iterator
from dataclasses import dataclass, field, fields
from pathlib import Path
from typing import Any

from nodeyard.sdk import Amounts, add, scale

SERVER, IMAGE, HOST, WORKLOAD = "server", "image", "host", "workload"
GROUP, OUTAGE, NOTICE = "group", "outage", "notice"


@dataclass(kw_only=True, slots=True)
class Thing:
    """A server, side resource, image, cluster host or workload. Times are on the cloud's clock."""

    id: str
    kind: str
    name: str = ""
    tags: dict[str, str] = field(default_factory=dict)
    cost: dict[str, float] = field(default_factory=dict)
    zone: str | None = None
    listed_at: float = 0.0
    running_at: float = 0.0
    gone_at: float | None = None
    fault: str | None = None
    """Why a server is in error, or why an image does not boot."""
    answers: bool = True
    """Whether a running server passes the readiness probe. One that hangs does not."""
    reachable: bool = True
    """Whether a host, or a server's host, is up."""
    stopped: bool = False
    """Whether a server is powered off."""
    restarts: int = 0
    ssh_keys: list[str] = field(default_factory=list)
    parent: str | None = None
    """A server's image, a host's server, or a workload's host."""
    checksum: str | None = None
    """An image has one once its upload has ended."""
    joins_at: float | None = None
    """When a server will become a host."""
    address: str | None = None
    size: dict[str, float] = field(default_factory=dict)
    """What a host offers, or a workload needs."""
    cordoned: bool = False
    ignorable: bool = False
    pinned: str | None = None
    host: str | None = None
    """Which of the cloud's own hosts a server is on."""
    allocation: dict[str, Any] = field(default_factory=dict)
    moved_at: float | None = None
    """When a server's migration ends, if it is migrating."""
    moving_to: str | None = None
    next_allocation: dict[str, Any] = field(default_factory=dict)
    move_fails: bool = False
    group: str | None = None
    """The name of a server's group."""
    policy: str = ""
    """A group's policy, which is `affinity` or `diversity`."""
    variant: str | None = None
    """Which of its label's variants a server is."""
    published: bool = True
    """Whether an image may be booted."""
    created_at: float = 0.0
    """When a server or an image was made. A label can boot the newest image."""
    due_at: float | None = None
    """When a notice's server, which is its `parent`, is taken back."""


_FIELDS = [each.name for each in fields(Thing)]


class Storage:
    def __init__(self, directory: Path | None) -> None:
        self.used: Amounts = {}
        self.kinds: set[str] = set()
        self._directory = directory
        self._things: dict[str, Thing] = {}
        self._versions: dict[str, tuple[int, int]] = {}

    def __iter__(self) -> Iterator[Thing]:
        return iter(list(self._things.values()))

    def get(self, thing_id: str) -> Thing | None:
        return self._things.get(thing_id)

    def put(self, thing: Thing) -> None:
        """Store a new object, or a change to an existing one."""
        if self._directory:
            path = self._directory / _file_name(thing)
            path.parent.mkdir(parents=True, exist_ok=True)
            draft = self._directory / f".{thing.id}.{os.getpid()}.new"
            draft.write_text(json.dumps({name: getattr(thing, name) for name in _FIELDS}))
            version = _version(draft.stat())
            draft.rename(path)
            self._versions[thing.id] = version
        self._remember(thing)

    def remove(self, thing: Thing) -> None:
        if self._directory:
            (self._directory / _file_name(thing)).unlink(missing_ok=True)
        self._forget(thing.id)

    def sync(self) -> None:
        """Load the changes that other processes or people have made to the files."""
        if self._directory is None:
            return
        present = set()
        for folder in ("instances", "resources"):
            try:
                entries = sorted(os.scandir(self._directory / folder), key=lambda e: e.name)
            except FileNotFoundError:
                continue
            for entry in entries:
                thing_id, suffix = os.path.splitext(entry.name)
                if suffix == ".json" and self._read(thing_id, entry):
                    present.add(thing_id)
        for thing_id in self._things.keys() - present:
            self._forget(thing_id)

    def _read(self, thing_id: str, entry: os.DirEntry[str]) -> bool:
        try:
            version = _version(entry.stat())
            if self._versions.get(thing_id) != version:
                content = json.loads(Path(entry.path).read_bytes())
                self._remember(Thing(**{"kind": SERVER, **content, "id": thing_id}))
                self._versions[thing_id] = version
        except FileNotFoundError:
            return False
        except (ValueError, TypeError):
            # Treat a file that cannot be parsed as another user's server.
            self._remember(Thing(id=thing_id, kind=SERVER, cost={"instances": 1}))
        return True

    def _remember(self, thing: Thing) -> None:
        old = self._things.get(thing.id)
        if old is not thing:
            self.used = add(self.used, thing.cost, scale(old.cost, -1) if old else {})
            self._things[thing.id] = thing
            self.kinds.add(thing.kind)

    def _forget(self, thing_id: str) -> None:
        self._versions.pop(thing_id, None)
        if thing := self._things.pop(thing_id, None):
            self.used = add(self.used, scale(thing.cost, -1))


def _file_name(thing: Thing) -> str:
    return f"{'instances' if thing.kind == SERVER else 'resources'}/{thing.id}.json"


def _version(status: os.stat_result) -> tuple[int, int]:
    return status.st_mtime_ns, status.st_size
