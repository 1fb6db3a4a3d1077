"""Hooks through which the core notifies the features, such as stacks, without importing them.

`control/features.py` registers the functions, in the order in which they run.
"""

import enum
from collections.abc import Callable, Collection, Iterable, Mapping
from dataclasses import dataclass
from typing import Any, Generic, ParamSpec, TypeVar

from nodeyard.engine.state.calls import AnyCall, Call
from nodeyard.engine.state.policy import Policy
from nodeyard.engine.state.provider import Provider
from nodeyard.model.codec import Stored
from nodeyard.model.records import Lease, Node
from nodeyard.sdk import DriverError, Instance

P = ParamSpec("P")
R = TypeVar("R")
S = TypeVar("S")
"""The engine's state. It holds the hooks, so it cannot be imported here."""


class HostChange(enum.Enum):
    LISTED = enum.auto()  # the provider's list of hosts, or their resources, changed
    TOPOLOGY = enum.auto()  # zones, racks or attributes changed, or a dead host came back
    INTRUDER = enum.auto()  # a foreign instance appeared on an exclusive group's host
    USABLE = enum.auto()  # a host's health changed, or it was disabled or enabled


class Hook(Generic[P, R]):
    """Functions that are called in order. Calling the hook returns their results."""

    def __init__(self, *functions: Callable[P, R]) -> None:
        self._functions = functions

    def __call__(self, *args: P.args, **kwargs: P.kwargs) -> list[R]:
        return [function(*args, **kwargs) for function in self._functions]


@dataclass(frozen=True, slots=True)
class Handler(Generic[S]):
    """What to do when one kind of call ends."""

    on_result: Callable[[S, Any, Any], None]
    subject: Callable[[S, Any], object]
    """Returns the record or feature to blame if `on_result` meets a bug."""


def handle(
    kind: type[Call[R]],
    on_result: Callable[[S, Any, R | DriverError], None],
    subject: Callable[[S, Any], object],
) -> dict[type, Handler[S]]:
    """Return a row of the handlers' table. mypy checks that `on_result` takes the call's result."""
    return {kind: Handler(on_result, subject)}


@dataclass(frozen=True, kw_only=True, slots=True)
class Hooks(Generic[S]):
    recover: Hook[[S, Stored], None]
    """Runs at start-up, after leases and nodes are indexed."""
    resume: Hook[[S, Collection[AnyCall]], Iterable[AnyCall]]
    """Runs at start-up with the config applied. Gets the running calls; returns those to track."""
    check_config: Hook[[S, Policy], None]
    """Raises Refused if a new config cannot be applied."""
    apply_config: Hook[[S], None]
    review_config: Hook[[S], None]
    """Runs after a new config is applied, and again when its grace period ends."""
    count_on_provider: Hook[[S, Provider], Mapping[str, int]]
    """Returns how many objects of each kind would be lost if the provider were removed."""

    stalled: Hook[[S], None]
    """The process was stalled, so that no client could reach it."""
    keeps_lease: Hook[[S, Lease], bool]
    """Returns True if a lease must not expire, although nobody has renewed it."""
    unfrozen: Hook[[S], None]
    """An operator has resumed a provider or confirmed the store."""
    lease_changed: Hook[[S, Lease], None]
    """The lease's state has changed, or the state, health or host of its node."""
    lease_created: Hook[[S, Lease], None]
    lease_served: Hook[[S, Lease], None]
    lease_closed: Hook[[S, Lease, bool], None]
    """The last argument says whether it was still pending."""
    node_changed: Hook[[S, Node], None]
    """The node is being saved. What this changes in its record is saved too."""
    node_booted: Hook[[S, Node, float], None]
    """The last argument is how long that took."""
    node_gone: Hook[[S, Node], None]
    """The node's record is about to be dropped."""
    leak_ran: Hook[[S, Provider, Instance, float, float], None]
    """A leaked instance has existed between these two times."""
    node_displaced: Hook[[S, Node], None]
    """The node's instance is on a different host than planned."""
    node_reclaimed: Hook[[S, Node], None]
    """The node is about to be reported lost, because its provider has taken it back."""
    move_ended: Hook[[S, Node, str | None], None]
    """A migration has ended. The last argument is the cause if it failed."""
    instance_leaving: Hook[[S, str | None, str], None]
    """An instance is being deleted or has gone. The arguments are its label and its id."""
    hosts_changed: Hook[[S, Provider, HostChange], None]
    evacuating: Hook[[S, Provider, str, bool], None]
    """Gets a host and whether its nodes may be replaced. Raises Refused if they cannot move."""

    before_leases: Hook[[S], None]
    after_leases: Hook[[S], None]
    """These two hooks run before and after the leases are reviewed, in each pass over a batch."""
    settled: Hook[[S], None]
    next_calls: Hook[[S, Provider], Iterable[AnyCall]]
    handlers: Mapping[type, Handler[S]]
    """By the type of the call."""
