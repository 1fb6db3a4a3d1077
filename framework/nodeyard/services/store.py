"""Confirming a store that was restored from a backup."""

from nodeyard.engine.reconcile import restore_guard
from nodeyard.engine.state import State
from nodeyard.runtime.loop import EngineLoop
from nodeyard.services.leases import lease_view
from nodeyard.services.nodes import node_view
from nodeyard.wire.store import Confirmation, ConfirmRequest


async def confirm(engine: EngineLoop, body: ConfirmRequest) -> Confirmation:
    def command(state: State) -> Confirmation:
        leases, held = restore_guard.unconfirmed(state)
        if not body.dry_run:
            restore_guard.confirm(state, body.grace)
        views = [lease_view(state, lease) for lease in leases]
        return Confirmation.of(body, leases=views, held_nodes=[node_view(node) for node in held])

    return await engine.command(command)
