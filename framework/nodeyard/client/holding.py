"""Keeping a lease alive while a program uses it."""

import logging
import threading
import time
from collections.abc import Callable, Mapping, Sequence
from functools import partial
from typing import TYPE_CHECKING

from nodeyard.client.answers import parse
from nodeyard.client.errors import APIError, LeaseLost, NodeyardError
from nodeyard.client.process import CommandResult
from nodeyard.client.transport import Transport, segment
from nodeyard.client.types import Lease, Node

if TYPE_CHECKING:
    from nodeyard.client.calls.nodes import _Nodes

log = logging.getLogger("nodeyard.client")

# This also bounds how long a lost node goes unnoticed.
_LONGEST_GAP = 15.0
_BRIEF_SECONDS = 10.0


class ActiveLease:
    """A lease that a thread renews, from `Client.lease`."""

    def __init__(
        self,
        client: "_Nodes",
        transport: Transport,
        lease: Lease,
        on_lost: Callable[[LeaseLost], None] | None,
    ) -> None:
        self.id = lease.id
        self.nodes: list[Node] = lease.nodes
        self._client = client
        self._request = transport.request
        self._path = f"/v1/leases/{segment(lease.id)}"
        self._ttl = lease.ttl_seconds
        self._on_lost = on_lost
        self._loss: LeaseLost | None = None
        self._renewed = time.monotonic()
        self._done = threading.Event()
        self._lock = threading.Lock()
        threading.Thread(target=self._renew, name="nodeyard-renewal", daemon=True).start()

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
        self, argv: Sequence[str], *, env: Mapping[str, str] | None = None, input: bytes = b""
    ) -> CommandResult:
        """Run a command on the only node."""
        self.check()
        return self._client.run(self.node.id, argv, env=env, input=input)

    def _renew(self) -> None:
        usual = gap = min(self._ttl / 3, _LONGEST_GAP)
        complaints = 0
        while not self._done.wait(gap):
            try:
                self._request("POST", f"{self._path}/renew", timeout=_BRIEF_SECONDS, patience=0)
            except NodeyardError as error:
                if isinstance(error, APIError) and error.code in ("lease-ended", "not-found"):
                    self._lose(str(error))
                    return
                # A server that was away gives us time to come back, so all is not lost yet.
                overdue = time.monotonic() - self._renewed > self._ttl
                if complaints <= overdue and not self._done.is_set():
                    complaints = overdue + 1
                    level, fate = (
                        (logging.ERROR, "have expired") if overdue else (logging.WARNING, "expire")
                    )
                    log.log(
                        level, "lease %s cannot be renewed, and may %s: %s", self.id, fate, error
                    )
                gap = min(usual, 1.0)
            except RuntimeError:
                self._lose("its client was closed, so it is renewed no more")
                return
            else:
                self._renewed, gap, complaints = time.monotonic(), usual, 0

    def _lose(self, cause: str, *, at_the_end: bool = False) -> None:
        with self._lock:
            if self._loss or (self._done.is_set() and not at_the_end):
                return
            self._loss = LeaseLost(f"the lease was lost: {cause}")
        if self._on_lost:
            self._on_lost(self._loss)
        else:
            log.error("%s", self._loss)

    def _finish(self, *, wait: bool) -> None:
        """Stop renewing, and release. A loss that nobody has noticed yet is noticed here."""
        self._done.set()
        request = partial(self._request, timeout=_BRIEF_SECONDS, patience=_BRIEF_SECONDS * wait)
        try:
            lease = parse(Lease, request("GET", self._path))
            request("DELETE", self._path)
        except NodeyardError as error:
            log.warning("lease %s was not released, and is left to expire: %s", self.id, error)
            if time.monotonic() - self._renewed > self._ttl:
                self._lose(f"it could not be renewed in time: {error}", at_the_end=True)
        else:
            if lease.state != "active":
                self._lose(f"lease {self.id} is {lease.state}: {lease.reason}", at_the_end=True)
