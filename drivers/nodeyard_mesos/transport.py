"""One request to one server."""

import base64
import json
import ssl
from dataclasses import dataclass
from typing import Any

import requests
from urllib3.exceptions import HTTPError, NewConnectionError

from nodeyard.sdk import Context, Refusal
from nodeyard_mesos.errors import Trouble, error_for
from nodeyard_mesos.options import Service

MOST_BYTES = 256 << 20
# Leaves time for the other servers when one is switched off.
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
            raise Trouble("its answer is not JSON", arrived=True) from None


class Transport:
    """Takes the place of the Marathon client's session, and serves for Mesos too.

    It raises errors of its own, since the client's drop the cause and are logged whole.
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
            # A connection for each request: on a kept one, a failure would leave it in doubt.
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
            raise _trouble(error) from error
        if response.status_code >= 300:
            raise error_for(self._name, response.status_code, response.headers, text)
        return Answer(response.status_code, text)

    def _read(self, response: requests.Response) -> str:
        content = bytearray()
        for chunk in response.iter_content(1 << 16):
            self._context.remaining()  # the socket's time-out starts anew with each read
            content += chunk
            if len(content) > MOST_BYTES:
                raise Trouble(f"its answer is over {MOST_BYTES >> 20}MiB", arrived=True)
        return content.decode(errors="replace")


def _trouble(error: requests.RequestException) -> Trouble:
    chain: list[BaseException] = [error]
    while isinstance(chain[-1], _WRAPPERS) and (deeper := chain[-1].__context__):
        chain.append(deeper)
    unsent = any(isinstance(each, _BEFORE_SENDING) for each in chain)
    cause = getattr(chain[-1], "strerror", None) or str(chain[-1])
    return Trouble(f"{'cannot connect' if unsent else 'no answer'}: {cause}", arrived=not unsent)
