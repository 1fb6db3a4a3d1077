"""The store of several replicas. docs/replicas.md gives the layout of its keys."""

import json
import math
import os
import secrets
import socket
import threading
import time
from collections.abc import Iterator, Mapping
from contextlib import ExitStack, closing, suppress
from itertools import groupby
from typing import Any

from nodeyard.store.base import FORMAT_VERSION, Snapshot, Store, StoreBusy, StoreError
from nodeyard.store.gateway import Access, Gateway, delete, end_of, put

LEADER_SECONDS = 5
# etcd takes 128 operations and 1.5 MiB in a transaction.
_OPERATIONS = 120
_PART_BYTES = 512 << 10


class EtcdSnapshot(Snapshot):
    def __init__(self, gateway: Gateway) -> None:
        self._gateway, self._root = gateway, f"{gateway.prefix}/".encode()
        self._revision = revision = gateway.revision()
        found = gateway.get(self._root + b"format", revision)
        if found is None and next(gateway.range(self._root, revision, page=1), None):
            raise StoreError(f"{gateway.url} is damaged, or is not a Nodeyard store")
        if found and found.value != b"%d" % FORMAT_VERSION:
            raise StoreError(
                f"the store {gateway.url} has format {found.value[:20].decode(errors='replace')}, "
                f"and this release reads format {FORMAT_VERSION}; run the release that wrote it, "
                "or a later one"
            )
        self.format_version = FORMAT_VERSION
        self.format_revision = found.revision if found else 0
        leader = gateway.get(self._root + b"leader", revision)
        self.leader = leader.value.decode().partition("\n")[0] if leader else None

    def pending(self) -> dict[str, str | None]:
        """Return the staged batch that is committed, and may not be in the records yet."""
        if not self._gateway.get(self._root + b"staged/committed", self._revision):
            return {}
        parts = self._gateway.range(self._root + b"staged/parts/", self._revision, page=8)
        return dict(json.loads(b"".join(part.value for part in parts)))

    def read(self, prefix: str = "") -> Iterator[tuple[str, str]]:
        records = self._root + b"records/"
        items = self._gateway.range(records + prefix.encode(), self._revision)
        stored = (
            (
                key[len(records) :].decode(),
                b"".join(x.value for x in parts).decode(errors="replace"),
            )
            for key, parts in groupby(items, lambda item: item.key.partition(b"\0")[0])
        )
        if not (pending := self.pending()):
            return stored
        merged = sorted((dict(stored) | pending).items())
        return ((k, v) for k, v in merged if v is not None and k.startswith(prefix))


class EtcdStore(Store):
    """Leads from its opening until its etcd lease may have run out, and never again.

    Each write checks the leader key's revision and rewrites the key. That shuts out a deposed
    leader, and also a write of our own that timed out and arrives late.
    """

    def __init__(self, url: str, access: Access | None = None) -> None:
        self._closed, self._sure_until, self._fence = threading.Event(), -math.inf, 0
        name = f"process {os.getpid()} on {socket.gethostname()}"
        self._name = f"{name}\n{secrets.token_hex(8)}".encode()
        with ExitStack() as opened:
            self._gateway = gateway = opened.enter_context(closing(Gateway(url, access, 3.0)))
            self._root = f"{gateway.prefix}/".encode()
            self._leader = self._root + b"leader"
            seen = EtcdSnapshot(gateway)
            if seen.leader:
                raise StoreBusy(f"another Nodeyard server leads {url} ({seen.leader})")
            asked = time.monotonic()
            self._lease = int(gateway.call("lease/grant", {"TTL": LEADER_SECONDS})["ID"])
            opened.callback(self._resign)
            version = self._root + b"format"
            claim = [put(self._leader, self._name, self._lease)]
            if not seen.format_revision:
                claim.append(put(version, b"%d" % FORMAT_VERSION))
            if not gateway.swap({self._leader: 0, version: seen.format_revision}, claim):
                raise StoreBusy(f"another Nodeyard server leads {url}")
            self._sure_until = asked + LEADER_SECONDS
            renewing = Gateway(url, access, 1.0)
            threading.Thread(target=self._renew, args=(renewing,), daemon=True).start()
            self._settle()
            self._opened = opened.pop_all()

    @property
    def leads(self) -> bool:
        if time.monotonic() >= self._sure_until:
            self._closed.set()
        return not self._closed.is_set()

    def read(self, prefix: str = "") -> Iterator[tuple[str, str]]:
        self._settle()
        return EtcdSnapshot(self._gateway).read(prefix)

    def commit(self, changes: Mapping[str, str | None]) -> None:
        if any("\0" in key for key in changes):
            raise StoreError("a key cannot hold a NUL character")
        self._settle()
        transactions = list(self._transactions(changes))
        if len(transactions) > 1:
            data = json.dumps(dict(changes)).encode()
            for number, part in enumerate(_parts(data)):
                self._write([put(self._root + b"staged/parts/%08d" % number, part)])
            self._write([put(self._root + b"staged/committed", b"")])
            transactions.append([self._unstage()])
        for operations in transactions:
            self._write(operations)

    def close(self) -> None:
        self._opened.close()

    def _settle(self) -> None:
        """After a start or a failed write: move the fence, then finish or drop what is staged."""
        if self._fence:
            return
        found = self._gateway.get(self._leader)
        if not found or found.value != self._name:
            self._closed.set()
        self._fence = found.revision if found else 0
        self._write([])
        fence, self._fence = self._fence, 0
        pending = EtcdSnapshot(self._gateway).pending()
        self._fence = fence
        for operations in (*self._transactions(pending), [self._unstage()]):
            self._write(operations)

    def _unstage(self) -> dict[str, Any]:
        return delete(self._root + b"staged/", end_of(self._root + b"staged/"))

    def _write(self, operations: list[dict[str, Any]]) -> None:
        fence, self._fence = self._fence, 0
        if self.leads:
            renewal = put(self._leader, self._name, self._lease)
            self._fence = self._gateway.swap({self._leader: fence}, [renewal, *operations])
        if not self._fence:
            raise StoreBusy(f"this server no longer leads {self._gateway.url}")

    def _transactions(self, changes: Mapping[str, str | None]) -> Iterator[list[dict[str, Any]]]:
        batch: list[dict[str, Any]] = []
        size = 0
        for name, value in changes.items():
            key = self._root + b"records/" + name.encode()
            parts = [] if value is None else _parts(value.encode())
            keys = [key, *(b"%b\0%08d" % (key, number) for number in range(1, len(parts) + 1))]
            steps = [(put(k, part), len(part)) for k, part in zip(keys, parts, strict=False)]
            # The last key is the first that a longer, older value may have left.
            for operation, length in (*steps, (delete(keys[len(parts)], key + b"\1"), 0)):
                weight = length + 2 * len(key)
                if len(batch) == _OPERATIONS or size + weight > 2 * _PART_BYTES:
                    yield batch
                    batch, size = [], 0
                batch.append(operation)
                size += weight
        if batch:
            yield batch

    def _renew(self, gateway: Gateway) -> None:
        with closing(gateway):
            while not self._closed.wait(0.5) and self.leads:
                asked = time.monotonic()
                with suppress(StoreError):
                    answer = gateway.call("lease/keepalive", {"ID": str(self._lease)})
                    if self.leads:
                        self._sure_until = asked + int(answer["result"].get("TTL", 0))

    def _resign(self) -> None:
        self._closed.set()
        with suppress(StoreError):  # then the lease runs out by itself
            self._gateway.call("lease/revoke", {"ID": str(self._lease)}, repeat=False)


def _parts(data: bytes) -> list[bytes]:
    return [data[at : at + _PART_BYTES] for at in range(0, len(data) or 1, _PART_BYTES)]
