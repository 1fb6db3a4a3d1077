"""Telling a waiting person why they wait."""

import re
import time

from nodeyard.cli.output import remark
from nodeyard.client import Client, Lease, NodeyardError

_CHECK_SECONDS = 5.0
_REMINDER_SECONDS = 60.0


class Progress:
    """An `on_wait` that prints the explanation when it changes, and now and then when not."""

    def __init__(self, client: Client) -> None:
        self._client = client
        self._reason = ""
        self._gist = ""
        self._checked = self._printed = time.monotonic()

    def __call__(self, lease: Lease) -> None:
        now = time.monotonic()
        if lease.reason == self._reason and now - self._checked < _CHECK_SECONDS:
            return
        self._reason, self._checked = lease.reason, now
        try:
            explanation = self._client.explain(lease.id)
        except NodeyardError:
            return  # the wait itself deals with a server that is away
        if " is pending" not in explanation.summary:
            return
        text = "\n  ".join([explanation.summary, *explanation.details])
        gist = re.sub(r"It fails in \S+", "", text)
        if gist != self._gist or now - self._printed >= _REMINDER_SECONDS:
            self._gist, self._printed = gist, now
            remark(text)
