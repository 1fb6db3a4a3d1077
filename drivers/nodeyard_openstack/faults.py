"""Fetches the faults of failed servers. Only the fault tells a full cloud from a failed boot.

A listing has no fault for a server that never got a host, and Nova stores any fault a moment after
it sets the status.
"""

from dataclasses import dataclass

from nodeyard.sdk import Context
from nodeyard_openstack.api import Api, Record
from nodeyard_openstack.servers import belongs_to

_WAIT_SECONDS = 5.0
_ASKED_IN_A_ROUND = 20


@dataclass(slots=True)
class _Lookup:
    began: float
    fault: Record | None = None


class Faults:
    def __init__(self, api: Api, context: Context) -> None:
        self._api = api
        self._context = context
        self._lookups: dict[str, _Lookup] = {}

    def fill_in(self, servers: list[Record]) -> None:
        """Add the fault to the provider's failed servers. Until it is known, show them as BUILD."""
        now, earlier, asked = self._context.clock.monotonic(), self._lookups, 0
        faultless = {server["id"]: server for server in servers if self._lacks_its_fault(server)}
        self._lookups = lookups = {key: earlier.get(key) or _Lookup(now) for key in faultless}
        for key, lookup in lookups.items():
            if lookup.fault is None and asked < _ASKED_IN_A_ROUND:
                asked += 1
                if shown := self._api.server(key):
                    overdue = now > lookup.began + _WAIT_SECONDS
                    lookup.fault = shown.get("fault") or ({} if overdue else None)
            if lookup.fault is None:
                faultless[key]["status"] = "BUILD"
            else:
                faultless[key]["fault"] = lookup.fault

    def _lacks_its_fault(self, server: Record) -> bool:
        failed = server["status"] == "ERROR"
        return failed and not server.get("fault") and belongs_to(server, self._context.provider)
