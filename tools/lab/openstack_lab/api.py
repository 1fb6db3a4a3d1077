"""A small client for the lab's own calls."""

import http.client
import json
import time
from collections.abc import Iterator, Mapping
from contextlib import closing
from typing import Any
from urllib.parse import urlencode, urlsplit

from openstack_lab.errors import LabError, logged_failure
from openstack_lab.lab import ADDRESS, Lab

# LAB_TOKEN_TTL may be short, and Keystone may have been started with a shorter one.
_RENEW_SECONDS = 10


class Api:
    """Calls as one user, in the project of the same name."""

    def __init__(self, lab: Lab, user: str) -> None:
        self._lab = lab
        self._user = user
        self._log_in()

    def call(self, service: str, method: str, path: str, body: object = None) -> Any:
        """Send bytes as they are and any other body as JSON, and return the decoded reply."""
        if time.monotonic() > self._renew_at:
            self._log_in()
        return self._send(service, method, path, body, {"X-Auth-Token": self._token})[0]

    def listing(self, service: str, path: str, kinds: str, **filters: str) -> Iterator[Any]:
        """Yield the items of every page. Glance links its pages otherwise, and gives the first."""
        query = urlencode(filters)
        while True:
            page = self.call(service, "GET", f"{path}?{query}" if query else path)
            yield from page[kinds]
            links = {link["rel"]: link["href"] for link in page.get(f"{kinds}_links", ())}
            if "next" not in links:
                return
            query = urlsplit(links["next"]).query

    def ensure(
        self, service: str, path: str, kind: str, fields: Mapping[str, object], *, key: str = "name"
    ) -> str:
        """Return the id of the object whose `key` field matches, which is created if need be."""
        # Neutron also lists other projects' objects, which may have the same name.
        filters = (
            {key: str(fields[key]), "project_id": self.project} if service == "neutron" else {}
        )
        for item in self.listing(service, path, f"{kind}s", **filters):
            if item[key] == fields[key]:
                return str(item["id"])
        return str(self.call(service, "POST", path, {kind: fields})[kind]["id"])

    def _log_in(self) -> None:
        name = {"name": self._user, "domain": {"id": "default"}}
        user = {**name, "password": self._lab.passwords[self._user]}
        identity = {"methods": ["password"], "password": {"user": user}}
        body = {"auth": {"identity": identity, "scope": {"project": name}}}
        self._renew_at = time.monotonic() + min(
            _RENEW_SECONDS, self._lab.settings.token_seconds / 2
        )
        reply, headers = self._send("keystone", "POST", "/v3/auth/tokens", body, {})
        self._token: str = headers["X-Subject-Token"]
        self.project: str = reply["token"]["project"]["id"]

    def _send(
        self, service: str, method: str, path: str, body: object, headers: Mapping[str, str]
    ) -> tuple[Any, http.client.HTTPMessage]:
        if isinstance(body, bytes):
            content_type, content = "application/octet-stream", body
        else:
            content_type = "application/json"
            content = b"" if body is None else json.dumps(body).encode()
        headers = {**headers, "Content-Type": content_type, "X-OpenStack-Nova-API-Version": "2.61"}
        what, log = f"{service}: {method} {path}", self._lab.log(service)
        connection = http.client.HTTPConnection(ADDRESS, self._lab.ports[service], timeout=120)
        try:
            with closing(connection):
                connection.request(method, path, content or None, headers)
                reply = connection.getresponse()
                text = reply.read().decode(errors="replace")
        except (OSError, http.client.HTTPException) as error:
            raise logged_failure(f"{what}: {error}", log) from None
        if reply.status >= 400:
            raise LabError(f"{what}: {reply.status} {text.strip()}; see {log}")
        return json.loads(text) if text else None, reply.headers
