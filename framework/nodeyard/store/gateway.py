"""A connection to etcd's HTTP gateway.

etcd3gw knows one endpoint, no login and no paging, so those are added here.
"""

import json
import re
from base64 import b64decode, b64encode
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, NamedTuple

from nodeyard.store.base import StoreError

_ENDPOINT = re.compile(r"(?:\[([0-9A-Fa-f:.]+)\]|([A-Za-z0-9.-]+)):([0-9]{1,5})")
_PASSING = ("requested lease not found", "too many requests")
_STALE_LOGIN = ("invalid auth token", "revision of auth store is old")


@dataclass(frozen=True, slots=True)
class Access:
    tls: bool = False
    ca: Path | None = None
    cert: Path | None = None
    key: Path | None = None
    user: str | None = None
    password: str | None = field(default=None, repr=False)


class Item(NamedTuple):
    key: bytes
    value: bytes
    revision: int
    """When it was last written."""


class Unreachable(StoreError):
    """No member answered. It may pass."""


def encode(data: bytes) -> str:
    return b64encode(data).decode()


def end_of(prefix: bytes) -> bytes:
    """Return the first key after all that start with `prefix`, which is UTF-8."""
    return prefix[:-1] + bytes([prefix[-1] + 1]) if prefix else b"\0"


def put(key: bytes, value: bytes, lease: int = 0) -> dict[str, Any]:
    return {"request_put": {"key": encode(key), "value": encode(value), "lease": str(lease)}}


def delete(key: bytes, end: bytes = b"") -> dict[str, Any]:
    return {"request_delete_range": {"key": encode(key), "range_end": encode(end)}}


class Gateway:
    """Keys are whole: callers add `prefix`, which is `/PREFIX` or empty."""

    def __init__(self, url: str, access: Access | None = None, timeout: float = 5.0) -> None:
        addresses, _, path = url.removeprefix("etcd://").partition("/")
        found = [match for each in addresses.split(",") if (match := _ENDPOINT.fullmatch(each))]
        if not url.startswith("etcd://") or len(found) <= addresses.count(","):
            raise StoreError("an etcd URL looks like etcd://HOST:PORT[,HOST:PORT…]/PREFIX")
        try:
            from etcd3gw.client import Etcd3Client
        except ImportError:
            raise StoreError("etcd needs an extra: pip install 'nodeyard[etcd]'") from None
        self.url, self.prefix = url, f"/{path.strip('/')}".rstrip("/")
        self._access = access = access or Access()
        self._clients = [
            Etcd3Client(
                match[1] or match[2],
                int(match[3]),
                "https" if access.tls else "http",
                ca_cert=str(access.ca) if access.ca else None,
                cert_key=str(access.key) if access.key else None,
                cert_cert=str(access.cert) if access.cert else None,
                timeout=timeout,
                api_path="/v3/",
            )
            for match in found
        ]
        for client in self._clients:
            client.session.trust_env = False  # or a proxy or CA bundle there overrides ours

    def close(self) -> None:
        for client in self._clients:
            client.session.close()

    def revision(self) -> int:
        key = encode(f"{self.prefix}/".encode())
        return int(self.call("kv/range", {"key": key})["header"]["revision"])

    def get(self, key: bytes, revision: int = 0) -> Item | None:
        answer = self.call("kv/range", {"key": encode(key), "revision": revision})
        return next(_items(answer), None)

    def range(
        self, prefix: bytes, revision: int = 0, *, start: bytes = b"", page: int = 500
    ) -> Iterator[Item]:
        """Yield the items under `prefix` in order, all as of `revision` or of the first page."""
        start = start or prefix or b"\0"
        while True:
            span = {"key": encode(start), "range_end": encode(end_of(prefix))}
            answer = self.call("kv/range", span | {"revision": revision, "limit": page})
            revision = revision or int(answer["header"]["revision"])
            for item in _items(answer):
                start = item.key + b"\0"
                yield item
            if not answer.get("more"):
                return

    def swap(self, expected: Mapping[bytes, int], operations: Sequence[dict[str, Any]]) -> int:
        """Apply `operations` if each key has its expected revision, where 0 means absent.

        Returns the new revision, or 0 if a key differed. After an error the outcome is unknown.
        """
        compare = [
            {"key": encode(key), "target": "MOD", "result": "EQUAL", "mod_revision": revision}
            for key, revision in expected.items()
        ]
        answer = self.call("kv/txn", {"compare": compare, "success": operations}, repeat=False)
        return int(answer["header"]["revision"]) if answer.get("succeeded") else 0

    def call(self, path: str, body: dict[str, Any], *, repeat: bool = True) -> Any:
        """Try each member in turn. Without `repeat`, stop at one that may have acted."""
        from etcd3gw import exceptions as errors

        passing = (errors.ConnectionFailedError, errors.ConnectionTimeoutError)
        for _ in range(len(self._clients)):
            try:
                answer = self._post(path, body)
                if "error" not in answer:  # a stream reports its failure in a 200
                    return answer
                cause = str(answer["error"])
            except errors.Etcd3Exception as error:
                cause = _cause(error.detail_text or "")
                passes = isinstance(error, (*passing, errors.InternalServerError))
                if not (passes or any(each in cause for each in _PASSING)):
                    raise StoreError(f"{self.url} refused: {cause}") from None
            except OSError as error:
                cause = str(error)
            self._clients.append(self._clients.pop(0))
            if not repeat and "Connection refused" not in cause:
                break
        raise Unreachable(f"cannot reach {self.url}: {cause}")

    def _post(self, path: str, body: dict[str, Any]) -> Any:
        from etcd3gw.exceptions import Etcd3Exception

        client, access = self._clients[0], self._access
        if not access.user or "Authorization" in client.session.headers:
            try:
                return client.post(client.get_url(path), json=body)
            except Etcd3Exception as error:
                if not (access.user and any(x in str(error.detail_text) for x in _STALE_LOGIN)):
                    raise
        client.session.headers.pop("Authorization", None)
        login = {"name": access.user, "password": access.password}
        answer = client.post(client.get_url("auth/authenticate"), json=login)
        client.session.headers["Authorization"] = answer["token"]
        return client.post(client.get_url(path), json=body)


def _items(answer: Any) -> Iterator[Item]:
    for each in answer.get("kvs", ()):
        value = b64decode(each.get("value", ""))
        yield Item(b64decode(each["key"]), value, int(each["mod_revision"]))


def _cause(text: str) -> str:
    try:
        return str(json.loads(text)["message"])
    except (ValueError, KeyError, TypeError):
        return "Connection refused" if "Connection refused" in text else text.strip()[:400]
