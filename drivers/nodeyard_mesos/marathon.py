"""The requests that the driver makes of Marathon."""

from collections.abc import Callable
from contextlib import suppress
from typing import Any, TypeVar

from pydantic import TypeAdapter

from nodeyard.sdk import Context
from nodeyard_mesos.client import Body, Client
from nodeyard_mesos.errors import Missing, ServerError
from nodeyard_mesos.framework_id import FrameworkIdFile
from nodeyard_mesos.options import MesosOptions
from nodeyard_mesos.replies import App, Deployment, Info, Queued
from nodeyard_mesos.schedule import AppSpec, Schedule, Waiting
from nodeyard_mesos.servers import Servers
from nodeyard_mesos.transport import Transport

T = TypeVar("T")

_APPS = TypeAdapter(list[App])
_DEPLOYMENTS = TypeAdapter(list[Deployment])
_APP_SPECS = TypeAdapter(list[AppSpec])
_QUEUE = TypeAdapter(list[Queued])
_WAITING = TypeAdapter(list[Waiting])


class Marathon:
    def __init__(self, options: MesosOptions, context: Context) -> None:
        self._group = options.group
        self._provider = context.provider
        self._servers = Servers("Marathon", options.marathon.servers)
        self._transport = Transport("Marathon", options.marathon, context)
        self._id_file = FrameworkIdFile(context)
        self._framework_ids: dict[str, str] = {}

    def in_group(self, app_id: str) -> bool:
        return app_id.rpartition("/")[0] == self._group

    def apps(self) -> list[App]:
        """Return the apps of the group, whoever made them."""

        def request(client: Client, framework_id: str) -> list[App]:
            found = client.list_apps(
                app_id=f"{self._group}/", embed_tasks=True, embed_last_task_failure=True
            )
            # The filter matches anywhere in an id.
            apps = [app for app in _APPS.validate_python(found) if self.in_group(app.id)]
            if any(app.owner and app.owner.provider == self._provider for app in apps):
                self._id_file.save(framework_id)
            elif self._id_file.read():
                # Read the id again, because the server's name may now point to another Marathon.
                self._id_file.require(_framework_id(client))
                self._id_file.remove()
            return apps

        return self._ask(request)

    def app(self, app_id: str) -> App | None:
        with suppress(Missing):
            return self._ask(lambda client, _: App.model_validate(client.get_app(_path(app_id))))
        return None

    def queue(self) -> dict[str, Queued]:
        """Return the apps that wait for a task, by id."""
        queue = self._ask(lambda client, _: _QUEUE.validate_python(client.list_queue()))
        return {each.app.id: each for each in queue if each.app}

    def schedule(self) -> Schedule:
        """Return what Marathon runs and wants to run, in every group."""
        return self._ask(
            lambda client, framework_id: Schedule(
                framework_id,
                _APP_SPECS.validate_python(client.list_apps(embed_tasks=True)),
                _WAITING.validate_python(client.list_queue()),
            )
        )

    def deployments(self) -> list[Deployment]:
        return self._ask(lambda client, _: _DEPLOYMENTS.validate_python(client.list_deployments()))

    def create(self, app: dict[str, Any]) -> None:
        def request(client: Client, framework_id: str) -> None:
            self._id_file.save(framework_id)
            if not client.create_app(app["id"], Body(app)):
                raise ServerError("it did not confirm that it created the app", arrived=True)

        self._ask(request, once=True)

    def scale_to_zero(self, app_id: str, force: bool) -> None:
        with suppress(Missing):
            self._ask(lambda client, _: client.patch_app(_path(app_id), {"instances": 0}, force))

    def delete(self, app_id: str, force: bool) -> None:
        with suppress(Missing):
            self._ask(lambda client, _: client.delete_app(_path(app_id), force=force))

    def cancel(self, deployment_id: str) -> None:
        """Cancel a deployment. `force` leaves its apps as they are instead of rolling back."""
        with suppress(Missing):
            self._ask(lambda client, _: client.delete_deployment(deployment_id, force=True))

    def _ask(self, request: Callable[[Client, str], T], *, once: bool = False) -> T:
        def at(url: str) -> T:
            client = Client(url, self._transport)
            return request(client, self._identify(url, client))

        return self._servers.ask(at, once=once)

    def _identify(self, url: str, client: Client) -> str:
        """Return the server's framework id, having checked that it is the right Marathon."""
        try:
            framework_id = self._framework_ids.get(url) or _framework_id(client)
            self._id_file.require(framework_id)
        except ServerError as failure:
            self._framework_ids.pop(url, None)
            failure.arrived = False  # the request itself is yet to be sent
            raise
        self._framework_ids[url] = framework_id
        return framework_id


def _framework_id(client: Client) -> str:
    """Return Marathon's framework id, which is empty until it first registers with Mesos."""
    return Info.model_validate(client.get_info()).framework_id or ""


def _path(app_id: str) -> str:
    # The client adds a slash of its own.
    return app_id.removeprefix("/")
