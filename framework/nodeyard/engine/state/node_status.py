"""The in-memory state of one node. It is not stored, and listings rebuild it after a restart."""

import math
from dataclasses import dataclass
from typing import Any

from nodeyard.engine.state.calls import NodeCall
from nodeyard.engine.state.ledger import Account
from nodeyard.model.records import NodeState
from nodeyard.sdk import DriverError, Instance

IndexEntry = tuple[Account, NodeState, str | None, str | None]
"""The account, state, lease and charged tenant under which a node is currently indexed."""


@dataclass(slots=True)
class NodeStatus:
    call: NodeCall[Any] | None = None
    instance: Instance | None = None
    """The instance as the driver last reported it. The engine deletes only reported instances."""
    error: DriverError | None = None
    """The error that the last driver call for this node raised."""
    prepared: bool = False
    tries: int = 0
    visible_after: float = -math.inf
    """A listing that began later than this would show the instance, if there were one."""
    misses: int = 0
    first_miss: float = 0.0
    faults: int = 0
    """The number of consecutive listings that showed the instance as faulty."""
    why_gone: str | None = None
    """What the provider says ended the instance, if that was not the provider itself."""
    launch_began: float | None = None
    late: bool = False
    """Whether the node is a cluster worker that has passed its launch deadline."""
    hostless_since: float | None = None
    """Since when its instance has been waiting for a host."""
    refused_since: float | None = None
    """Since when every probe has found that it refuses the keys of the server's user."""
    ready_since: float = 0.0
    phase_began: float = 0.0
    """When the phase of its meter began."""
    existed_at: float = -math.inf
    """The latest sign that the instance existed. It is kept up only while it is being deleted."""
    probed_at: float = -math.inf
    """When it last passed a probe. It is reset when a lease is given the ready node."""
    failed_probes: int = 0
    """The number of consecutive probes that the ready node has failed."""
    first_failed_probe: float = 0.0
    rate_limited_mark: float = 0.0
    """The provider's `rate_limited_total` when the node's deadline was set."""
    stuck: bool = False
    keep_console: bool = False
    broken_since: float | None = None
    """For a stack's member, since when its instance has been reported failed."""
    down_since: float | None = None
    """For a stack's member, since when its instance has been reported stopped or unreachable."""
    move_began: float | None = None
    move_asked: float = -math.inf
    stalled_listings: int = 0
    """The number of consecutive listings that showed no migration after one was requested."""
    index_entry: IndexEntry | None = None
