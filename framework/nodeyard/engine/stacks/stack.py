"""All that the engine knows of one stack. Only `record` and the leases are stored."""

import math
from dataclasses import dataclass, field
from typing import TYPE_CHECKING

from nodeyard.engine.calls import Solve
from nodeyard.engine.timers import backoff
from nodeyard.model.records import Lease, StackRecord
from nodeyard.placement.outline import Outline, outline

if TYPE_CHECKING:
    from nodeyard.engine.stacks.drafting import Draft


@dataclass(eq=False, slots=True)
class Stack:
    record: StackRecord
    leases: dict[str, list[Lease]] = field(default_factory=dict)
    """Each member's open lease; then its successor's, while it is being replaced elsewhere."""
    waiting_since: dict[str, float] = field(default_factory=dict)
    """By pending lease."""
    setbacks: dict[str, str] = field(default_factory=dict)
    """By member, what last went wrong with placing, launching or moving it."""
    displaced: bool = True
    """Whether a member may be where it was not planned, or the hosts not as they were."""
    reshuffle: bool = False
    """Whether that broke a rule, which those that have not started may yet mend."""
    broken_rules: list[str] = field(default_factory=list)
    troubles: list[str] = field(default_factory=list)
    stuck: dict[str, str] = field(default_factory=dict)
    """By member that needs another host, why it is not expected to get one soon."""

    needs_plan: bool = False
    unplaced: str | None = None
    """Why the last search found none."""
    call: Solve | None = None
    tried: list["Draft"] = field(default_factory=list)
    """What that call is about."""
    failures: int = 0
    plan_after: float = -math.inf
    _outline: tuple[StackRecord, Outline] | None = None

    @property
    def name(self) -> str:
        return self.record.id

    @property
    def outline(self) -> Outline:
        if self._outline is None or self._outline[0] is not self.record:
            self._outline = (self.record, outline(self.record.spec, self.record.members))
        return self._outline[1]

    def open_leases(self, member: str) -> list[Lease]:
        return [lease for lease in self.leases.get(member, ()) if lease.closed_at is None]

    def lease_of(self, member: str) -> Lease | None:
        return next(iter(self.open_leases(member)), None)

    def successor_of(self, member: str) -> Lease | None:
        return next(iter(self.open_leases(member)[1:]), None)

    def set_back(self, now: float, member: str, cause: str) -> None:
        """Note a failure, and rest before the next plan. The first few cost next to nothing."""
        self.setbacks[member] = cause
        if now >= self.plan_after:
            self.failures += 1
            self.plan_after = now + backoff(self.failures, first=0.25)
