"""The driver for Mesos. An instance is a Marathon app with one task."""

from collections.abc import Collection, Iterable, Mapping
from typing import TYPE_CHECKING

from nodeyard.sdk import (
    Amounts,
    Estimate,
    Instance,
    LaunchSpec,
    Listing,
    NodeDeleter,
    NodeLauncher,
    NotFound,
    Owner,
    QuotaSupport,
    Refusal,
    Rejected,
    Resource,
    State,
    Variant,
    subtract,
)
from nodeyard_mesos import resources
from nodeyard_mesos.base import MesosBase
from nodeyard_mesos.definition import define
from nodeyard_mesos.errors import Locked
from nodeyard_mesos.instances import instance_of
from nodeyard_mesos.inventory import MesosInventory
from nodeyard_mesos.options import MesosLabel, MesosOptions
from nodeyard_mesos.replies import UNREACHABLE, App
from nodeyard_mesos.scaler import MesosScaler

if TYPE_CHECKING:
    pass


class MesosLauncher(NodeLauncher):
    driver: MesosBase

    def launch(self, spec: LaunchSpec) -> str:
        app = define(spec, self.driver.options)
        with self.driver.deployments.launch_slot():
            self.driver.marathon.create(app)
        return str(app["id"])

    def list_instances(self) -> Iterable[Instance]:
        marathon = self.driver.marathon
        apps = [app for app in marathon.apps() if not app.is_empty]
        waiting = any(app.owner and not app.tasks for app in apps)
        queue = marathon.queue() if waiting else {}
        return [instance_of(app, queue.get(app.id), self.driver.unreachable_hosts) for app in apps]


class MesosDeleter(NodeDeleter):
    """Scales the app to zero first, and later deletes the empty app as a side resource.

    Marathon hides a deleted app at once, while its task is still being killed. An app that is
    scaled to zero keeps its tags, so its task stays counted, even across server restarts.
    """

    driver: MesosBase

    def delete(self, instance: Instance) -> None:
        app, marathon = self._find(instance), self.driver.marathon
        apply_change = self.driver.deployments.apply_change
        silent = self.driver.unreachable_hosts
        away = [t.host for t in app.live_tasks if t.state == UNREACHABLE or t.host in silent]
        if away and self.driver.options.inventory:
            # Marathon would forget the task at once, although it may still be running.
            raise Refusal(f"host {away[0]} is unreachable, so its task cannot be stopped")
        if app.instances:
            self.driver.deployments.require_slot_to_stop(app)
            try:
                apply_change(app, marathon.scale_to_zero)
            except Locked:
                raise
            except Rejected:
                # Marathon validates a change against its current rules. A delete faces fewer.
                apply_change(app, marathon.delete)
        elif all(task.state == UNREACHABLE for task in app.live_tasks):
            # If an unreachable task comes back after its app is deleted, Marathon kills it.
            apply_change(app, marathon.delete)

    def list_resources(self) -> Iterable[Resource]:
        empty = (app for app in self.driver.marathon.apps() if app.is_empty and app.owner)
        return [Resource(kind="app", id=app.id, tags=app.labels) for app in empty]

    def delete_resource(self, resource: Resource) -> None:
        self.driver.deployments.apply_change(self._find(resource), self.driver.marathon.delete)

    def _find(self, thing: Instance | Resource) -> App:
        """Read the app again and check its tags, since anyone can reuse an app's id."""
        marathon, owner = self.driver.marathon, Owner.of(thing.tags)
        app = marathon.app(thing.id) if marathon.in_group(thing.id) else None
        if app is None or owner is None or app.owner != owner:
            raise NotFound(f"Marathon has no app {thing.id} with these tags")
        return app


class MesosQuota(QuotaSupport):
    driver: MesosBase

    def limits(self) -> Amounts:
        return resources.as_amounts(self.driver.role_quota().limit)

    def cost(self, label: str, options: MesosLabel) -> Amounts:
        return resources.cost(resources.asked_by(options))

    def foreign_usage(self, listing: Listing) -> Amounts:
        """Subtract Nodeyard's tasks from the role's consumption, which covers all frameworks."""
        consumed = resources.as_amounts(self.driver.role_quota().consumed)
        # Mesos counts nothing for an app that waits, or for a task on an unreachable host.
        ours = (each.cost for each in listing.ours if each.host and each.state is not State.UNKNOWN)
        return {name: max(amount, 0) for name, amount in subtract(consumed, *ours).items()}

    @classmethod
    def resource_names(cls, labels: Collection[MesosLabel]) -> Collection[str]:
        return resources.NAMES


class MesosDriver(MesosBase):
    """One-instance Marathon apps on a Mesos cluster."""

    api_version = 1
    provider_options = MesosOptions
    label_options = MesosLabel
    launcher = MesosLauncher
    deleter = MesosDeleter
    quota = MesosQuota
    scaler = MesosScaler
    inventory = MesosInventory
    # Listings are never behind, but a change can still land after Marathon has answered 503.
    listing_lag = 15.0

    @classmethod
    def check_options(cls, options: MesosOptions, labels: Mapping[str, MesosLabel]) -> None:
        if labels and options.mesos and not options.role:
            raise ValueError("with labels, `mesos` needs `role`, whose quota it reads")
        if options.inventory and not options.mesos:
            raise ValueError("`inventory` needs `mesos`, the masters that list the agents")

    @classmethod
    def estimate(cls, options: MesosOptions, labels: Mapping[str, MesosLabel]) -> Estimate:
        costs = {name: resources.cost(resources.asked_by(each)) for name, each in labels.items()}
        return Estimate(variants={name: [Variant(name=name, cost=costs[name])] for name in costs})

    def location(self) -> str:
        """Name only the group, so that servers can be replaced. The framework id guards moves."""
        return f"group {self.options.group}"

    def alarms(self) -> Iterable[str]:
        if self.role_is_unlisted:
            yield (
                f"Mesos does not list the role {self.options.role}, so no quota is known: it has "
                "none, it is misspelt, or the provider's Mesos user may not view it"
            )
