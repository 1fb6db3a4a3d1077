"""The etcd store, which replicas share. docs/operating/replicas.md gives the layout of its keys."""

import heapq
import json
import math
import secrets
import threading
import time
from collections.abc import Collection, Iterable, Iterator, Mapping
from contextlib import ExitStack, closing, suppress
from dataclasses import asdict
from itertools import count, groupby
from typing import Any

from nodeyard.store.base import (
    FORMAT_VERSION,
    LAST_CHARACTER,
    LastingStore,
    Leader,
    Snapshot,
    StoreBusy,
    StoreError,
    StoreMissing,
    check_format,
    ranges_around,
)
from nodeyard.store.gateway import Gateway, Item, Unreachable, delete, end_of, put

LEADER_SECONDS = 5
_RENEWAL_SECONDS = 0.5
# etcd takes 128 operations and 1.5 MiB in a transaction.
_OPERATIONS = 120
_PART_BYTES = 512 << 10


class HasLeader(StoreBusy):
    def __init__(self, name: str, leader: Leader) -> None:
        super().__init__(f"the store {name} is in use by its leader ({leader})")
        self.leader = leader


class EtcdSnapshot(Snapshot):
    def __init__(
        self, gateway: Gateway, *, must_exist: bool = True, any_format: bool = False
    ) -> None:
        self._gateway, self._root = gateway, f"{gateway.prefix}/".encode()
        self._records = self._root + b"records/"
        cluster, self._revision = gateway.moment()
        self.name, self.identity = gateway.url, f"{gateway.prefix} in the etcd cluster {cluster}"
        self.fingerprint = self.identity
        found = self._get(b"format")
        damaged = StoreError(f"{self.name} is damaged, or is not a Nodeyard store")
        if not found and next(gateway.range(self._root, self._revision, page=1), None):
            raise damaged
        if not found and must_exist:
            raise StoreMissing(f"there is no store at {self.name}")
        try:
            self.format_version = int(found.value) if found else FORMAT_VERSION
        except ValueError:
            raise damaged from None
        if not any_format:
            check_format(self.name, self.format_version)
        self.format_revision = found.revision if found else 0

    def leader(self) -> Leader | None:
        if not (found := self._get(b"leader")):
            return None
        fields = _claim(found)
        return Leader(
            fields.get("host", "an unknown host"), fields.get("pid", 0), fields.get("url")
        )

    def pending(self) -> dict[str, str | None]:
        """Return a large commit's staged changes, which may not have reached the records yet."""
        if not self._get(b"staged/committed"):
            return {}
        parts = self._gateway.range(self._root + b"staged/parts/", self._revision, page=8)
        try:
            return dict(json.loads(b"".join(part.value for part in parts)))
        except ValueError:
            raise StoreError(f"{self.name} is damaged: its staged batch is incomplete") from None

    def read(self, prefix: str = "", start: str = "") -> Iterator[tuple[str, str]]:
        return self._between(max(prefix, start), prefix + LAST_CHARACTER, not (prefix or start))

    def read_except(self, prefixes: Collection[str]) -> Iterator[tuple[str, str]]:
        for start, end in ranges_around(prefixes):
            yield from self._between(start, end, grow=True)

    def _between(self, start: str, end: str, grow: bool) -> Iterator[tuple[str, str]]:
        pending, under = self.pending(), self._records
        first, last = under + start.encode(), under + end.encode()
        items = self._gateway.range(under, self._revision, start=first, end=last, grow=grow)
        stored = (item for item in self._joined(items) if item[0] not in pending)
        staged = sorted(
            (key, value)
            for key, value in pending.items()
            if value is not None and start <= key < end
        )
        return heapq.merge(stored, staged)

    def get(self, keys: Collection[str]) -> dict[str, str]:
        whole = (self._records + key.encode() for key in keys)
        items = self._gateway.get_spans(((key, key + b"\1") for key in whole), self._revision)
        found = dict(self._joined(items)) | self.pending()
        return {key: value for key in keys if (value := found.get(key)) is not None}

    def _get(self, name: bytes) -> Item | None:
        return self._gateway.get(self._root + name, self._revision)

    def _joined(self, items: Iterable[Item]) -> Iterator[tuple[str, str]]:
        for key, parts in groupby(items, lambda item: item.key.partition(b"\0")[0]):
            value = b"".join(part.value for part in parts)
            yield key[len(self._records) :].decode(errors="replace"), value.decode(errors="replace")


class EtcdStore(LastingStore):
    """Leads from when it is opened until its etcd lease may have expired, and never again.

    Each write checks the leader key's revision (the fence) and rewrites that key. This blocks a
    former leader, and makes it safe to resend a write whose response was lost.
    """

    def __init__(
        self,
        gateway: Gateway,
        url: str | None = None,
        *,
        create: bool = True,
        any_format: bool = False,
    ) -> None:
        """`url` is where this server listens. The caller closes `gateway` after the store."""
        self._gateway, self._root = gateway, f"{gateway.prefix}/".encode()
        self._leader, self._format = self._root + b"leader", self._root + b"format"
        self._claim = asdict(Leader(url=url)) | {"turn": secrets.token_hex(8)}
        self._closed, self._leads_until = threading.Event(), -math.inf
        self._writes, self._fence = count(), 0
        self._multipart: set[str] | None = None
        """The records that may be split over several keys, or None until `read_except` has run."""
        self._unread: tuple[str, ...] = ()
        """The prefixes that it left out, under which any record may be split."""

        seen = EtcdSnapshot(gateway, must_exist=not create, any_format=any_format)
        self.name, self.identity, self.fingerprint = seen.name, seen.identity, seen.fingerprint
        self.format_version = seen.format_version
        if leader := seen.leader():
            raise HasLeader(self.name, leader)
        with ExitStack() as opened:
            asked = time.monotonic()
            self._lease = int(gateway.call("lease/grant", {"TTL": LEADER_SECONDS})["ID"])
            opened.callback(self._resign)
            first = [] if seen.format_revision else [put(self._format, b"%d" % FORMAT_VERSION)]
            if not self._swap({self._leader: 0, self._format: seen.format_revision}, first):
                raise StoreBusy(f"the store {self.name} is in use by its leader")
            self._leads_until = asked + LEADER_SECONDS
            threading.Thread(target=self._renew, args=(gateway.twin(1.0),), daemon=True).start()
            self._recover()
            self._opened = opened.pop_all()

    @property
    def leads(self) -> bool:
        if time.monotonic() >= self._leads_until:
            self._closed.set()
        return not self._closed.is_set()

    def read(self, prefix: str = "", start: str = "") -> Iterator[tuple[str, str]]:
        self._recover()
        return self._snapshot().read(prefix, start)

    def read_except(self, prefixes: Collection[str]) -> Iterator[tuple[str, str]]:
        self._recover()
        self._unread = tuple(prefixes)
        return self._tracking_multipart(self._snapshot().read_except(prefixes), self._fence)

    def _tracking_multipart(
        self, items: Iterable[tuple[str, str]], fence: int
    ) -> Iterator[tuple[str, str]]:
        found = set()
        for key, value in items:
            if 4 * len(value) > _PART_BYTES:
                found.add(key)
            yield key, value
        if self._fence == fence:
            self._multipart = found

    def get(self, keys: Collection[str]) -> dict[str, str]:
        self._recover()
        return self._snapshot().get(keys)

    def commit(self, changes: Mapping[str, str | None]) -> None:
        if any("\0" in key for key in changes):
            raise StoreError("a key cannot hold a NUL character")
        self._recover()
        transactions = list(self._transactions(changes))
        if len(transactions) > 1:
            data = json.dumps(dict(changes)).encode()
            for number, part in enumerate(_parts(data)):
                self._write([put(self._root + b"staged/parts/%08d" % number, part)])
            self._write([put(self._root + b"staged/committed", b"")])
            transactions.append([self._unstage()])
        for operations in transactions:
            self._write(operations)

    def set_format(self, version: int) -> None:
        self._recover()
        self._write([put(self._format, b"%d" % version)])
        self.format_version = version

    def close(self) -> None:
        self._opened.close()

    def _snapshot(self) -> EtcdSnapshot:
        return EtcdSnapshot(self._gateway, any_format=True)  # only a leader changes the format

    def _recover(self) -> None:
        """After a start or a failed write, fence off late writes, then finish or drop staging."""
        if self._fence:
            return
        self._fence = self._own_revision(self._gateway)
        self._write([])
        fence, self._fence = self._fence, 0
        pending = self._snapshot().pending()
        self._fence = fence
        for operations in (*self._transactions(pending), [self._unstage()]):
            self._write(operations)

    def _unstage(self) -> dict[str, Any]:
        return delete(self._root + b"staged/", end_of(self._root + b"staged/"))

    def _write(self, operations: list[dict[str, Any]]) -> None:
        fence, self._fence = self._fence, 0
        if self.leads:
            self._fence = self._swap({self._leader: fence}, operations)
        if self._fence:
            return
        if self.leads and self._own_revision(self._gateway):
            raise Unreachable(f"an earlier write reached {self.name} late")
        raise StoreBusy(f"this server no longer leads {self.name}")

    def _swap(self, expected: Mapping[bytes, int], operations: list[dict[str, Any]]) -> int:
        """Return the leader key's new revision, or 0 if nothing was written."""
        claim = json.dumps(self._claim | {"write": next(self._writes)}).encode()
        operations = [put(self._leader, claim, self._lease), *operations]
        if revision := self._gateway.swap(expected, operations):
            return revision
        found = self._gateway.get(self._leader)  # an attempt on another member may have succeeded
        return found.revision if found and found.value == claim else 0

    def _own_revision(self, gateway: Gateway) -> int:
        """Return the leader key's revision. If another process holds it, stop leading, with 0."""
        found = gateway.get(self._leader)
        if found and _claim(found).get("turn") == self._claim["turn"]:
            return found.revision
        self._closed.set()
        return 0

    def _transactions(self, changes: Mapping[str, str | None]) -> Iterator[list[dict[str, Any]]]:
        batch: list[dict[str, Any]] = []
        size = 0
        for name, value in changes.items():
            key = self._root + b"records/" + name.encode()
            parts = [] if value is None else _parts(value.encode())
            keys = [key, *(b"%b\0%08d" % (key, number) for number in range(1, len(parts) + 1))]
            steps = [(put(k, part), len(part)) for k, part in zip(keys, parts, strict=False)]
            if self._multipart is not None and len(parts) > 1:
                self._multipart.add(name)
            is_unknown = self._multipart is None or name.startswith(self._unread)
            if not parts or is_unknown or name in (self._multipart or ()):
                # Delete any further parts that a longer, older value left behind.
                steps.append((delete(keys[len(parts)], key + b"\1"), 0))
            for operation, length in steps:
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
            while not self._closed.wait(_RENEWAL_SECONDS) and self.leads:
                asked = time.monotonic()
                with suppress(StoreError):
                    answer = gateway.call("lease/keepalive", {"ID": str(self._lease)})
                    # Also read the leader key: the etcd lease survives the key's deletion, and a
                    # partitioned member may renew the lease but cannot answer this read.
                    if self._own_revision(gateway) and self.leads:
                        self._leads_until = asked + int(answer["result"].get("TTL", 0))

    def _resign(self) -> None:
        # In an outage, trying every member would only hold up the caller.
        once = not self.leads
        self._closed.set()
        with suppress(StoreError):  # then the lease runs out by itself
            self._gateway.call("lease/revoke", {"ID": str(self._lease)}, once=once)


def share_token(gateway: Gateway, own: str) -> str:
    """Return the replicas' shared admin token, storing `own` if they have none yet.

    The token is kept outside the records, so that no export contains it.
    """
    key = f"{gateway.prefix}/admin-token".encode()
    while not (found := gateway.get(key)) or not found.value.strip():
        gateway.swap({key: found.revision if found else 0}, [put(key, own.encode())])
    return found.value.decode(errors="replace").strip()


def _claim(leader: Item) -> dict[str, Any]:
    try:
        return dict(json.loads(leader.value))
    except (ValueError, TypeError):
        return {}


def _parts(data: bytes) -> list[bytes]:
    return [data[at : at + _PART_BYTES] for at in range(0, len(data) or 1, _PART_BYTES)]
