"""Telling the user of a terminal that it is about to be closed."""

import asyncio
from collections.abc import Iterator
from contextlib import suppress
from typing import NamedTuple

from nodeyard.engine.auth.node_access import Ticket
from nodeyard.engine.nodes import notices
from nodeyard.engine.state import State
from nodeyard.runtime.coordinator import Unavailable
from nodeyard.runtime.loop import EngineLoop
from nodeyard.services.jobs.attachment import Channel
from nodeyard.util.units import format_duration

_FIRST_SECONDS, _LAST_SECONDS = 300.0, 60.0


class _End(NamedTuple):
    at: float
    period: float
    """The time from one renewal to the end. A short one gets its warnings later."""
    message: str


async def warn_of_end(engine: EngineLoop, channel: Channel, ticket: Ticket) -> None:
    """Warn twice before the caller's access ends, and again if the end is put off."""
    warned: set[tuple[int, float]] = set()
    told = None
    while True:
        with suppress(Unavailable):
            node = engine.state.nodes.get(ticket.node)
            if node and node.notice and node.notice != told:
                told, detail = node.notice, f"node {node.id}: {notices.describe(node.notice)}"
                await channel.send({"type": "notice", "detail": detail})
            end = min(_ends(engine.state, ticket), default=None)
            left = end.at - engine.coordinator.clock.time() if end else 0.0
            if end and left > 0:
                # A client renews after a third of the ttl, so its user sees no warning.
                moments = min(_FIRST_SECONDS, end.period / 2), min(_LAST_SECONDS, end.period / 6)
                due = {(round(end.at), moment) for moment in moments if left <= moment}
                if due - warned:
                    warned, detail = due, end.message.format(format_duration(round(left)))
                    await channel.send({"type": "notice", "detail": detail})
        await asyncio.sleep(0.5)


def _ends(state: State, ticket: Ticket) -> Iterator[_End]:
    lease, node = state.leases.get(ticket.lease or ""), state.nodes.get(ticket.node)
    if lease and lease.expires_at and not any(state.hooks.keeps_lease(state, lease)):
        name = lease.request.name or lease.id
        message = f"lease {name} expires in {{}}; to keep it, run: nodeyard lease renew {name}"
        yield _End(lease.expires_at, lease.ttl, message)
    if lease and lease.end:
        message = f"lease {lease.id} ends in {{}}, at its tenant's longest-lease limit"
        yield _End(lease.end.expires_at, lease.end.duration, message)
    if not lease and node and node.hold and not node.hold.unconfirmed:
        message = f"the hold on node {node.id} ends in {{}}, and the node is then deleted"
        yield _End(node.hold.expires_at, node.hold.duration, message)
    if ticket.caller.expires_at:
        message = "your token expires in {}, which closes this terminal"
        yield _End(ticket.caller.expires_at, 2 * _FIRST_SECONDS, message)
