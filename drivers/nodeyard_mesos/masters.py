"""The one request that the driver makes of Mesos."""

from nodeyard.sdk import Context
from nodeyard_mesos.options import Service
from nodeyard_mesos.replies import RoleQuota, Roles
from nodeyard_mesos.servers import Servers
from nodeyard_mesos.transport import Transport


class Masters:
    def __init__(self, service: Service, context: Context) -> None:
        self._servers = Servers("Mesos", service.servers)
        self._transport = Transport("Mesos", service, context)

    def quota(self, role: str) -> RoleQuota | None:
        """Return None for a role that Mesos does not know, or that we may not see."""
        listed = self._servers.ask(
            lambda url: Roles.model_validate(self._transport.request("GET", f"{url}/roles").json())
        )
        return next((each.quota for each in listed.roles if each.name == role), None)
