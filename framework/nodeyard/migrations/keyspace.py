"""The little that the engine needs of a place with keys."""

from abc import ABC, abstractmethod
from collections.abc import Collection, Iterator, Mapping
from typing import NamedTuple

from nodeyard.migrations.plugin import Values

PAGE_KEYS = 1_000
# etcd takes 128 operations and 1.5 MiB in a transaction.
TRANSACTION_KEYS = 120
TRANSACTION_BYTES = 1 << 20


class Seen(NamedTuple):
    """A key as it was read."""

    value: str | None
    revision: int = 0


class Keyspace(ABC):
    identity: str
    """Tells it from other places, in a journal. It holds no secret."""
    prefix = ""
    """What goes before a key to show it to a person."""

    @abstractmethod
    def count(self, prefix: str) -> int:
        """Return how many keys start with `prefix`."""

    @abstractmethod
    def walk(self, prefix: str) -> Iterator[str]:
        """Yield each of those keys once, in order, holding a page of them at most."""

    @abstractmethod
    def get(self, keys: Collection[str]) -> dict[str, Seen]:
        """Read at one moment. There are at most TRANSACTION_KEYS."""

    @abstractmethod
    def swap(self, seen: Mapping[str, Seen], changes: Values) -> bool:
        """Write all of `changes` if each key is still as it was seen, or else return False."""

    def get_format(self) -> int | None:
        """Only our own store has one."""
        return None

    def set_format(self, version: int) -> None:
        raise NotImplementedError
