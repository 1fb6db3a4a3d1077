"""JSON requests to a forge. No error holds a request's credential, or a successful reply."""

import json
import ssl
import time
import urllib.request
from collections.abc import Mapping
from dataclasses import dataclass, field
from email.message import Message
from functools import cached_property
from http.client import HTTPException
from pathlib import Path
from typing import Any, TypeVar
from urllib.parse import urlsplit

from pydantic import BaseModel, ValidationError

from nodeyard import __version__
from nodeyard.sdk import DriverError, RateLimited
from nodeyard.sdk.http import json_object, retry_after
from nodeyard.util import limits
from nodeyard.util.text import printable, shorten

M = TypeVar("M", bound=BaseModel)

_CALL_SECONDS = 30.0


@dataclass(frozen=True, slots=True)
class Reply:
    request: str
    status: int
    headers: Message = field(repr=False)
    body: bytes = field(repr=False)
    secrets: list[str] = field(repr=False)

    def expect(self, *statuses: int) -> "Reply":
        if self.status not in statuses:
            raise DriverError(self.complaint())
        return self

    def read(self, shape: type[M], status: int = 200) -> M:
        try:
            return shape.model_validate_json(self.expect(status).body)
        except ValidationError:
            raise DriverError(f"{self.request} gave an empty or unexpected reply") from None

    def complaint(self) -> str:
        text = ""
        if self.status >= 400:
            error = json_object(self.body)
            parts = (str(error[key]) for key in ("typeName", "message") if key in error)
            text = ": ".join(parts) or self.body.decode(errors="replace")
        # GitHub's support asks for this id.
        if request_id := self.headers["ActivityId"] or self.headers["X-GitHub-Request-Id"]:
            text = f"(request {request_id}) {text}"
        for secret in self.secrets:
            text = text.replace(secret, "***")
        text = shorten(printable(" ".join(text[:2000].split())), 400)
        return f"{self.request} gave status {self.status}{text and ': '}{text}"


class _TakeEveryStatus(urllib.request.HTTPErrorProcessor):
    """It also keeps redirects from being followed, which would send the token elsewhere."""

    def http_response(self, request: Any, response: Any) -> Any:
        return response

    https_response = http_response


class Http:
    def __init__(self, ca: Path | None) -> None:
        self._ca = ca

    @cached_property
    def _opener(self) -> urllib.request.OpenerDirector:
        tls = urllib.request.HTTPSHandler(context=ssl.create_default_context(cafile=self._ca))
        return urllib.request.build_opener(tls, _TakeEveryStatus)

    def send(
        self,
        method: str,
        url: str,
        login: Mapping[str, str],
        body: object = None,
        *,
        headers: Mapping[str, str] | None = None,
        seconds: float = _CALL_SECONDS,
    ) -> Reply:
        """`login` has the headers that are secret. Raises DriverError if there is no reply."""
        parts = urlsplit(url)
        what = f"{method} {parts.scheme}://{parts.netloc}{parts.path}"
        if parts.scheme not in ("http", "https"):
            raise DriverError(f"{what} is not an HTTP request")
        usual = {"Content-Type": "application/json", "User-Agent": f"nodeyard/{__version__}"}
        data = None if body is None else json.dumps(body).encode()
        try:
            all_headers = {**usual, **(headers or {}), **login}
            request = urllib.request.Request(url, data, all_headers, method=method)
            with self._opener.open(request, timeout=seconds) as response:
                content = response.read(limits.FORGE_REPLY_BYTES + 1)
        except (OSError, HTTPException) as error:
            raise DriverError(f"{what} failed: {getattr(error, 'reason', error)}") from None
        except ValueError:  # its message would quote the header
            raise DriverError(f"{what} failed: its URL or its token is malformed") from None
        if len(content) > limits.FORGE_REPLY_BYTES:
            raise DriverError(f"{what} gave more than {limits.FORGE_REPLY_BYTES >> 20} MiB")
        secrets = [value.rpartition(" ")[2] for value in login.values()]
        content = content.removeprefix(b"\xef\xbb\xbf")
        reply = Reply(what, response.status, response.headers, content, secrets)
        _raise_if_limited(reply)
        return reply


def _raise_if_limited(reply: Reply) -> None:
    headers, now = reply.headers, time.time()
    wait, reset = retry_after(headers["Retry-After"], now), headers["X-RateLimit-Reset"] or ""
    if wait is None and headers["X-RateLimit-Remaining"] == "0" and reset.isdecimal():
        wait = max(float(reset) - now, 0.0)
    says_so = wait is not None or b"rate limit" in reply.body[:2000].lower()
    if reply.status == 429 or (reply.status == 403 and says_so):
        raise RateLimited(reply.complaint(), retry_after=60.0 if wait is None else wait)
