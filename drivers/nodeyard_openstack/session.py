"""A login to a cloud. openstacksdk finds the services and keeps the token fresh.

Requests are sent raw, because the SDK's methods drop filters, hide faults and add extra calls.
"""

import re
import threading
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from typing import Any
from urllib.parse import urlsplit

import requests
from keystoneauth1 import exceptions as keystone
from keystoneauth1.session import TCPKeepAliveAdapter
from openstack import exceptions as sdk
from openstack.connection import Connection
from openstack.proxy import Proxy

from nodeyard.sdk import Context, DriverError, Unsupported, retry_after
from nodeyard_openstack import clouds, errors
from nodeyard_openstack.options import OpenStackOptions

_PROXIES = {
    "Nova": "compute",
    "Neutron": "network",
    "Glance": "image",
    "Cinder": "block_storage",
    "Placement": "placement",
    "Keystone": "identity",
}
# A catalog may give these services' URLs without the version, of which each has only one.
_VERSIONS = {"Neutron": "v2.0", "Glance": "v2", "Keystone": "v3"}
# From 2.47 a server names its flavor's size. From 2.69 a cell that is down shows in listings.
_OLDEST_NOVA, _NEWEST_NOVA = (2, 47), (2, 69)
_CONNECTIONS = 32


class _TooManyRequests(Exception):
    """A 429. The libraries would swallow their own error for it while they discover a service."""

    def __init__(self, reply: requests.Response) -> None:
        self.reply = reply


class _ThrottledAdapter(TCPKeepAliveAdapter):
    """An HTTP adapter that applies the rate limit and deadline, even to logins and discovery."""

    def __init__(self, context: Context) -> None:
        super().__init__(pool_maxsize=_CONNECTIONS)
        self._context = context

    def send(self, request: requests.PreparedRequest, *args: Any, **how: Any) -> requests.Response:
        self._context.throttle()
        how["timeout"] = self._context.remaining()
        reply: requests.Response = super().send(request, *args, **how)
        if reply.status_code == 429:
            raise _TooManyRequests(reply)
        return reply


class Session:
    def __init__(self, options: OpenStackOptions, context: Context) -> None:
        region = clouds.read_region(options, context.conceal)
        self.region = region.get_region_name() or ""
        self._context = context
        self._keystone = region.get_session()
        for scheme in ("http://", "https://"):
            self._keystone.session.mount(scheme, _ThrottledAdapter(context))
        self._connection = Connection(config=region)
        self._services: dict[str, tuple[Proxy, str | None]] = {}
        self._finding = {service: threading.Lock() for service in _PROXIES}

    def project(self) -> str:
        with self._typed("Keystone"):
            return str(self._keystone.get_project_id())

    def request(
        self,
        service: str,
        method: str,
        path: str,
        query: Mapping[str, str],
        body: object,
        version: str | None,
    ) -> Any:
        """Send one request, with JSON or a stream. Return the reply's JSON, if it has any."""
        with self._typed("Keystone"):
            self._keystone.get_token()
        with self._typed(service):
            proxy, usual_version = self._service(service)
            content: dict[str, Any] = {"json": body}
            if not isinstance(body, dict | None):
                content = {"data": body, "headers": {"Content-Type": "application/octet-stream"}}
            # Override clouds.yaml: a retry could launch twice, and a cache give a stale listing.
            reply = proxy.request(
                path,
                method,
                params=query,
                microversion=version or usual_version,
                connect_retries=0,
                status_code_retries=0,
                skip_cache=True,
                log=False,
                **content,
            )
        if reply.status_code >= 300:
            raise self._failure(service, reply)
        return _json(reply)

    def close(self) -> None:
        self._connection.close()
        self._keystone.session.close()

    def _service(self, service: str) -> tuple[Proxy, str | None]:
        if service not in self._services:
            if not self._finding[service].acquire(timeout=self._context.remaining()):
                raise TimeoutError(f"{service} was not found in time")
            try:
                if service not in self._services:
                    self._services[service] = self._find(service)
            finally:
                self._finding[service].release()
        return self._services[service]

    def _find(self, service: str) -> tuple[Proxy, str | None]:
        proxy = getattr(self._connection, _PROXIES[service])
        if version := _VERSIONS.get(service):
            # If discovery fails, the SDK keeps the bare URL for good. Every request would then
            # get a 404, which says that a port or an image has gone.
            url = str(Proxy.get_endpoint(proxy)).rstrip("/")  # Keystone's proxy redefines it
            if not re.search(r"/v\d[\d.]*(/|$)", urlsplit(url).path):
                proxy.endpoint_override = f"{url}/{version}"
        if service != "Nova":
            return proxy, None
        endpoint = proxy.get_endpoint_data()
        if not (newest := tuple(endpoint.max_microversion or ())):
            # Discovery swallows its errors, and a plain request shows the cause.
            reply = self._keystone.get(endpoint.url, raise_exc=False, log=False)
            if reply.status_code >= 400:
                raise self._failure(service, reply)
            raise DriverError(f"Nova at {endpoint.url} does not name its microversions")
        if newest < _OLDEST_NOVA:
            raise Unsupported("Nova does not offer the microversion 2.47")
        return proxy, ".".join(map(str, min(newest, _NEWEST_NOVA)))

    @contextmanager
    def _typed(self, service: str) -> Iterator[None]:
        try:
            yield
        except _TooManyRequests as error:
            raise self._failure(service, error.reply) from None
        except keystone.HttpError as error:
            if error.response is None:
                raise DriverError(f"{service} failed: {error}") from None
            raise self._failure(service, error.response) from None
        except keystone.ConnectTimeout:
            raise TimeoutError(f"{service} did not answer in time") from None
        except (keystone.EndpointNotFound, sdk.ServiceDisabledException) as error:
            raise Unsupported(f"the cloud has no {service}: {error}") from None
        except (keystone.ClientException, sdk.SDKException) as error:
            raise DriverError(f"{service} cannot be reached: {error}") from None

    def _failure(self, service: str, reply: requests.Response) -> DriverError:
        wait = retry_after(reply.headers.get("Retry-After"), self._context.clock.time())
        return errors.from_reply(service, reply.status_code, _json(reply), wait)


def _json(reply: requests.Response) -> Any:
    try:
        return reply.json()
    except ValueError:
        return None
