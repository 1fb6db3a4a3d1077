"""The connections and state that the Mesos driver's capabilities share."""

from collections.abc import Collection
from functools import cached_property
from typing import TYPE_CHECKING

from nodeyard.sdk import Driver
from nodeyard_mesos.deployments import Deployments
from nodeyard_mesos.options import MesosOptions
from nodeyard_mesos.replies import RoleQuota

if TYPE_CHECKING:
    from nodeyard_mesos.marathon import Marathon
    from nodeyard_mesos.masters import Masters


class MesosBase(Driver):
    options: MesosOptions
    role_is_unlisted = False
    unreachable_hosts: Collection[str] = ()
    """The hosts that the inventory last found unreachable. Marathon learns of them later."""

    @cached_property
    def marathon(self) -> "Marathon":
        from nodeyard_mesos.marathon import Marathon

        return Marathon(self.options, self.context)

    @cached_property
    def deployments(self) -> Deployments:
        return Deployments(self.marathon, self.options.deployment_limit)

    @cached_property
    def masters(self) -> "Masters | None":
        from nodeyard_mesos.masters import Masters

        return Masters(self.options.mesos, self.context) if self.options.mesos else None

    def role_quota(self) -> RoleQuota:
        quota = None
        if self.masters and self.options.role:
            quota = self.masters.quotas().get(self.options.role)
            self.role_is_unlisted = quota is None
        return quota or RoleQuota(limit={}, consumed={})
