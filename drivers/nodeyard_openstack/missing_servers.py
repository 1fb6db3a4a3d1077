"""Checks whether a server that has dropped out of Nova's listing still exists.

Nova leaves out the servers of a cell that is down, and reports that only if the first page is not
full. Such a server would count as deleted, and its ports and addresses would be removed.
"""

from nodeyard_openstack.api import Api, Record
from nodeyard_openstack.servers import belongs_to


class MissingServers:
    def __init__(self, api: Api, provider: str) -> None:
        self._api = api
        self._provider = provider
        self._expected: set[str] = set()
        self._deleted: set[str] = set()

    def note_delete(self, server_id: str) -> None:
        """Record a delete. That server needs no check, so a large release costs no extra calls."""
        self._deleted.add(server_id)

    def find(self, listed: list[Record]) -> list[Record]:
        """Return the provider's servers that were listed before, are not now, and still exist."""
        self._expected |= {each["id"] for each in listed if belongs_to(each, self._provider)}
        found = []
        for server_id in self._expected - {each["id"] for each in listed}:
            server = None if server_id in self._deleted else self._api.server(server_id)
            # One that somebody else has soft-deleted is still there, and must be force-deleted.
            if server and server["status"] != "DELETED":
                found.append(server)
            else:
                self._expected.discard(server_id)
                self._deleted.discard(server_id)
        return found
