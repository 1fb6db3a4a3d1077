"""Sends one HTTP request to one Marathon or Mesos server."""

import base64
import json
import ssl
from dataclasses import dataclass
from typing import Any

import requests
from urllib3.exceptions import HTTPError, NewConnectionError

from nodeyard.sdk import Context, Refusal
from nodeyard_mesos.errors import ServerError, error_for
from nodeyard_mesos.options import Service

MOST_BYTES = 256 << 20
# A short connect time-out leaves time to try the other servers when one is down.
_CONNECT_SECONDS = 5.0
_WRAPPERS = (requests.RequestException, HTTPError)
_BEFORE_SENDING = (requests.ConnectTimeout, NewConnectionError, ssl.SSLCertVerificationError)


@dataclass(frozen=True)
class Answer:
    """As much of a `requests.Response` as the Marathon client uses."""

    status_code: int
    text: str

    def json(self) -> Any:
        try:
            return json.loads(self.text)
        except ValueError:
            raise ServerError("its answer is not JSON", arrived=True) from None


class Transport:
    """Sends requests to Marathon or Mesos, in place of the Marathon client's own session.

    It raises its own errors, because the client's errors lose the cause and are logged in full.
    """

    def __init__(self, name: str, service: Service, context: Context) -> None:
        self._name = name
        self._context = context
        self._ca_file = service.ca_file
        self._headers = {"Accept": "application/json", "Content-Type": "application/json"}
        if service.token:
            self._headers["Authorization"] = f"token={service.token.get_secret_value()}"
        elif service.password is not None:
            login = f"{service.username}:{service.password.get_secret_value()}"
            context.conceal(encoded := base64.b64encode(login.encode()).decode())
            self._headers["Authorization"] = f"Basic {encoded}"

    def request(
        self, method: str, url: str, params: Any = None, data: str | None = None, **_: object
    ) -> Answer:
        if self._ca_file and not self._ca_file.is_file():
            raise Refusal(f"the `ca-file` of {self._name}, {self._ca_file}, is not a file")
        self._context.throttle()
        timeout = self._context.remaining()
        try:
            # Use a new connection: if a reused one fails, the request may or may not have arrived.
            with requests.Session() as session:
                session.trust_env = False  # a .netrc would replace the credentials
                response = session.request(
                    method,
                    url,
                    params=params,
                    data=data,
                    headers=self._headers,
                    timeout=(min(timeout, _CONNECT_SECONDS), timeout),
                    verify=str(self._ca_file) if self._ca_file else True,
                    allow_redirects=False,
                    stream=True,
                )
                with response:
                    text = self._read(response)
        except requests.RequestException as error:
            raise _server_error(error) from error
        if response.status_code >= 300:
            now = self._context.clock.time()
            raise error_for(self._name, response.status_code, response.headers, text, now)
        return Answer(response.status_code, text)

    def _read(self, response: requests.Response) -> str:
        content = bytearray()
        for chunk in response.iter_content(1 << 16):
            self._context.remaining()  # checks the deadline, as the socket's restarts each read
            content += chunk
            if len(content) > MOST_BYTES:
                raise ServerError(f"its answer is over {MOST_BYTES >> 20}MiB", arrived=True)
        return content.decode(errors="replace")


def _server_error(error: requests.RequestException) -> ServerError:
    chain: list[BaseException] = [error]
    while isinstance(chain[-1], _WRAPPERS) and (deeper := chain[-1].__context__):
        chain.append(deeper)
    unsent = any(isinstance(each, _BEFORE_SENDING) for each in chain)
    cause = getattr(chain[-1], "strerror", None) or str(chain[-1])
    failure = "cannot connect" if unsent else "no answer"
    return ServerError(f"{failure}: {cause}", arrived=not unsent)
