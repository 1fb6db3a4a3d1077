"""The one table of a node's legal changes of state."""

from nodeyard.model.records import NodeState

_LEGAL = {
    # It passed the probe; or it failed, or nobody wants it; or it comes from a backup.
    NodeState.LAUNCHING: {NodeState.READY, NodeState.HELD, NodeState.DELETING},
    # Its lease became active; an operator holds it; or it is old, broken or in the way.
    NodeState.READY: {NodeState.IN_USE, NodeState.HELD, NodeState.DELETING},
    # There is no way back to `ready`: a node serves one holder, once.
    NodeState.IN_USE: {NodeState.HELD, NodeState.DELETING},
    # A hold can be renewed, and can end before the lease does.
    NodeState.HELD: {NodeState.HELD, NodeState.IN_USE, NodeState.DELETING},
    # The record goes when the instance is seen gone.
    NodeState.DELETING: set(),
}


def is_legal(old: NodeState, new: NodeState) -> bool:
    return new in _LEGAL[old]
