"""Living with Marathon's limit on deployments.

An app that fits nowhere keeps its deployment for ever, and at the limit Marathon refuses every
change, deletes too.
"""

import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import TYPE_CHECKING

from nodeyard.sdk import DriverError, NoCapacity, Refusal
from nodeyard_mesos.errors import Locked, TooManyDeployments
from nodeyard_mesos.replies import App

if TYPE_CHECKING:
    from nodeyard_mesos.marathon import Marathon


class Deployments:
    def __init__(self, marathon: "Marathon", limit: int) -> None:
        self._marathon = marathon
        self._limit = limit
        self._crowded = limit * 9 // 10
        self._lock = threading.Lock()
        self._launching = 0

    @contextmanager
    def room_to_launch(self) -> Iterator[None]:
        """Surround a launch. Raises a Refusal if it must not be made now."""
        with self._lock:
            unlisted = self._launching
            self._launching += 1
        try:
            self._require_room(unlisted)
            yield
        finally:
            with self._lock:
                self._launching -= 1

    def require_room_to_stop(self, app: App) -> None:
        """Keep a large release from shutting everybody out while its tasks are being killed."""
        if app.deployments or len(self._marathon.deployments()) < self._crowded:
            return
        stopping = sum(not each.instances and not each.is_empty for each in self._marathon.apps())
        if stopping >= self._limit // 4:
            raise NoCapacity("Marathon is near its limit of deployments; other tasks stop first")

    def push_through(self, app: App, change: Callable[[str, bool], None]) -> None:
        """Make a change to our app, at the cost of no deployment but our own."""
        force = bool(app.deployments)
        if force:
            self._require_unshared(app)
        try:
            change(app.id, force)
        except TooManyDeployments as full:
            if (ours := self._one_to_cancel(app)) is None:
                raise TooManyDeployments(f"{full} (none of them is a launch of ours)") from None
            self._marathon.cancel(ours)
            change(app.id, force)

    def _require_room(self, unlisted: int) -> None:
        """Keep the group to half of the limit, and leave the last tenth for deletes."""
        try:
            running = self._marathon.deployments()
        except Refusal:
            raise
        except DriverError as error:
            raise Refusal(str(error)) from error  # no app has been asked for
        ours = sum(any(map(self._marathon.in_group, each.affected)) for each in running)
        total = len(running)
        if ours + unlisted >= self._limit // 2 or total + unlisted >= self._crowded:
            raise NoCapacity(
                f"Marathon has {total:,} deployments under way, {ours:,} of them in our group, "
                f"and takes no delete at {self._limit:,}"
            )

    def _require_unshared(self, app: App) -> None:
        """Force cancels all that is in its way, and a deployment can span other people's apps."""
        for each in self._marathon.deployments():
            if app.id in each.affected and len(each.affected) > 1:
                raise Locked(f"the deployment {each.id} holds the app, and others beside it")

    def _one_to_cancel(self, app: App) -> str | None:
        """Choose the app's own deployment, or else another launch of its provider's.

        That launch goes on: Marathon keeps looking for a host.
        """
        launches = [each.id for each in self._marathon.apps() if each.instances and _kin(app, each)]
        alone = {
            each.affected_apps[0]: each.id
            for each in self._marathon.deployments()
            if len(each.affected_apps) == 1 and not each.affected_pods
        }
        return next((alone[app_id] for app_id in (app.id, *launches) if app_id in alone), None)


def _kin(one: App, other: App) -> bool:
    ours, theirs = one.owner, other.owner
    if ours is None or theirs is None:
        return False
    return (ours.installation, ours.provider) == (theirs.installation, theirs.provider)
