"""All that the engine knows of one cluster. Only `record` and each worker's `record` are stored."""

import math
from dataclasses import dataclass, field

from nodeyard.engine.calls import Tend
from nodeyard.engine.policy import ClusterPolicy
from nodeyard.model.records import ClusterRecord, Stage, WorkerRecord
from nodeyard.sdk import Amounts, Survey

LEAVING = (Stage.CORDONING, Stage.DRAINING)


@dataclass(eq=False, slots=True)
class Worker:
    record: WorkerRecord
    doubt: str | None = None
    """Why its host cannot be told for sure."""
    lost: bool = False
    """Whether its provider reports it failed or gone. It is replaced, but may still be at work."""
    waiting_since: float = math.inf
    running_since: float | None = None
    joined_at: float = -math.inf
    empty_since: float | None = None
    cordoned_at: float | None = None
    empty_looks: int = 0
    drained: bool = False
    """Whether a drain may have taken effect."""
    acted_at: float = -math.inf
    rest_until: float = -math.inf
    """After a removal was called off, it is not chosen again before this."""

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
    """The latest, unless it failed."""
    fault: str | None = None
    troubles: list[str] = field(default_factory=list)
    """What the latest round found for an operator to mend."""
    shortfall: int = 0

    call: Tend | None = None
    asked_after: int | None = 0
    """If set, someone waits for a survey by a call with a higher number."""
    ended: float = -math.inf
    took: float = 0.0
    stirred: float = -math.inf
    was_changing: bool = False
    """After the latest round. Unlike `changing`, it costs nothing to read."""

    failures: int = 0
    """Workers in a row that never joined."""
    grow_after: float = -math.inf
    worker_room: Amounts | None = None
    """What a new worker offers to work, going by the last one seen."""
    misfits: set[str] = field(default_factory=set)
    """Waiting work that may not run on our workers."""
    waiting_since: dict[str, float] = field(default_factory=dict)
    ignored_until: dict[str, float] = field(default_factory=dict)
    """Waiting work that has left an empty worker unused, so it waits for something else."""
    forget_after: dict[str, float] = field(default_factory=dict)
    """By host that a departed instance has left behind."""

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
    def changing(self) -> bool:
        """Whether a worker is on its way in or out."""
        return self.count < self.record.size or any(
            worker.is_joining or worker.record.stage is not Stage.SERVING
            for worker in self.workers.values()
        )
