"""Keeping a provider's notice that it will take a node's instance back."""

from collections.abc import Mapping

from nodeyard.engine.nodes import nodes
from nodeyard.engine.state import State
from nodeyard.model.records import Node
from nodeyard.sdk import Instance, Notice
from nodeyard.sdk import State as InstanceState
from nodeyard.util.text import notice_text
from nodeyard.util.units import format_time


def update(
    state: State, node: Node, instance: Instance | None, notices: Mapping[str, Notice] | None
) -> None:
    """Store what a listing says. `instance` is None if the listing does not show the instance."""
    if notices is None:
        return
    notice = notices.get(instance.id if instance else node.instance_id or "")
    if notice and not notice.reclaimed:
        state.statuses[node.id].why_gone, notice = notice.reason, None
    # A provider may forget a notice once it has acted on it, which does not withdraw it.
    is_running = instance is not None and instance.state is InstanceState.RUNNING
    if notice == node.notice or not (notice or is_running):
        return
    node.notice = notice
    state.save_node(node)
    nodes.note(state, node, "notice", describe(notice) if notice else "its notice was withdrawn")


def describe(notice: Notice) -> str:
    return notice_text(notice.reason, format_time(notice.at) if notice.at else None)


def is_taken_back(state: State, node: Node) -> bool:
    """Say whether the node has a notice, and the last listing did not show it running."""
    status = state.statuses[node.id]
    is_down = status.instance is not None and status.instance.state is not InstanceState.RUNNING
    return node.notice is not None and (is_down or status.misses > 0)


def cause_of_loss(node: Node) -> str:
    assert node.notice
    return f"its provider took it back: {node.notice.reason}"


def explain_loss(state: State, node: Node, cause: str) -> str:
    """Return `cause`, with what the provider has said about it."""
    if is_taken_back(state, node):
        return cause_of_loss(node)
    why_gone = state.statuses[node.id].why_gone
    return f"{cause}: {why_gone}" if why_gone else cause
