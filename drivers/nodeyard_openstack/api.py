"""Requests and paged listings for OpenStack's services, on a session opened at first use."""

import threading
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from typing import TYPE_CHECKING, Any, TypeAlias
from urllib.parse import parse_qsl, urlsplit

from nodeyard.sdk import AuthFailed, Context, DriverError, NotFound, Rejected
from nodeyard_openstack.options import OpenStackOptions

if TYPE_CHECKING:
    from nodeyard_openstack.session import Session

NOVA, NEUTRON, GLANCE, CINDER = "Nova", "Neutron", "Glance", "Cinder"
KEYSTONE, PLACEMENT = "Keystone", "Placement"

Record: TypeAlias = dict[str, Any]

LISTING_TRIES = 4
TASK_STATE = "OS-EXT-STS:task_state"


class Api:
    def __init__(self, options: OpenStackOptions, context: Context) -> None:
        self._options = options
        self._context = context
        self._session: Session | None = None
        self._lock = threading.Lock()

    def project(self) -> str:
        with self._opened() as session:
            return session.project()

    def region(self) -> str:
        with self._opened() as session:
            return session.region

    def call(
        self,
        service: str,
        method: str,
        path: str,
        body: object = None,
        *,
        query: Mapping[str, str] | None = None,
        version: str | None = None,
    ) -> Any:
        with self._opened() as session:
            return session.request(service, method, path, query or {}, body, version)

    def server(self, server_id: str) -> Record | None:
        """Return a Nova server, or None if it does not exist."""
        try:
            return dict(self.call(NOVA, "GET", f"/servers/{server_id}")["server"])
        except NotFound:
            return None

    def listing(self, service: str, path: str, key: str, **query: str) -> list[Record]:
        """Return every page, or raise. A cloud may ignore a filter, so check what comes back."""
        for _ in range(LISTING_TRIES):
            if (found := self._pages(service, path, key, query)) is not None:
                return found
        raise DriverError(
            f"the {key} kept changing while {service} was listing them, "
            "or it keeps naming the same next page"
        )

    def close(self) -> None:
        with self._lock:
            session, self._session = self._session, None
        if session:
            session.close()

    def _pages(
        self, service: str, path: str, key: str, query: dict[str, str]
    ) -> list[Record] | None:
        """Read all pages. Return None if the item that marks a page's start has gone or moved."""
        found: list[Record] = []
        place: dict[str, str] = {}
        while True:
            try:
                page = self.call(service, "GET", path, query=query | place)
            except (NotFound, Rejected):
                if place:
                    return None
                raise
            if not isinstance(page, dict) or not isinstance(page.get(key), list):
                raise DriverError(f"{service} answered with something that is no list of {key}")
            found += page[key]
            if (following := _next_marker(page, key)) is None:
                following = _marker_after_duplicates(page[key])
                if following is None or following == place:
                    return found
            if not following:
                raise DriverError(f"{service} does not say where its next page of {key} starts")
            # While Nova schedules a server, it has it twice, and it can end two pages in a row.
            if following == place:
                return None
            place = following

    @contextmanager
    def _opened(self) -> Iterator["Session"]:
        with self._lock:
            if self._session is None:
                from nodeyard_openstack.session import Session  # openstacksdk is slow to import

                self._session = Session(self._options, self._context)
            session = self._session
        try:
            yield session
        except AuthFailed:
            self.close()  # so that the next call reads a corrected clouds.yaml
            raise


def _marker_after_duplicates(items: list[Record]) -> dict[str, str] | None:
    """Return the next page's marker if a page without a link may not be the last.

    A new server is briefly in two of Nova's databases. Nova fills a page, drops the duplicates, and
    then leaves out the link because the page looks too short to have a successor.
    """
    if any(each.get(TASK_STATE) == "scheduling" for each in items):
        return {"marker": items[-1]["id"]}
    return None


def _next_marker(page: Record, kind: str) -> dict[str, str] | None:
    """Return the next page's marker. Behind a proxy, the link itself may be unreachable."""
    links = (link["href"] for link in page.get(f"{kind}_links", ()) if link["rel"] == "next")
    if not (link := page.get("next") or next(links, None)):
        return None
    return {key: value for key, value in parse_qsl(urlsplit(link).query) if key == "marker"}
