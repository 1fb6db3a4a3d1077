"""All that the engine knows of one provider. Only `record` is stored."""

import math
from collections import Counter, OrderedDict, defaultdict
from collections.abc import Mapping
from dataclasses import dataclass, field

from nodeyard.engine.calls import Call, Lane, Remains
from nodeyard.engine.hosts.fleet import Fleet
from nodeyard.engine.images.shelf import Shelf
from nodeyard.engine.launches import Launches
from nodeyard.engine.ledger import Charges, Ledger, charges
from nodeyard.engine.policy import ProviderPolicy
from nodeyard.engine.spares import Spares
from nodeyard.model.records import Node, NodeState, ProviderRecord, Upload
from nodeyard.sdk import DriverError, Owner, Quota
from nodeyard.sdk.quota import ONE_INSTANCE

# One listing runs at a time; the others stand in for listings that hang.
LIST_WORKERS = 4

# From these on, a trouble is no longer taken to be passing.
_LASTING_LAUNCH_FAILURES = 3
_LASTING_LISTING_FAILURES = 6
_LASTING_PAUSE = 300.0

_NODE_LANES = (Lane.LAUNCH, Lane.CHECK, Lane.DELETE)

CONDITIONS = (
    "ok",
    "starting",
    "failing",
    "rate-limited",
    "paused",
    "suspended",
    "draining",
    "missing",
)


@dataclass(slots=True)
class Backoff:
    """A run of failed launches of one label."""

    failures: int
    error: DriverError
    at_boot: bool
    """Whether the launch was accepted, so that only a ready node proves the trouble over."""
    waiting: bool = True
    evicted: bool = False
    """Whether a spare node has given way because of this failure."""

    @property
    def lasting(self) -> bool:
        return self.failures >= _LASTING_LAUNCH_FAILURES


@dataclass(slots=True)
class Leftover:
    """Something with this provider's tags and no record: a leak or a stray."""

    remains: Remains
    stray: bool
    first_seen: float
    sightings: int = 0
    misses: int = 0
    cleared: bool = False
    """Whether the sweep may delete it."""


@dataclass(slots=True)
class Removal:
    """The repeated deletes of one node's remains."""

    remains: Remains
    tries: int = 0
    not_before: float = -math.inf
    running: bool = False
    error: DriverError | None = None


@dataclass(slots=True)
class Polling:
    started: float = -math.inf
    """When the newest listing that succeeded began."""
    ended: float = -math.inf
    took: float = 0.0
    failures: int = 0
    stirred: float = -math.inf
    """When something last happened that a listing should soon show."""
    resources_listed: float = -math.inf
    doubts: bool = False
    """Whether something awaits its second sighting."""
    asked: bool = False
    """Whether an operator waits for a full listing, with a number above `asked_after`."""
    asked_after: int = 0
    backlog: list[str] = field(default_factory=list)
    """The nodes that have yet to be compared with the last listing. The next one waits for that."""


class Provider:
    def __init__(self, record: ProviderRecord, policy: ProviderPolicy) -> None:
        self.name = record.id
        self.record = record
        self.policy = policy
        self.draining = False

        self.nodes: dict[str, Node] = {}
        self.changing: set[str] = set()
        """The nodes that are launching or deleting."""
        self.seen: Mapping[str, Remains] = {}
        """What the last listing showed, by node id."""
        self.unsettled: dict[str, None] = {}
        """The ids that the next listing must look at, though it shows no change in them."""
        self.counts: Counter[tuple[str, NodeState]] = Counter()
        self.spares: defaultdict[str, Spares] = defaultdict(Spares)
        self.ledger = Ledger()
        self.leftovers: dict[str, Leftover] = {}
        self.others: dict[Owner, Remains] = {}
        self.removals: dict[Owner, Removal] = {}
        self.shelf = Shelf()
        self.fleet = Fleet()
        self.cannot_migrate: str | None = None
        """Why not, if its driver has turned out not to."""
        self.groups: set[str] = set()
        """The ids of the groups that it keeps for stacks."""
        self.reserved: Charges = {}
        """The room that waiting leases keep their turn for."""

        self.quota = Quota()
        self.quota_known = False
        """Whether the quota has been read by the driver that is in force."""
        self.quota_wanted_after: int | None = 0
        """If set, nothing launches until a call with a higher number has read the quota."""
        self.awaited = False
        """Whether leases wait for that call, rather than go to the next provider."""

        self.polling = Polling()
        self.fault: str | None = None
        self.misdirected: str | None = None
        """Why its answers are about some other place, if they are."""
        self.driver_alarms: tuple[str, ...] = ()
        self.backoffs: dict[str, Backoff] = {}
        self.zones: tuple[str, ...] = ()
        """Best first."""
        self.full: dict[tuple[str, str], float] = {}
        """When a label last found no host in a zone, if that was lately."""
        self.quiet_until: float | None = None
        """The end of a pause that the provider asked for."""
        self.quiet_for = 0.0
        """The length of the latest run of such pauses."""
        self.quiet_total = 0.0
        self.quiet_ended = -math.inf

        self.launches = Launches()
        self.queues: dict[Lane, OrderedDict[Owner, None]] = {
            lane: OrderedDict() for lane in (Lane.CHECK, Lane.DELETE)
        }
        self.running: dict[Lane, set[Call]] = {lane: set() for lane in Lane}
        self.has_hung = False
        """Whether any call has ever been overdue."""

    @property
    def configured(self) -> bool:
        """Whether there is a driver to call."""
        return bool(self.policy.driver)

    @property
    def in_service(self) -> bool:
        return self.configured and not self.draining

    @property
    def is_open(self) -> bool:
        """Whether it takes new leases."""
        return self.in_service and not (self.record.paused or self.record.suspended)

    @property
    def listed(self) -> bool:
        """Whether a listing has succeeded in this term."""
        return self.polling.started > -math.inf

    def width(self, lane: Lane) -> int:
        return LIST_WORKERS if lane is Lane.LIST else self.policy.workers

    def charges(self, label: str) -> Charges:
        """Return what a new node would take. Until its cost is known, that is the least it can."""
        return charges(label, self.quota.costs.get(label, ONE_INSTANCE))

    def condition(self) -> tuple[str, str | None]:
        """Return one word for how it is doing, and the reason."""
        if not self.configured:
            return "missing", "it has nodes but is not in the config"
        if self.record.suspended:
            return "suspended", self.record.suspended
        if self.draining:
            return "draining", "it was removed from the config"
        if self.record.paused:
            return "paused", self.record.paused
        if self.quiet_until is not None:
            return "rate-limited", "it asked for a pause in calls"
        if self.fault:
            return "failing", self.fault
        if lane := self.hung_lane():
            return "failing", f"all of its {lane} calls hang"
        if not self.quota_known:
            return "starting", "it has not answered yet"
        return "ok", None

    def hung_lane(self) -> Lane | None:
        for lane in _NODE_LANES if self.has_hung else ():
            calls = self.running[lane]
            if calls and len(calls) >= self.policy.workers and all(call.overdue for call in calls):
                return lane
        return None

    def upload_for(self, label: str) -> Upload | None:
        """Return what a new node boots, if that is an image of ours."""
        made = self.policy.labels.get(label)
        return self.shelf.current.get(made.image) if made and made.image else None

    def lacks_image(self, label: str) -> bool:
        made = self.policy.labels.get(label)
        return bool(made and made.image and made.image not in self.shelf.current)

    def bar(self, label: str, *, patient: bool = False, has_image: bool = False) -> str | None:
        """Say why `label` cannot be launched, room aside.

        `patient` overlooks a passing trouble. `has_image` is for a node whose version is chosen.
        """
        word, reason = self.condition()
        passing = (
            self.is_open
            and self.polling.failures < _LASTING_LISTING_FAILURES
            and (self.quiet_until is None or self.quiet_for <= _LASTING_PAUSE)
            and not self.hung_lane()
        )
        if word not in ("ok", "starting") and not (patient and passing):
            return f"it is {word} ({reason})"
        if cause := self.quota.unpriced.get(label):
            return f"the cost of {label} is unknown ({cause})"
        if cause := self.fleet.inventory.unknown.get(label):
            return f"what {label} takes of a host is unknown ({cause})"
        if not has_image and self.lacks_image(label):
            return (
                f"the image {self.policy.labels[label].image} has no version that serves here yet"
            )
        backoff = self.backoffs.get(label)
        if backoff and backoff.waiting and (backoff.lasting or not patient):
            return f"launches of {label} are backing off ({backoff.error})"
        return None

    def on_trial(self, label: str) -> bool:
        """Say whether `label` keeps failing here, so that one request at a time may try it."""
        backoff = self.backoffs.get(label)
        return bool(backoff and backoff.lasting)
