"""The legal state changes of a node."""

from nodeyard.model.records import NodeState

_LEGAL = {
    # The node passed its probe, was restored from a backup, or failed or is no longer needed.
    NodeState.LAUNCHING: {NodeState.READY, NodeState.HELD, NodeState.DELETING},
    # Its lease became active, an operator held it, or it is old, broken or evicted.
    NodeState.READY: {NodeState.IN_USE, NodeState.HELD, NodeState.DELETING},
    # There is no way back to `ready`: a node serves one holder, once.
    NodeState.IN_USE: {NodeState.HELD, NodeState.DELETING},
    # A hold can be renewed, and can end before the lease does.
    NodeState.HELD: {NodeState.HELD, NodeState.IN_USE, NodeState.DELETING},
    # The record is dropped once listings show that the instance is gone.
    NodeState.DELETING: set(),
}


def is_legal(old: NodeState, new: NodeState) -> bool:
    return new in _LEGAL[old]
