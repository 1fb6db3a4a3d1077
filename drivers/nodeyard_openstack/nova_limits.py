"""Reads the project's limits in Nova, which come from its own quotas or from unified limits.

Under unified limits, Nova reports 0 for a resource that Keystone has no limit for, and its `cores`
are only the shared ones. It does not say which kind it uses, so the driver also asks Keystone.
"""

from nodeyard.sdk import Amounts, Context, DriverError, RateLimited
from nodeyard_openstack.api import KEYSTONE, NOVA, Api
from nodeyard_openstack.flavors import MIB

SHARED, DEDICATED = "shared-cores", "dedicated-cores"

_NOVA_NAMES = {"servers", "class:VCPU", "class:PCPU", "class:MEMORY_MB", "server_metadata_items"}


class NovaLimits:
    def __init__(self, api: Api, context: Context) -> None:
        self._api = api
        self._context = context
        self._in_keystone: dict[str, int] | None = None
        """Nova's unified limits for the project, or None if they have never been read."""
        self.are_unified = False

    def read(self) -> Amounts:
        # Nova's own figures for floating IPs are always -1 and 0.
        nova = self._api.call(NOVA, "GET", "/limits")["limits"]["absolute"]
        self._refresh_keystone()
        registered = self._in_keystone or {}
        # With nothing registered, even the limit on metadata items is reported as 0.
        self.are_unified = unified = bool(registered) or nova.get("maxServerMeta") == 0
        doubts_zero = unified or self._in_keystone is None
        reported = (
            ("instances", "servers", nova["maxTotalInstances"]),
            (SHARED if unified else "cores", "class:VCPU", nova["maxTotalCores"]),
            ("memory", "class:MEMORY_MB", nova["maxTotalRAMSize"] * MIB),
            (DEDICATED, "class:PCPU", registered.get("class:PCPU", -1)),
        )
        return {
            name: limit
            for name, theirs, limit in reported
            if limit > 0 or (limit == 0 and (theirs in registered or not doubts_zero))
        }

    def _refresh_keystone(self) -> None:
        api = self._api
        try:
            with self._context.deadline(self._context.remaining() / 3):
                found = api.listing(KEYSTONE, "/registered_limits", "registered_limits")
                if any(each["resource_name"] in _NOVA_NAMES for each in found):
                    found += api.listing(KEYSTONE, "/limits", "limits", project_id=api.project())
        except RateLimited:
            raise
        except (DriverError, TimeoutError) as error:
            # Launches must go on. Nova refuses any that passes a limit which is not known here.
            self._context.log.debug("the unified limits cannot be read: %s", error)
            return
        # The project's own limits come last, so they replace the defaults.
        self._in_keystone = {
            each["resource_name"]: each[
                "resource_limit" if "project_id" in each else "default_limit"
            ]
            for each in found
            if each["resource_name"] in _NOVA_NAMES
            and (not api.region() or each.get("region_id") in (None, api.region()))
        }
