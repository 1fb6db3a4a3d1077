"""The interfaces of a store: a small one to serve from, and more for backups and migrations."""

import os
import socket
from abc import ABC, abstractmethod
from collections.abc import Collection, Iterator, Mapping
from dataclasses import dataclass, field

FORMAT_VERSION = 1


class StoreError(Exception):
    """The store cannot be used. From a commit, it means that the outcome is unknown."""


class StoreBusy(StoreError):
    """Another server leads."""


@dataclass(frozen=True, slots=True)
class Leader:
    """By default, this process."""

    host: str = field(default_factory=socket.gethostname)
    pid: int = field(default_factory=os.getpid)
    url: str | None = None
    """None for an import or a migration."""

    def __str__(self) -> str:
        return f"process {self.pid} on {self.host}" + (f", at {self.url}" if self.url else "")


class Store(ABC):
    """Keys and JSON values, with one writer. Opening a store takes its leadership."""

    @property
    def leads(self) -> bool:
        """False, for good, once another server may lead. Any thread may ask; it does no I/O."""
        return True

    @abstractmethod
    def read(self, prefix: str = "") -> Iterator[tuple[str, str]]:
        """Yield the items whose keys start with `prefix`, in the order of their keys."""

    @abstractmethod
    def commit(self, changes: Mapping[str, str | None]) -> None:
        """Write all of `changes` or none, durably. None deletes a key."""

    @abstractmethod
    def close(self) -> None:
        """Give up the leadership."""


class Records(ABC):
    """What backups and migrations read."""

    name: str
    """Where the store is, for a person."""
    identity: str
    """Tells it from other stores, however it is reached."""
    format_version: int
    """Negative while a migration to or from that format is unfinished."""

    @abstractmethod
    def read(self, prefix: str = "", start: str = "") -> Iterator[tuple[str, str]]:
        """Yield the items under `prefix` in the order of their keys, from the key `start` on."""

    @abstractmethod
    def get(self, keys: Collection[str]) -> dict[str, str]:
        """Return those that exist, of at most 120."""


class Snapshot(Records):
    """A store's records at one moment, read without leading."""

    @abstractmethod
    def leader(self) -> Leader | None: ...


class LastingStore(Records, Store):
    """One that outlives the process, and so has a format."""

    @abstractmethod
    def set_format(self, version: int) -> None: ...


def check_format(name: object, version: int) -> None:
    if version < 0:
        raise StoreError(
            f"the store {name} is part-way to or from format {-version}; run the same "
            "`nodeyard migrate` again, or undo it with --restore"
        )
    if version != FORMAT_VERSION:
        raise StoreError(
            f"the store {name} has format {version}, and this release reads format "
            f"{FORMAT_VERSION}; run the release that wrote it, or a later one"
        )
