"""Renewing a lease from a thread."""

import logging
import threading
import time
from collections.abc import Callable

from nodeyard.client.calls.base import _Calls
from nodeyard.client.errors import APIError, NodeyardError
from nodeyard.client.responses import parse
from nodeyard.client.transport import segment
from nodeyard.client.types import Lease, Node
from nodeyard.util.text import lease_outcome, notice_text

log = logging.getLogger("nodeyard.client")

BRIEF_SECONDS = 10.0
# The longest time between renewals, and so the longest that a lost node goes unnoticed.
_LONGEST_INTERVAL = 15.0


class Renewal:
    """Renews a lease from `start` until `stop`, or until the lease ends.

    `on_end` is called with the cause when the lease ends, and after each renewal once the lease has
    lost a node. Renewals continue after such a loss, to keep the other nodes. `on_notice` is called
    once for each node that its provider is going to take back.
    """

    def __init__(
        self,
        client: _Calls,
        lease: Lease,
        on_end: Callable[[str], None],
        on_notice: Callable[[Node], None] | None = None,
    ) -> None:
        self._on_notice = on_notice or _warn_of_notice
        self._noticed: set[str] = set()
        self._request = client._transport.request
        self._lease = lease
        self._on_end = on_end
        self._renewed = time.monotonic()
        self._stop = threading.Event()

    def start(self) -> None:
        threading.Thread(target=self._run, name="nodeyard-renewal", daemon=True).start()

    def stop(self) -> None:
        self._stop.set()

    @property
    def stopped(self) -> bool:
        return self._stop.is_set()

    @property
    def overdue(self) -> bool:
        return time.monotonic() - self._renewed > self._lease.ttl_seconds

    def _run(self) -> None:
        path = f"/v1/leases/{segment(self._lease.id)}/renew"
        usual = interval = min(self._lease.ttl_seconds / 3, _LONGEST_INTERVAL)
        logged = logging.NOTSET
        while not self._stop.wait(interval):
            try:
                lease = self._request("POST", path, timeout=BRIEF_SECONDS, patience=0)
            except NodeyardError as error:
                if isinstance(error, APIError) and error.code in ("lease-ended", "not-found"):
                    self._on_end(str(error))
                    return
                # Keep trying even when overdue: a restarted server gives holders time to renew.
                level = logging.ERROR if self.overdue else logging.WARNING
                if level > logged and not self.stopped:
                    logged, fate = level, "have expired" if self.overdue else "expire"
                    message = "lease %s cannot be renewed, and may %s: %s"
                    log.log(level, message, self._lease.id, fate, error)
                interval = min(usual, 1.0)
            except RuntimeError:
                self._on_end("its client was closed, so it is no longer renewed")
                return
            else:
                self._renewed, interval, logged = time.monotonic(), usual, logging.NOTSET
                for node in lease["nodes"]:
                    if node.get("notice") and node["id"] not in self._noticed:
                        self._noticed.add(node["id"])
                        self._tell(parse(Node, node))
                if lease["state"] == "failed":
                    self._on_end(lease_outcome(lease["id"], lease["state"], lease["reason"]))

    def _tell(self, node: Node) -> None:
        # On a thread of its own, since a holder that saves its work must not hold up renewals.
        threading.Thread(target=self._on_notice, args=[node], daemon=True).start()


def _warn_of_notice(node: Node) -> None:
    assert node.notice
    log.warning("node %s: %s", node.id, notice_text(node.notice.reason, node.notice.json["at"]))
