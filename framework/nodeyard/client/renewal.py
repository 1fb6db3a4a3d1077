"""Renewing a lease from a thread."""

import logging
import threading
import time
from collections.abc import Callable

from nodeyard.client.calls.base import _Calls
from nodeyard.client.errors import APIError, NodeyardError
from nodeyard.client.transport import segment
from nodeyard.client.types import Lease

log = logging.getLogger("nodeyard.client")

BRIEF_SECONDS = 10.0
# This also bounds how long a lost node goes unnoticed.
_LONGEST_GAP = 15.0


class Renewal:
    """Renews from `start` until `stop`, or until it gives `on_end` the cause why it cannot."""

    def __init__(self, client: _Calls, lease: Lease, on_end: Callable[[str], None]) -> None:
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
        usual = gap = min(self._lease.ttl_seconds / 3, _LONGEST_GAP)
        logged = logging.NOTSET
        while not self._stop.wait(gap):
            try:
                self._request("POST", path, timeout=BRIEF_SECONDS, patience=0)
            except NodeyardError as error:
                if isinstance(error, APIError) and error.code in ("lease-ended", "not-found"):
                    self._on_end(str(error))
                    return
                # A server that was away gives us time to come back, so all is not lost yet.
                level, fate = (
                    (logging.ERROR, "have expired") if self.overdue else (logging.WARNING, "expire")
                )
                if level > logged and not self.stopped:
                    logged = level
                    complaint = "lease %s cannot be renewed, and may %s: %s"
                    log.log(level, complaint, self._lease.id, fate, error)
                gap = min(usual, 1.0)
            except RuntimeError:
                self._on_end("its client was closed, so it is renewed no more")
                return
            else:
                self._renewed, gap, logged = time.monotonic(), usual, logging.NOTSET
