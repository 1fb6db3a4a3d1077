"""HTTP connections to one API server. Import this late: it loads the `kubernetes` library."""

import ssl
import time
from typing import Any
from urllib.parse import urlsplit
from urllib.request import getproxies

import urllib3
from kubernetes.client import Configuration
from kubernetes.client.exceptions import ApiException
from kubernetes.client.rest import RESTClientObject, should_bypass_proxies

from nodeyard.sdk import AuthFailed, DriverError, Rejected
from nodeyard_kubernetes.errors import error_for
from nodeyard_kubernetes.login import Login
from nodeyard_kubernetes.proxies import Proxy

MOST_BYTES = 256 << 20

_LOOPBACK = "localhost,127.0.0.0/8,::1"
_CONNECTIONS = 1024  # they are opened as needed


class Transport:
    """Sends raw requests. The library's models are slow, and refuse unknown fields."""

    def __init__(self, login: Login) -> None:
        self.server = login.server
        self.server_name = login.server_name
        self.tls = login.tls()
        self.proxy = proxy = login.proxy or _proxy_of_the_environment(login.server)
        self.proxy_tls = None
        if proxy and proxy.scheme == "https":
            # kubectl checks a proxy against the kubeconfig's authority too.
            self.proxy_tls = login.tls()
            self.proxy_tls.load_default_certs()
        settings = Configuration(
            host=login.server,
            retries=False,  # also stops redirects, and the waits for Retry-After
            verify_ssl=login.verifies,
            tls_server_name=login.server_name,
            connection_pool_maxsize=_CONNECTIONS,
        )
        settings.proxy = proxy.python_url() if proxy else None
        settings.proxy_ssl_context = self.proxy_tls
        settings.no_proxy, settings.keep_alive = None, True
        if proxy and proxy.has_login and proxy.scheme != "socks5":
            who = f"{proxy.user}:{proxy.password}"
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
        """Convert a network error to a typed one that names its root cause."""
        while not isinstance(error, OSError) and (inner := error.__cause__ or error.__context__):
            error = inner
        error = getattr(error, "socket_err", None) or error  # PySocks keeps the cause here
        server = f"{self.server} through the proxy {self.proxy}" if self.proxy else self.server
        if isinstance(error, TimeoutError):
            return TimeoutError(f"the API server {server} did not answer in time")
        if isinstance(error, ssl.SSLCertVerificationError):
            return AuthFailed(f"the certificate of {server} is not trusted: {error.verify_message}")
        cause = getattr(error, "strerror", None) or error
        return DriverError(f"no answer from the API server {server}: {cause}")

    def close(self) -> None:
        pools = self._client.pool_manager.pools
        for key in pools.keys():  # noqa: SIM118 (it refuses iteration)
            pools[key].close()
        self._client.close()


def _proxy_of_the_environment(server: str) -> Proxy | None:
    """As in kubectl, loopback bypasses this proxy, and `ALL_PROXY` does not count."""
    proxies, scheme = getproxies(), urlsplit(server).scheme
    url = proxies.get(scheme)
    if not url or should_bypass_proxies(server, f"{proxies.get('no', '')},{_LOOPBACK}"):
        return None
    try:
        return Proxy.parse(url if "://" in url else f"http://{url}")
    except ValueError as error:
        raise Rejected(f"${scheme.upper()}_PROXY is {error}") from None


def _read(answer: urllib3.HTTPResponse, deadline: float) -> bytes:
    """Read a response by the deadline. The library's time-out restarts with each read."""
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
