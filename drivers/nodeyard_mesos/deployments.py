"""Keeps launches and deletes within Marathon's limit on running deployments.

An app that fits nowhere keeps its deployment for ever. At the limit, Marathon refuses every change,
including deletes.
"""

import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import TYPE_CHECKING

from nodeyard.sdk import NoCapacity, before_any_change
from nodeyard_mesos.errors import Locked, TooManyDeployments
from nodeyard_mesos.replies import App

if TYPE_CHECKING:
    from nodeyard_mesos.marathon import Marathon


class Deployments:
    def __init__(self, marathon: "Marathon", limit: int) -> None:
        self._marathon = marathon
        self._limit = limit
        self._nearly_full = limit * 9 // 10
        self._lock = threading.Lock()
        self._launching = 0

    @contextmanager
    def launch_slot(self) -> Iterator[None]:
        """Reserve a deployment for the launch in the block, or raise a Refusal if none is free."""
        with self._lock:
            unlisted = self._launching
            self._launching += 1
        try:
            self._require_slot(unlisted)
            yield
        finally:
            with self._lock:
                self._launching -= 1

    def require_slot_to_stop(self, app: App) -> None:
        """Refuse to stop more apps if a large release is about to use up the deployments."""
        if app.deployments or len(self._marathon.deployments()) < self._nearly_full:
            return
        stopping = sum(not each.instances and not each.is_empty for each in self._marathon.apps())
        if stopping >= self._limit // 4:
            raise NoCapacity("Marathon is near its limit of deployments; other tasks stop first")

    def apply_change(self, app: App, change: Callable[[str, bool], None]) -> None:
        """Change a node's app. If deployments are in the way, cancel only Nodeyard's own."""
        force = bool(app.deployments)
        if force:
            self._require_unshared(app)
        try:
            change(app.id, force)
        except TooManyDeployments as full:
            if (ours := self._one_to_cancel(app)) is None:
                raise TooManyDeployments(f"{full} (none is a launch by this provider)") from None
            self._marathon.cancel(ours)
            change(app.id, force)

    def _require_slot(self, unlisted: int) -> None:
        """Keep the group to half of the limit, and leave the last tenth for deletes."""
        with before_any_change():
            running = self._marathon.deployments()
        ours = sum(any(map(self._marathon.in_group, each.affected)) for each in running)
        total = len(running)
        if ours + unlisted >= self._limit // 2 or total + unlisted >= self._nearly_full:
            raise NoCapacity(
                f"Marathon has {total:,} deployments under way, {ours:,} in the provider's group, "
                f"and refuses even deletes when it has {self._limit:,}"
            )

    def _require_unshared(self, app: App) -> None:
        """Refuse to force a change if that would cancel a deployment that covers other apps too."""
        for each in self._marathon.deployments():
            if app.id in each.affected and len(each.affected) > 1:
                raise Locked(f"the deployment {each.id} locks this app and other apps too")

    def _one_to_cancel(self, app: App) -> str | None:
        """Choose a deployment to cancel: the app's own, or else another launch by its provider.

        Cancelling does not stop that launch, because Marathon keeps looking for a host.
        """
        apps = self._marathon.apps()
        launches = [each.id for each in apps if each.instances and _same_provider(app, each)]
        alone = {
            each.affected_apps[0]: each.id
            for each in self._marathon.deployments()
            if len(each.affected_apps) == 1 and not each.affected_pods
        }
        return next((alone[app_id] for app_id in (app.id, *launches) if app_id in alone), None)


def _same_provider(one: App, other: App) -> bool:
    ours, theirs = one.owner, other.owner
    if ours is None or theirs is None:
        return False
    return (ours.installation, ours.provider) == (theirs.installation, theirs.provider)
