"""A connection to etcd's HTTP gateway.

etcd3gw handles one endpoint, with no login or paging, so this module adds those.
"""

import json
import re
import ssl
from base64 import b64decode, b64encode
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, NamedTuple

from nodeyard.store.base import StoreError

_ENDPOINT = re.compile(r"(?:\[([0-9A-Fa-f:.]+)\]|([A-Za-z0-9.-]+)):([0-9]{1,5})")
_URL = re.compile(r"etcd://([^/]{1,2000})(/[^@?#\s]{0,1010})?")
# etcd errors that clear up by themselves, so the request is worth retrying.
_TRANSIENT = (
    "requested lease not found",
    "too many requests",
    "database space exceeded",
    "revision has been compacted",
    "context canceled",
    # etcd 3.6 answers these with 400, where earlier versions answer 503.
    "rpc not supported for learner",
    "not capable",
)
_NO_ROUTE = "404 page not found"
_GATEWAY_OFF = (
    "etcd's HTTP gateway is off, or this is not its client port (Nodeyard needs "
    "--enable-grpc-gateway=true)"
)
_SMALL_PAGE_BYTES, _MOST_PAGE_ITEMS = 1 << 20, 4_000
_STALE_LOGIN = ("invalid auth token", "revision of auth store is old")
_SYSTEM_CAUSE = re.compile(r"\[(?:Errno -?[0-9]+|(SSL: \w+))\] ([^'\"()]+)")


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
    """The revision at which the key was last written."""


class Unreachable(StoreError):
    """No member of the etcd cluster could serve the request. A later attempt may succeed."""


class BadURL(StoreError):
    """The etcd URL is malformed. The message leaves it out, since it may hold a password."""


def encode(data: bytes) -> str:
    return b64encode(data).decode()


def end_of(prefix: bytes) -> bytes:
    """Return the first key after all that start with `prefix`, which is UTF-8."""
    return prefix[:-1] + bytes([prefix[-1] + 1])


def put(key: bytes, value: bytes, lease: int = 0) -> dict[str, Any]:
    return {"request_put": {"key": encode(key), "value": encode(value), "lease": str(lease)}}


def delete(key: bytes, end: bytes = b"") -> dict[str, Any]:
    return {"request_delete_range": _span(key, end)}


class Gateway:
    """An etcd client for one thread at a time. Callers put `prefix` before their keys."""

    def __init__(
        self,
        url: str,
        access: Access | None = None,
        timeout: float = 10.0,
        default_prefix: str = "",
    ) -> None:
        """`timeout` is for each member that a request is tried on."""
        endpoints, prefix = _split(url)
        try:
            from etcd3gw.client import Etcd3Client
            from requests.adapters import HTTPAdapter
        except ImportError:
            raise StoreError("etcd needs an extra: pip install 'nodeyard[etcd]'") from None
        self.url, self.prefix = url, prefix or default_prefix
        self._access = access = access or Access()
        _check_files(access)
        self._first = 0
        self._clients = [
            Etcd3Client(
                host,
                port,
                "https" if access.tls else "http",
                ca_cert=str(access.ca) if access.ca else None,
                cert_key=str(access.key) if access.key else None,
                cert_cert=str(access.cert) if access.cert else None,
                timeout=timeout,
                api_path="/v3/",
            )
            for host, port in endpoints
        ]
        for client in self._clients:
            client.session.trust_env = False  # or the environment's proxy and CA bundle would apply
            if access.tls:
                adapter = HTTPAdapter()
                adapter.init_poolmanager(1, 1, ssl_context=_tls(access))
                client.session.mount("https://", adapter)

    def close(self) -> None:
        for client in self._clients:
            client.session.close()

    def twin(self, timeout: float) -> "Gateway":
        """Return a copy for another thread, which starts at the member that last responded."""
        twin = Gateway(self.url, self._access, timeout, self.prefix)
        twin._first = self._first
        return twin

    def moment(self) -> tuple[str, int]:
        """Return the id of the etcd cluster, and its revision now."""
        key = encode(f"{self.prefix}/".encode())
        header = self.call("kv/range", {"key": key})["header"]
        return f"{int(header['cluster_id']):x}", int(header["revision"])

    def count(self, prefix: bytes) -> int:
        request = _span(prefix, end_of(prefix)) | {"count_only": True}
        return int(self.call("kv/range", request).get("count", 0))

    def get(self, key: bytes, revision: int = 0) -> Item | None:
        answer = self.call("kv/range", {"key": encode(key), "revision": revision})
        return next(_items(answer), None)

    def get_spans(self, spans: Iterable[tuple[bytes, bytes]], revision: int = 0) -> list[Item]:
        """Read up to 128 ranges atomically. Each is a start and an end, or b"" for one key."""
        reads = [{"request_range": _span(*span) | {"revision": revision}} for span in spans]
        answers = self.call("kv/txn", {"success": reads}).get("responses", ())
        return [item for answer in answers for item in _items(answer["response_range"])]

    def range(
        self,
        prefix: bytes,
        revision: int = 0,
        *,
        start: bytes = b"",
        end: bytes = b"",
        page: int = 500,
        keys_only: bool = False,
        grow: bool = False,
    ) -> Iterator[Item]:
        """Yield the items under `prefix` in order, at `revision` or else at each page's latest.

        etcd scans all remaining keys for each page, so `grow` doubles the size of small pages.
        """
        start = max(start, prefix)
        how = {"revision": revision, "limit": page, "keys_only": keys_only}
        while True:
            answer = self.call("kv/range", _span(start, end or end_of(prefix)) | how)
            size = 0
            for item in _items(answer):
                start, size = item.key + b"\0", size + len(item.value)
                yield item
            if not answer.get("more"):
                return
            if grow and size < _SMALL_PAGE_BYTES:
                how["limit"] = min(2 * how["limit"], _MOST_PAGE_ITEMS)

    def swap(self, expected: Mapping[bytes, int], operations: Sequence[dict[str, Any]]) -> int:
        """Apply `operations` if each key has its expected revision, where 0 means absent.

        Returns the new revision, or 0 if a key differed. This same swap may have changed the key,
        if it was resent after a lost response. After an error the outcome is unknown.
        """
        compare = [
            {"key": encode(key), "target": "MOD", "result": "EQUAL", "mod_revision": revision}
            for key, revision in expected.items()
        ]
        answer = self.call("kv/txn", {"compare": compare, "success": operations})
        return int(answer["header"]["revision"]) if answer.get("succeeded") else 0

    def call(self, path: str, body: dict[str, Any], *, once: bool = False) -> Any:
        """Send a request to each member in turn until one serves it. It must be safe to repeat."""
        from etcd3gw import exceptions as errors

        transient = errors.ConnectionFailedError, errors.ConnectionTimeoutError
        causes = []
        for _ in range(1 if once else len(self._clients)):
            client = self._clients[self._first]
            try:
                return self._post(client, path, body)
            except errors.Etcd3Exception as error:
                cause = _cause(error.detail_text or "")
                is_transient = isinstance(error, (*transient, errors.InternalServerError))
                if cause == _NO_ROUTE:
                    cause = _GATEWAY_OFF
                elif not (is_transient or any(each in cause for each in _TRANSIENT)):
                    raise StoreError(f"{self.url} refused: {cause}") from None
            except OSError as error:
                cause = _cause(str(error))
            causes.append(cause)
            self._first = (self._first + 1) % len(self._clients)
        # If no member has a gateway, waiting cannot help.
        kind = StoreError if causes.count(_GATEWAY_OFF) == len(self._clients) else Unreachable
        raise kind(f"cannot use {self.url}: {'; '.join(dict.fromkeys(causes))}")

    def _post(self, client: Any, path: str, body: dict[str, Any]) -> Any:
        from etcd3gw.exceptions import Etcd3Exception

        access, headers = self._access, client.session.headers
        if not access.user or "Authorization" in headers:
            try:
                return _send(client, path, body)
            except Etcd3Exception as error:
                if not (access.user and any(x in str(error.detail_text) for x in _STALE_LOGIN)):
                    raise
        headers.pop("Authorization", None)
        login = {"name": access.user, "password": access.password}
        headers["Authorization"] = _send(client, "auth/authenticate", login)["token"]
        return _send(client, path, body)


def _split(url: str) -> tuple[list[tuple[str, int]], str]:
    """Return the endpoints and the prefix."""
    if parts := _URL.fullmatch(url):
        found = [_ENDPOINT.fullmatch(each) for each in parts[1].split(",")]
        endpoints = [(x[1] or x[2], int(x[3])) for x in found if x and int(x[3]) < 65536]
        if len(endpoints) == len(found) and url.isprintable():
            return endpoints, f"/{(parts[2] or '').strip('/')}".rstrip("/")
    raise BadURL(
        "an etcd URL looks like etcd://HOST:PORT[,HOST:PORT…]/PREFIX; a login goes under `etcd` "
        "in the config"
    )


def _tls(access: Access) -> ssl.SSLContext:
    """Return a context that trusts what etcdctl trusts, whatever the version of Python.

    The files of `access` are loaded into it for each connection, so a renewed certificate is used.
    """
    context = ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT)
    context.verify_flags |= ssl.VERIFY_X509_PARTIAL_CHAIN  # the authority need not be a root
    context.hostname_checks_common_name = False
    if not access.ca:
        context.load_default_certs()
    return context


def _check_files(access: Access) -> None:
    """Check the TLS files now, or a bad one would look like an outage and be retried forever."""
    context = ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT)
    try:
        if access.ca:
            what = f"the certificate {access.ca}"
            context.load_verify_locations(access.ca)
        if access.cert:
            what = f"the certificate {access.cert} with the key {access.key}"
            context.load_cert_chain(access.cert, access.key, password="")
    except ssl.SSLError as error:
        cause = "they do not match" if "MISMATCH" in str(error) else "expected unencrypted PEM"
        raise StoreError(f"cannot use {what} for etcd: {cause}") from None
    except OSError as error:
        raise StoreError(f"cannot use {what} for etcd: {error.strerror}") from None


def _send(client: Any, path: str, body: dict[str, Any]) -> Any:
    from etcd3gw.exceptions import ConnectionFailedError

    match client.post(client.get_url(path), json=body):
        case {"error": error}:  # a stream reports its failure in a 200
            raise ConnectionFailedError(json.dumps(error))
        case {"header": _} | {"result": _} as answer:
            return answer
    raise ConnectionFailedError("the answer is not etcd's")


def _span(key: bytes, end: bytes) -> dict[str, Any]:
    return {"key": encode(key), "range_end": encode(end)}


def _items(answer: Any) -> Iterator[Item]:
    for each in answer.get("kvs", ()):
        value = b64decode(each.get("value", ""))
        yield Item(b64decode(each["key"]), value, int(each["mod_revision"]))


def _cause(text: str) -> str:
    try:
        answer = json.loads(text)
        return str(answer["message"] if "message" in answer else answer["error"]["message"])
    except (ValueError, KeyError, TypeError):
        # requests wraps the cause in several layers of its own objects.
        if found := _SYSTEM_CAUSE.search(text):
            return ": ".join(filter(None, found.groups())).strip()
        return "timed out" if "timed out" in text else " ".join(text.split())[:400]
