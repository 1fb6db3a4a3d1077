"""Works out from a driver's requests what it has created, whatever its listings say."""

import re
from collections.abc import Collection, Iterable
from dataclasses import dataclass

from nodeyard.testing.relay.exchanges import Exchange
from nodeyard.testing.relay.traffic import Traffic

# Things that belong to one machine and cost money. Shared ones, such as key pairs, may stay.
_SIDE_RESOURCE = re.compile(
    r"(?i)(volume|disk|port|address(es)?|(\b|_|floating|public)ip|nic|interface|snapshot)s?$"
)
_CREATING = re.compile(r"(?i)create|allocate|reserve|insert|\bnew")
_DELETING = re.compile("(?i)delete|terminate|destroy|release|remove")
_ID_KEY = re.compile(r"(?i)(?<!request)(?<!request_)(?<!owner)id$")


@dataclass(frozen=True, slots=True)
class Creation:
    id: str
    exchange: Exchange


class Creations:
    def __init__(self, traffic: Traffic, installation: str) -> None:
        self._traffic = traffic
        self._installation = installation
        self._id_paths: dict[str, str] = {}
        """For each request that creates an instance, where its reply has the id."""
        self._instance_ids: set[str] = set()

    def learn(self, instance_id: str, since: int) -> None:
        """Find which request made an instance, among the writes from number `since` on."""
        self._instance_ids.add(instance_id)
        for exchange in self._traffic.accepted_writes(self._traffic.writes[since:]):
            if paths := [path for path, value in exchange.answered.items() if value == instance_id]:
                if self._is_new(instance_id, exchange):
                    self._id_paths.setdefault(exchange.name, min(paths, key=len))
                return

    def makes_instance(self, exchange: Exchange) -> bool:
        return exchange.name in self._id_paths

    def instances(self, exchanges: Iterable[Exchange]) -> list[Creation]:
        """Return the instances that the cloud said it had made. A repeat's answer counts once."""
        found: dict[str, Creation] = {}
        for each in filter(self.makes_instance, self._traffic.accepted_writes(exchanges)):
            if (key := each.answered.get(self._id_paths[each.name])) and self._is_new(key, each):
                found.setdefault(key, Creation(key, each))
        return list(found.values())

    def side_requests(self, exchanges: Iterable[Exchange]) -> list[Exchange]:
        """Return the requests that, by their names, created a volume, a port or the like."""
        return list(filter(self._makes_side_resource, self._traffic.accepted_writes(exchanges)))

    def side_resources(self, exchanges: Iterable[Exchange]) -> list[Creation]:
        found = []
        for each in self.side_requests(exchanges):
            ids = {path: key for path, key in each.answered.items() if key and _ID_KEY.search(path)}
            new = [path for path, key in ids.items() if self._is_new(key, each)]
            # The resource's own id is called `id`, or else comes first.
            own = [path for path in new if path.rpartition(".")[2] in ("id", "uuid")] or new[:1]
            if own:
                found.append(Creation(ids[min(own, key=len)], each))
        return found

    def was_deleted(self, key: str) -> bool:
        """Say whether the cloud has accepted a request to delete something."""
        return any(
            _DELETING.search(each.name) and each.is_accepted and each.mentions(key)
            for each in self._traffic.writes
        )

    def _is_new(self, key: str, exchange: Exchange) -> bool:
        """A reply may echo the id of an older thing, unless the driver made it from our name."""
        return self._installation in key or not exchange.mentions(key)

    def _makes_side_resource(self, exchange: Exchange) -> bool:
        if self.makes_instance(exchange) or self._is_below_instance(exchange, self._instance_ids):
            return False
        if action := exchange.action:
            return bool(_CREATING.search(action) and _SIDE_RESOURCE.search(action))
        return exchange.method == "POST" and bool(_SIDE_RESOURCE.search(exchange.path.rstrip("/")))

    @staticmethod
    def _is_below_instance(exchange: Exchange, ids: Collection[str]) -> bool:
        """A request such as `POST /servers/ID/volumes` attaches something that exists."""
        return any(segment in ids for segment in exchange.path.split("/"))
