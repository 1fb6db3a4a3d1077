"""Keeping a lease alive while a program uses it."""

import threading
from collections.abc import Callable, Mapping, Sequence
from functools import partial
from typing import Any

from nodeyard.client.calls.base import Duration
from nodeyard.client.calls.commands import _Commands
from nodeyard.client.calls.jobs import _Jobs
from nodeyard.client.errors import LeaseLost, NodeyardError
from nodeyard.client.process import CommandResult
from nodeyard.client.renewal import BRIEF_SECONDS, Renewal, log
from nodeyard.client.responses import parse
from nodeyard.client.transport import segment
from nodeyard.client.types import Job, Lease, Node
from nodeyard.util.text import lease_outcome


class _Work(_Commands, _Jobs):
    """The part of the client that runs commands."""


class ActiveLease:
    """An active lease that a background thread renews. `Client.lease` yields it."""

    def __init__(
        self,
        client: _Work,
        lease: Lease,
        on_lost: Callable[[LeaseLost], None] | None,
        on_notice: Callable[[Node], None] | None = None,
    ) -> None:
        self.id = lease.id
        self.nodes: list[Node] = lease.nodes
        self._client = client
        self._on_lost = on_lost
        self._loss: LeaseLost | None = None
        self._is_handed_over = False
        self._lock = threading.Lock()
        self._renewal = Renewal(client, lease, self._lose, on_notice)
        self._renewal.start()

    @property
    def node(self) -> Node:
        """The only node."""
        if len(self.nodes) != 1:
            raise ValueError(f"the lease has {len(self.nodes)} nodes; pick one of `nodes`")
        return self.nodes[0]

    @property
    def lost(self) -> bool:
        return self._loss is not None

    def check(self) -> None:
        """Raise LeaseLost if the lease is known to be lost."""
        if self._loss:
            raise self._loss

    def run(
        self,
        argv: Sequence[str],
        *,
        env: Mapping[str, str] | None = None,
        input: bytes = b"",
        timeout: Duration | None = None,
    ) -> CommandResult:
        """Run a command on the only node."""
        self.check()
        return self._client.run(self.node.id, argv, env=env, input=input, timeout=timeout)

    def detach(self, argv: Sequence[str], **options: Any) -> Job:
        """Start a detached job on the first node, and leave the lease to that job.

        The lease is then neither renewed nor released from here. `options` are those of
        `Client.start_job`, apart from `release`.
        """
        self.check()
        job = self._client.start_job(self.nodes[0].id, argv, release=True, **options)
        with self._lock:
            self._renewal.stop()
            self._is_handed_over, self._loss = True, None  # a short job has already released it
        return job

    def _lose(self, cause: str, *, at_the_end: bool = False) -> None:
        with self._lock:
            if self._loss or (self._renewal.stopped and not at_the_end):
                return
            self._loss = LeaseLost(f"the lease was lost: {cause}")
        if self._on_lost:
            self._on_lost(self._loss)
        else:
            log.error("%s", self._loss)

    def _finish(self, *, wait: bool) -> None:
        """Stop renewing and release the lease, checking one last time whether it was lost."""
        self._renewal.stop()
        if self._is_handed_over:
            return
        request = partial(
            self._client._transport.request,
            path=f"/v1/leases/{segment(self.id)}",
            timeout=BRIEF_SECONDS,
            patience=BRIEF_SECONDS * wait,
        )
        try:
            lease = parse(Lease, request("GET"))
            request("DELETE")
        except NodeyardError as error:
            log.warning("lease %s was not released, and is left to expire: %s", self.id, error)
            if self._renewal.overdue:
                self._lose(f"it could not be renewed in time: {error}", at_the_end=True)
        else:
            if lease.state != "active":
                self._lose(lease_outcome(lease.id, lease.state, lease.reason), at_the_end=True)
