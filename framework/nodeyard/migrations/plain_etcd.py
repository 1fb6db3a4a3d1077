"""Another program's keys in etcd, read and written without Nodeyard's leader key or staging."""

from collections.abc import Collection, Iterator, Mapping

from nodeyard.migrations.keyspace import PAGE_KEYS, Keyspace, Seen
from nodeyard.migrations.plugin import Values
from nodeyard.store.gateway import Gateway, delete, put


def _bytes(text: str) -> bytes:
    return text.encode(errors="surrogateescape")


def _text(data: bytes) -> str:
    return data.decode(errors="surrogateescape")


class PlainEtcd(Keyspace):
    def __init__(self, gateway: Gateway) -> None:
        self._gateway, self.prefix = gateway, gateway.prefix
        cluster, _ = gateway.moment()
        self.identity = f"{self.prefix} in the etcd cluster {cluster}"

    def count(self, prefix: str) -> int:
        return self._gateway.count(self._full(prefix))

    def walk(self, prefix: str) -> Iterator[str]:
        # The revision is not fixed, because etcd could compact it away during a long run.
        items = self._gateway.range(self._full(prefix), page=PAGE_KEYS, keys_only=True)
        return (self._relative(item.key) for item in items)

    def get(self, keys: Collection[str]) -> dict[str, Seen]:
        items = self._gateway.get_spans((self._full(key), b"") for key in keys)
        found = {self._relative(item.key): Seen(_text(item.value), item.revision) for item in items}
        return dict.fromkeys(keys, Seen(None)) | found

    def swap(self, seen: Mapping[str, Seen], changes: Values) -> bool:
        expected = {self._full(key): each.revision for key, each in seen.items()}
        writes = [
            delete(self._full(key)) if value is None else put(self._full(key), _bytes(value))
            for key, value in changes.items()
        ]
        return bool(self._gateway.swap(expected, writes))

    def _full(self, key: str) -> bytes:
        return _bytes(self.prefix + key)

    def _relative(self, key: bytes) -> str:
        return _text(key).removeprefix(self.prefix)
