"""Connections to one API server. Importing this module imports the library."""

import ssl
import time
from typing import Any
from urllib.parse import unquote, urlsplit

import urllib3
from kubernetes.client import Configuration
from kubernetes.client.exceptions import ApiException
from kubernetes.client.rest import RESTClientObject, should_bypass_proxies

from nodeyard.sdk import AuthFailed, DriverError
from nodeyard_kubernetes.errors import error_for
from nodeyard_kubernetes.login import Login

MOST_BYTES = 256 << 20

_LOOPBACK = "localhost,127.0.0.0/8,::1"
_CONNECTIONS = 1024  # they are opened as needed


class Transport:
    """It stays below the library's models, which are slow and refuse fields newer than they are."""

    def __init__(self, login: Login) -> None:
        self.server = login.server
        self.server_name = login.server_name
        self.tls = login.tls()
        settings = Configuration(
            host=login.server,
            retries=False,  # also stops redirects, and the waits for Retry-After
            verify_ssl=login.verifies,
            tls_server_name=login.server_name,
            connection_pool_maxsize=_CONNECTIONS,
        )
        # As in kubectl, the environment's proxy is not for loopback, and a named one is for all.
        direct = should_bypass_proxies(login.server, f"{settings.no_proxy or ''},{_LOOPBACK}")
        self.proxy = settings.proxy = login.proxy or (None if direct else settings.proxy)
        settings.no_proxy, settings.keep_alive = None, True
        if (proxy := urlsplit(self.proxy or "")).username:
            who = unquote(f"{proxy.username}:{proxy.password or ''}")
            settings.proxy_headers = urllib3.make_headers(proxy_basic_auth=who)
        self._client: Any = RESTClientObject(settings)
        self._client.pool_manager.connection_pool_kw["ssl_context"] = self.tls

    def send(
        self, method: str, target: str, headers: dict[str, str], body: object, timeout: float
    ) -> bytes:
        """Make one request, once. Return the answer's body, or raise a typed error."""
        deadline = time.monotonic() + timeout
        try:
            answer = self._client.request(
                method, self.server + target, headers, body, _request_timeout=timeout
            ).response
            with answer:
                content = _read(answer, deadline)
        except (urllib3.exceptions.HTTPError, ApiException, OSError) as error:
            raise self.failure(error) from None
        if not 200 <= answer.status < 300:
            raise error_for(answer.status, content, answer.headers.get("Retry-After"))
        return content

    def failure(self, error: BaseException) -> Exception:
        """Name the root of a fault in the network, which the libraries wrap several times."""
        while not isinstance(error, OSError) and (inner := error.__cause__ or error.__context__):
            error = inner
        if isinstance(error, TimeoutError):
            return TimeoutError(f"the API server {self.server} did not answer in time")
        if isinstance(error, ssl.SSLCertVerificationError):
            return AuthFailed(
                f"the certificate of {self.server} is not trusted: {error.verify_message}"
            )
        cause = getattr(error, "strerror", None) or error
        return DriverError(f"no answer from the API server {self.server}: {cause}")

    def close(self) -> None:
        pools = self._client.pool_manager.pools
        for key in pools.keys():  # noqa: SIM118 (it refuses iteration)
            pools[key].close()
        self._client.close()


def _read(answer: urllib3.HTTPResponse, deadline: float) -> bytes:
    """The library's time-out is for each read, so an answer that trickles would outlast it."""
    content = bytearray()
    while True:
        if (left := deadline - time.monotonic()) <= 0:
            raise TimeoutError
        if socket := getattr(answer.connection, "sock", None):
            socket.settimeout(left)
        if not (part := answer.read1(1 << 20)):
            return bytes(content)
        content += part
        if len(content) > MOST_BYTES:
            raise DriverError(f"an answer passed the limit of {MOST_BYTES >> 20}MiB")
