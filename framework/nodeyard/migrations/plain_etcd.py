"""Another program's keys in etcd, through its JSON gateway."""

import base64
import re
from collections.abc import Collection, Iterator, Mapping
from typing import Any

import httpx

from nodeyard.migrations.keyspace import PAGE_KEYS, Keyspace, Seen
from nodeyard.migrations.plugin import MigrationError, Values, WrongUse

_ENDPOINT = r"(?:[\w.-]+|\[[0-9a-fA-F:]+\]):[0-9]{1,5}"
_URL = re.compile(rf"etcd://({_ENDPOINT}(?:,{_ENDPOINT})*)(/[^?#]*)?", re.ASCII)


def _pack(text: str) -> str:
    return base64.b64encode(text.encode(errors="surrogateescape")).decode()


def _unpack(text: str) -> str:
    return base64.b64decode(text).decode(errors="surrogateescape")


class PlainEtcd(Keyspace):
    def __init__(self, url: str, default_prefix: str, http: httpx.Client) -> None:
        if not (parts := _URL.fullmatch(url)):
            raise WrongUse("--store takes etcd://HOST:PORT[,HOST:PORT...][/PREFIX]")
        self._endpoints, self._http = parts[1].split(","), http
        self.prefix = (parts[2] or "").rstrip("/") or default_prefix
        header = self._call("range", {"key": _pack(self.prefix), "count_only": True})["header"]
        self.identity = f"{self.prefix} in the etcd cluster {int(header['cluster_id']):x}"

    def count(self, prefix: str) -> int:
        return int(self._call("range", self._range(prefix) | {"count_only": True}).get("count", 0))

    def walk(self, prefix: str) -> Iterator[str]:
        request = self._range(prefix) | {"keys_only": True, "limit": PAGE_KEYS}
        while items := self._call("range", request).get("kvs"):
            keys = [_unpack(item["key"]) for item in items]
            yield from (key.removeprefix(self.prefix) for key in keys)
            request["key"] = _pack(keys[-1] + "\0")

    def get(self, keys: Collection[str]) -> dict[str, Seen]:
        reads = [{"request_range": self._key(key)} for key in keys]
        seen = dict.fromkeys(keys, Seen(None))
        for key, reply in zip(
            keys, self._call("txn", {"success": reads})["responses"], strict=True
        ):
            for item in reply["response_range"].get("kvs", ()):
                seen[key] = Seen(_unpack(item.get("value", "")), int(item["mod_revision"]))
        return seen

    def swap(self, seen: Mapping[str, Seen], changes: Values) -> bool:
        compare = [
            self._key(key) | {"target": "MOD", "result": "EQUAL", "mod_revision": each.revision}
            for key, each in seen.items()
        ]
        writes = [
            {"request_delete_range": self._key(key)}
            if value is None
            else {"request_put": self._key(key) | {"value": _pack(value)}}
            for key, value in changes.items()
        ]
        return bool(self._call("txn", {"compare": compare, "success": writes}).get("succeeded"))

    def _key(self, key: str) -> dict[str, Any]:
        return {"key": _pack(self.prefix + key)}

    def _range(self, prefix: str) -> dict[str, Any]:
        # The escape stands for the byte 0xff, which is past all text.
        return self._key(prefix) | {"range_end": _pack(self.prefix + prefix + "\udcff")}

    def _call(self, method: str, request: dict[str, Any]) -> Any:
        """Any request may be sent again: a swap that was made fails its comparison."""
        causes = []
        for endpoint in list(self._endpoints):
            try:
                reply = self._http.post(f"http://{endpoint}/v3/kv/{method}", json=request)
                if reply.is_success:
                    return reply.json()
                causes.append(f"{endpoint}: {reply.status_code} {reply.text[:200].strip()}")
            except (httpx.HTTPError, httpx.InvalidURL, ValueError) as error:
                causes.append(f"{endpoint}: {error}")
            self._endpoints.append(self._endpoints.pop(0))
        raise MigrationError(f"cannot use etcd at {'; '.join(causes)}")
