"""The runner pools in memory. Only engine/runners/ changes them."""

import math
from dataclasses import dataclass, field

from nodeyard.model.runner_records import Runner, RunnerPoolRecord


@dataclass(slots=True)
class RunnerStatus:
    """What is known of a runner besides its record. A restart forgets it."""

    since: float
    """When its present deadline began to run."""
    failure: str | None = None
    """Why it is being removed, if that is to count against its pool."""
    last_lines: str = ""
    is_unreachable: bool = False
    is_checked: bool = False
    """Whether its output has been read since it exited, or since the forge removed it."""
    check_began: float | None = None
    is_looked_up: bool = False
    times_gone: int = 0
    """How many look-ups in a row have not found it."""
    failed_removals: int = 0
    retry_at: float = -math.inf
    removal_fault: str | None = None


@dataclass(slots=True)
class RunnerPool:
    record: RunnerPoolRecord
    runners: dict[str, Runner] = field(default_factory=dict)
    """By lease id, oldest first."""
    statuses: dict[str, RunnerStatus] = field(default_factory=dict)
    demand: int | None = None
    """None while there is no good reading. The pool then neither grows nor shrinks."""
    finished: int = 0
    """How many builds have ended that `demand` still includes."""
    fell_at: float = -math.inf
    """When `demand` last fell while no build had ended. It may rise again soon."""
    failed_readings: int = 0
    forge_fault: str | None = None
    failures: int = 0
    """How many runners have failed in a row."""
    last_failure: str | None = None
    grow_at: float = -math.inf
    unknown: set[str] = field(default_factory=set)
    """The names in the last reading that look like ours, but have no record."""
    is_draining: bool = False
    """Whether it has left the config."""
    empty_since: float | None = None
    """When a pool that has left the config became ready to be deleted."""

    @property
    def id(self) -> str:
        return self.record.id

    @property
    def name(self) -> str:
        return self.record.name


class RunnerTable:
    def __init__(self) -> None:
        self.pools: dict[str, RunnerPool] = {}
        self.by_lease: dict[str, Runner] = {}
        self._marked: dict[str, None] = {}

    def mark(self, pool_id: str) -> None:
        """Have the pool reviewed before the batch is committed."""
        self._marked[pool_id] = None

    def take_marked(self) -> list[RunnerPool]:
        marked, self._marked = self._marked, {}
        return [self.pools[each] for each in marked if each in self.pools]

    def add(self, runner: Runner, now: float) -> None:
        pool = self.pools[runner.pool]
        pool.runners[runner.id] = self.by_lease[runner.id] = runner
        pool.statuses[runner.id] = RunnerStatus(now)

    def drop(self, runner: Runner) -> None:
        pool = self.pools[runner.pool]
        del pool.runners[runner.id], pool.statuses[runner.id], self.by_lease[runner.id]

    def status_of(self, runner: Runner) -> RunnerStatus:
        return self.pools[runner.pool].statuses[runner.id]
