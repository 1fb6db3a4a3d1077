"""Finding out why a server of ours failed. Only its fault tells a full cloud from a bad boot.

A listing has no fault for a server that never got a host, and Nova stores any fault a moment after
the status.
"""

from contextlib import suppress
from dataclasses import dataclass

from nodeyard.sdk import Context, NotFound, Owner
from nodeyard_openstack.api import NOVA, Api, Record

_PATIENCE_SECONDS = 5.0
_ASKED_IN_A_ROUND = 20


@dataclass(slots=True)
class _Inquiry:
    began: float
    fault: Record | None = None


class Faults:
    def __init__(self, api: Api, context: Context) -> None:
        self._api = api
        self._context = context
        self._inquiries: dict[str, _Inquiry] = {}

    def fill_in(self, servers: list[Record]) -> None:
        """Give each of ours its fault, or show it as still being built until that is known."""
        now, earlier, asked = self._context.clock.monotonic(), self._inquiries, 0
        faultless = {server["id"]: server for server in servers if self._lacks_its_fault(server)}
        self._inquiries = inquiries = {key: earlier.get(key) or _Inquiry(now) for key in faultless}
        for key, inquiry in inquiries.items():
            if inquiry.fault is None and asked < _ASKED_IN_A_ROUND:
                asked += 1
                with suppress(NotFound):
                    shown = self._api.call(NOVA, "GET", f"/servers/{key}")["server"]
                    overdue = now > inquiry.began + _PATIENCE_SECONDS
                    inquiry.fault = shown.get("fault") or ({} if overdue else None)
            if inquiry.fault is None:
                faultless[key]["status"] = "BUILD"
            else:
                faultless[key]["fault"] = inquiry.fault

    def _lacks_its_fault(self, server: Record) -> bool:
        if server["status"] != "ERROR" or server.get("fault"):
            return False
        owner = Owner.of(server.get("metadata") or {})
        return owner is not None and owner.provider == self._context.provider
