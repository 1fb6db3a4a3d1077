"""A store that lasts as long as its object, for running the engine in tests."""

from collections.abc import Collection, Iterator, Mapping

from nodeyard.store.base import Store


class MemoryStore(Store):
    def __init__(self) -> None:
        self.items: dict[str, str] = {}

    def read(self, prefix: str = "") -> Iterator[tuple[str, str]]:
        return iter(sorted(item for item in self.items.items() if item[0].startswith(prefix)))

    def read_except(self, prefixes: Collection[str]) -> Iterator[tuple[str, str]]:
        return (item for item in self.read() if not item[0].startswith(tuple(prefixes)))

    def get(self, keys: Collection[str]) -> dict[str, str]:
        return {key: self.items[key] for key in keys if key in self.items}

    def commit(self, changes: Mapping[str, str | None]) -> None:
        for key, value in changes.items():
            if value is None:
                self.items.pop(key, None)
            else:
                self.items[key] = value

    def close(self) -> None:
        """There is no leadership to give up."""
