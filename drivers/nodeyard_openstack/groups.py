"""Server groups, by which Nova keeps a stack's members together or apart."""

import math
import threading

from nodeyard.sdk import Amounts, Context, DriverError, HostGroup, Refusal, Rejected, Resource
from nodeyard_openstack.api import LISTING_TRIES, NOVA, Api, Record
from nodeyard_openstack.options import OpenStackLabel
from nodeyard_openstack.resources import Kind, mark_of, tags_in

POLICIES = {"affinity": "affinity", "diversity": "anti-affinity"}

_PATH = "/os-server-groups"
# The request changed in 2.64, and every cloud that we take knows the older one.
_CREATE_VERSION = "2.47"


class Groups(Kind):
    """A group has no metadata, so the mark is in its name. Nova lets names repeat."""

    name = "group"

    def __init__(self, api: Api, context: Context, lag: float) -> None:
        super().__init__(api)
        self._context = context
        self._lag = lag
        self._lock = threading.Lock()
        self._chosen: dict[str, str] = {}
        self._awaited: dict[str, float] = {}
        """Until when a group may still appear whose creation had an unknown outcome."""

    @staticmethod
    def cost(label: OpenStackLabel) -> Amounts:
        return {}

    def limits(self) -> Amounts:
        return {}

    def all(self) -> list[Resource]:
        return [
            Resource(kind=self.name, id=each["id"], tags=tags_in(each["name"].rpartition("/")[0]))
            for each in self._listing()
        ]

    def delete(self, resource_id: str) -> None:
        self._api.call(NOVA, "DELETE", f"{_PATH}/{resource_id}")

    def make(self, group: HostGroup) -> bool:
        """Return True once it exists. Its members all call this, perhaps at the same moment."""
        if not self._lock.acquire(timeout=self._context.remaining()):
            raise TimeoutError("another call is still making a server group")
        try:
            self.was_needed = True
            return self._make(_name(group), POLICIES[group.type])
        finally:
            self._lock.release()

    def of(self, group: HostGroup) -> str:
        """Return the id of the group that `make` has made or found."""
        if _name(group) not in self._chosen and not self.make(group):
            raise Rejected("the server group that was made for it has gone")
        return self._chosen[_name(group)]

    def _make(self, name: str, policy: str) -> bool:
        began, listed = self._context.clock.monotonic(), self._listing()
        ids = {each["id"] for each in listed}
        self._chosen = {key: chosen for key, chosen in self._chosen.items() if chosen in ids}
        self._awaited = {key: until for key, until in self._awaited.items() if until > began}
        if namesakes := [each for each in listed if each["name"] == name]:
            # If a request landed late and made a second, the members must stay in the first.
            first = min(namesakes, key=lambda each: (not each["members"], each["id"]))
            self._chosen.setdefault(name, first["id"])
        elif began >= self._awaited.get(name, -math.inf):
            self._chosen[name] = self._create(name, policy)
        return name in self._chosen

    def _create(self, name: str, policy: str) -> str:
        body = {"server_group": {"name": name, "policies": [policy]}}
        try:
            reply = self._api.call(NOVA, "POST", _PATH, body, version=_CREATE_VERSION)
        except (DriverError, TimeoutError) as error:
            if not isinstance(error, Refusal):
                self._awaited[name] = self._context.clock.monotonic() + self._lag
            raise
        return str(reply["server_group"]["id"])

    def _listing(self) -> list[Record]:
        for _ in range(LISTING_TRIES):
            if (found := self._pages()) is not None:
                return found
        raise DriverError("the server groups kept changing while Nova was listing them")

    def _pages(self) -> list[Record] | None:
        """Nova pages these by position, with no link. Pages overlap, so that a shift shows."""
        found = self._api.listing(NOVA, _PATH, "server_groups")
        while found:
            page = self._api.listing(NOVA, _PATH, "server_groups", offset=str(len(found) - 1))
            if not page or page[0]["id"] != found[-1]["id"]:
                return None
            if len(page) == 1:
                break
            found += page[1:]
        return found


def _name(group: HostGroup) -> str:
    return f"{mark_of(group.tags)}/{group.name}"
