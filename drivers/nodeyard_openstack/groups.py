"""Server groups, by which Nova keeps a stack's members together or apart."""

import math
import threading

from nodeyard.sdk import Context, DriverError, HostGroup, Refusal, Rejected, Resource
from nodeyard_openstack.api import LISTING_TRIES, NOVA, Api, Record
from nodeyard_openstack.resources import ResourceKind, mark_of, tags_in

POLICIES = {"affinity": "affinity", "diversity": "anti-affinity"}

_PATH = "/os-server-groups"
# The request's form changed in microversion 2.64. Every supported cloud has the older form.
_CREATE_VERSION = "2.47"


class Groups(ResourceKind):
    """Manages server groups. They have no metadata, so the name holds the owner. It can repeat."""

    name = "group"

    def __init__(self, api: Api, context: Context, lag: float) -> None:
        super().__init__(api)
        self._context = context
        self._lag = lag
        self._lock = threading.Lock()
        self._chosen: dict[str, str] = {}
        self._awaited: dict[str, float] = {}
        """For each group whose creation had an unknown outcome, until when it may still appear."""

    def all(self) -> list[Resource]:
        return [
            Resource(kind=self.name, id=each["id"], tags=tags_in(each["name"].rpartition("/")[0]))
            for each in self._listing()
        ]

    def delete(self, resource_id: str) -> None:
        self._api.call(NOVA, "DELETE", f"{_PATH}/{resource_id}")

    def make(self, group: HostGroup) -> bool:
        """Create the group if needed, and return True once it exists. Members may race here."""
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
        if same_name := [each for each in listed if each["name"] == name]:
            # If a late request created a duplicate, keep using the group that has members.
            first = min(same_name, key=lambda each: (not each["members"], each["id"]))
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
        """Read all pages by offset. They overlap by one, so return None if the list shifted."""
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
