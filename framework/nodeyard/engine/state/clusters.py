"""The in-memory state of one cluster. Only its `record` and its workers' records are stored."""

import math
from dataclasses import dataclass, field

from nodeyard.engine.state.calls import SyncCluster
from nodeyard.engine.state.policy import ClusterPolicy
from nodeyard.model.records import ClusterRecord, Stage, WorkerRecord
from nodeyard.sdk import Amounts, Survey

LEAVING = (Stage.CORDONING, Stage.DRAINING)


@dataclass(eq=False, slots=True)
class Worker:
    record: WorkerRecord
    ambiguity: str | None = None
    """Why the worker cannot be matched to exactly one of the cluster's hosts."""
    lost: bool = False
    """Whether its provider reports it failed or gone. It is replaced, but may still run work."""
    waiting_since: float = math.inf
    running_since: float | None = None
    joined_at: float = -math.inf
    empty_since: float | None = None
    cordoned_at: float | None = None
    empty_surveys: int = 0
    drained: bool = False
    """Whether a drain may have taken effect."""
    acted_at: float = -math.inf
    keep_until: float = -math.inf
    """After a cancelled removal, the worker is not chosen for removal again before this time."""

    @property
    def counts(self) -> bool:
        return self.record.stage is not Stage.DELETING and not self.lost

    @property
    def is_joining(self) -> bool:
        return self.record.stage is Stage.SERVING and not self.record.joined


@dataclass(eq=False, slots=True)
class Cluster:
    record: ClusterRecord
    policy: ClusterPolicy
    workers: dict[str, Worker] = field(default_factory=dict)
    """By the id of its lease, oldest first."""
    survey: Survey | None = None
    """The latest survey of the cluster, or None if that survey failed."""
    fault: str | None = None
    troubles: list[str] = field(default_factory=list)
    """The problems from the latest sync that need an operator."""
    shortfall: int = 0

    call: SyncCluster | None = None
    asked_after: int | None = 0
    """If set, a client is waiting for a survey by a call with a higher number."""
    ended: float = -math.inf
    took: float = 0.0
    last_activity: float = -math.inf
    was_changing: bool = False
    """The value of `changing` after the latest sync, cached because computing it is slow."""

    failures: int = 0
    """The number of consecutive workers that failed to join."""
    last_failure: str = ""
    stalled: str | None = None
    """Why it cannot grow. This lasts until a worker joins, so that retries do not clear it."""
    grow_after: float = -math.inf
    worker_capacity: Amounts | None = None
    """The resources that a new worker is expected to offer, based on the last one seen."""
    unschedulable: set[str] = field(default_factory=set)
    """The ids of pending workloads that cannot run on this cluster's workers."""
    waiting_since: dict[str, float] = field(default_factory=dict)
    ignored_until: dict[str, float] = field(default_factory=dict)
    """Pending workloads that did not use an empty worker, so more workers would not help them."""
    forget_after: dict[str, float] = field(default_factory=dict)
    """By dead host of a deleted instance, the earliest time of the next attempt to remove it."""

    @property
    def name(self) -> str:
        return self.record.id

    @property
    def is_advisory(self) -> bool:
        return self.policy.label is None and not self.policy.removed

    @property
    def count(self) -> int:
        return sum(worker.counts for worker in self.workers.values())

    @property
    def is_short(self) -> bool:
        """Whether fewer workers have joined than its size asks for."""
        joined = sum(each.counts and each.record.joined for each in self.workers.values())
        return joined < self.record.size

    @property
    def changing(self) -> bool:
        """Whether any worker is being added or removed."""
        return self.count < self.record.size or any(
            worker.is_joining or worker.record.stage is not Stage.SERVING
            for worker in self.workers.values()
        )
