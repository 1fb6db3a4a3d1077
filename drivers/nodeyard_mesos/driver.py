"""The driver for Mesos. An instance is a Marathon app with one task."""

from collections.abc import Collection, Iterable, Mapping
from functools import cached_property
from typing import TYPE_CHECKING

from nodeyard.sdk import (
    Amounts,
    Context,
    Driver,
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
    subtract,
)
from nodeyard_mesos import resources
from nodeyard_mesos.definition import define
from nodeyard_mesos.deployments import Deployments
from nodeyard_mesos.errors import Locked
from nodeyard_mesos.instances import instance_of
from nodeyard_mesos.inventory import MesosInventory
from nodeyard_mesos.options import MesosLabel, MesosOptions
from nodeyard_mesos.replies import UNREACHABLE, App, RoleQuota
from nodeyard_mesos.scaler import MesosScaler

if TYPE_CHECKING:
    from nodeyard_mesos.marathon import Marathon
    from nodeyard_mesos.masters import Masters


class MesosLauncher(NodeLauncher):
    driver: "MesosDriver"

    def launch(self, spec: LaunchSpec) -> str:
        app = define(spec, self.driver.options)
        with self.driver.deployments.room_to_launch():
            self.driver.marathon.create(app)
        return str(app["id"])

    def list_instances(self) -> Iterable[Instance]:
        marathon = self.driver.marathon
        apps = [app for app in marathon.apps() if not app.is_empty]
        waiting = any(app.owner and not app.tasks for app in apps)
        queue = marathon.queue() if waiting else {}
        return [instance_of(app, queue.get(app.id), self.driver.silent_hosts) for app in apps]


class MesosDeleter(NodeDeleter):
    """Stops the task, and deletes the app only then, as a side resource.

    Marathon hides a deleted app and its tasks at once, while they are still being killed. An app
    that is scaled to zero keeps its tags, so its task stays counted, across restarts too.
    """

    driver: "MesosDriver"

    def delete(self, instance: Instance) -> None:
        app, marathon = self._find(instance), self.driver.marathon
        push_through = self.driver.deployments.push_through
        silent = self.driver.silent_hosts
        away = [t.host for t in app.live_tasks if t.state == UNREACHABLE or t.host in silent]
        if away and self.driver.options.inventory:
            # Marathon would forget the task at once, although it may still be running.
            raise Refusal(f"host {away[0]} is unreachable, so its task cannot be stopped")
        if app.instances:
            self.driver.deployments.require_room_to_stop(app)
            try:
                push_through(app, marathon.scale_to_zero)
            except Locked:
                raise
            except Rejected:
                # A change is checked against today's rules and rights; a delete needs fewer.
                push_through(app, marathon.delete)
        elif all(task.state == UNREACHABLE for task in app.live_tasks):
            # Marathon kills a task that comes back to no app.
            push_through(app, marathon.delete)

    def list_resources(self) -> Iterable[Resource]:
        empty = (app for app in self.driver.marathon.apps() if app.is_empty and app.owner)
        return [Resource(kind="app", id=app.id, tags=app.labels) for app in empty]

    def delete_resource(self, resource: Resource) -> None:
        self.driver.deployments.push_through(self._find(resource), self.driver.marathon.delete)

    def _find(self, thing: Instance | Resource) -> App:
        """Read the app afresh, since anyone can make another under the same id."""
        marathon, owner = self.driver.marathon, Owner.of(thing.tags)
        app = marathon.app(thing.id) if marathon.in_group(thing.id) else None
        if app is None or owner is None or app.owner != owner:
            raise NotFound(f"Marathon has no app {thing.id} with these tags")
        return app


class MesosQuota(QuotaSupport):
    driver: "MesosDriver"

    def limits(self) -> Amounts:
        return resources.in_our_terms(self.driver.role_quota().limit)

    def cost(self, label: str, options: MesosLabel) -> Amounts:
        return resources.cost(resources.asked_by(options))

    def foreign_usage(self, listing: Listing) -> Amounts:
        """Take our tasks from what the role consumes, which covers every framework."""
        consumed = resources.in_our_terms(self.driver.role_quota().consumed)
        # Mesos counts nothing for an app that waits, or for a task on an unreachable host.
        ours = (each.cost for each in listing.ours if each.host and each.state is not State.UNKNOWN)
        return {name: max(amount, 0) for name, amount in subtract(consumed, *ours).items()}

    @classmethod
    def resource_names(cls, labels: Collection[MesosLabel]) -> Collection[str]:
        return resources.NAMES


class MesosDriver(Driver):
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

    options: MesosOptions

    def __init__(
        self, options: MesosOptions, labels: Mapping[str, MesosLabel], context: Context
    ) -> None:
        super().__init__(options, labels, context)
        self._role_is_unlisted = False
        self.silent_hosts: Collection[str] = ()
        """Those that the inventory last found dead. Marathon hears of it only later."""

    @classmethod
    def check_options(cls, options: MesosOptions, labels: Mapping[str, MesosLabel]) -> None:
        if labels and options.mesos and not options.role:
            raise ValueError("with labels, `mesos` needs `role`, whose quota it reads")
        if options.inventory and not options.mesos:
            raise ValueError("`inventory` needs `mesos`, the masters that list the agents")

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
            self._role_is_unlisted = quota is None
        return quota or RoleQuota(limit={}, consumed={})

    def location(self) -> str:
        """Leave the servers out, so that they can be replaced. `Home` guards against a move."""
        return f"group {self.options.group}"

    def alarms(self) -> Iterable[str]:
        if self._role_is_unlisted:
            yield (
                f"Mesos does not list the role {self.options.role}, so no quota is known: it has "
                "none, it is misspelt, or our user may not view it"
            )
