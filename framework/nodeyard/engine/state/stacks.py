"""The in-memory state of one stack. Only `record` and the leases are stored."""

import enum
import json
import math
from collections.abc import Mapping
from dataclasses import dataclass, field

from nodeyard.engine.state.calls import Solve
from nodeyard.engine.state.quarantine import blaming
from nodeyard.engine.state.timers import backoff
from nodeyard.model.records import Lease, StackRecord
from nodeyard.placement.outline import Outline, outline
from nodeyard.placement.problem import Problem
from nodeyard.placement.stack import StackSpec
from nodeyard.placement.stack_file import write_stack


def spec_bytes(spec: StackSpec) -> int:
    return len(json.dumps(write_stack(spec)))


class Action(enum.StrEnum):
    ADD = "add"
    KEEP = "keep"
    REMOVE = "remove"
    REPLACE = "replace"  # delete its node, then launch another
    REPLAN = "replan"  # choose a host again for a member that has not launched
    MIGRATE = "migrate"
    RELOCATE = "relocate"  # launch a node on another host, then delete the old one


@dataclass(frozen=True, kw_only=True, slots=True)
class Draft:
    record: StackRecord
    """The stack's record after the proposed change."""
    actions: Mapping[str, Action]
    """The action for each member. Members that the change does not touch are left out."""
    reason: str
    problem: Problem | None = None
    """None if the provider chooses hosts."""
    lenient: bool = False
    """Whether it may use the capacity of spare and deleting nodes, and hosts that refused."""

    def matches(self, other: "Draft") -> bool:
        return (
            self.record.provider == other.record.provider
            and self.record.spec == other.record.spec
            and self.actions == other.actions
            and self.lenient == other.lenient
        )


@dataclass(eq=False, slots=True)
class Stack:
    record: StackRecord
    leases: dict[str, list[Lease]] = field(default_factory=dict)
    """By member, its open lease, followed by its replacement's while it is being relocated."""
    waiting_since: dict[str, float] = field(default_factory=dict)
    """By the id of a pending lease, when it began to wait."""
    last_errors: dict[str, str] = field(default_factory=dict)
    """By member, what last went wrong with placing, launching or moving it."""
    streaks: dict[str, tuple[int, str]] = field(default_factory=dict)
    """By member, how many of its launches or moves have failed in a row, and the last cause."""
    displaced: bool = True
    """Whether to check the rules again, because a member may have moved or the hosts changed."""
    reshuffle: bool = False
    """Whether a rule was broken that way, so that members not yet launched are planned again."""
    broken_rules: list[str] = field(default_factory=list)
    troubles: list[str] = field(default_factory=list)
    stuck: dict[str, str] = field(default_factory=dict)
    """By member that needs another host, why it is not expected to get one soon."""

    needs_plan: bool = False
    unplaced: str | None = None
    """Why the last search found no plan."""
    call: Solve | None = None
    tried: list[Draft] = field(default_factory=list)
    """The drafts that `call` is solving."""
    failures: int = 0
    plan_after: float = -math.inf
    _outline: tuple[StackRecord, Outline] | None = None
    _spec_bytes: tuple[StackRecord, int] | None = None

    @property
    def spec_bytes(self) -> int:
        if self._spec_bytes is None or self._spec_bytes[0] is not self.record:
            self._spec_bytes = (self.record, spec_bytes(self.record.spec))
        return self._spec_bytes[1]

    @property
    def name(self) -> str:
        return self.record.id

    @property
    def outline(self) -> Outline:
        if self._outline is None or self._outline[0] is not self.record:
            with blaming(self.record):  # work on other stacks reads this outline too
                self._outline = (self.record, outline(self.record.spec, self.record.members))
        return self._outline[1]

    def open_leases(self, member: str) -> list[Lease]:
        return [lease for lease in self.leases.get(member, ()) if lease.closed_at is None]

    def lease_of(self, member: str) -> Lease | None:
        return next(iter(self.open_leases(member)), None)

    def successor_of(self, member: str) -> Lease | None:
        return next(iter(self.open_leases(member)[1:]), None)

    def record_failure(self, now: float, member: str, cause: str) -> None:
        """Record that a member's own launch or move has failed."""
        self.streaks[member] = (self.streaks.get(member, (0, ""))[0] + 1, cause)
        self.back_off(now, member, cause)

    def back_off(self, now: float, member: str, cause: str) -> None:
        """Record an error, and delay the next plan with a back-off that starts at 0.25 seconds."""
        self.last_errors[member] = cause
        if now >= self.plan_after:
            self.failures += 1
            self.plan_after = now + backoff(self.failures, first=0.25)
