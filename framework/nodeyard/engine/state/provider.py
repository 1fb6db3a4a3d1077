"""The in-memory state of one provider. Only `record` is stored."""

import math
from collections import Counter, OrderedDict, defaultdict
from collections.abc import Mapping
from dataclasses import dataclass, field

from nodeyard.engine.state.call_queues import CallQueue, LaunchQueue
from nodeyard.engine.state.calls import AnyCall, Lane, NodeCall, ObservedResources, Remove
from nodeyard.engine.state.hosts import ProviderHosts
from nodeyard.engine.state.images import ProviderImages
from nodeyard.engine.state.ledger import WHOLE, Charges, Ledger
from nodeyard.engine.state.policy import ProviderPolicy
from nodeyard.engine.state.spare_nodes import SpareNodes
from nodeyard.engine.state.variants import LabelVariant, variants_of
from nodeyard.model.image_records import Upload
from nodeyard.model.records import Node, NodeState, ProviderRecord
from nodeyard.sdk import Amounts, DriverError, Owner, Quota, add

# Only one listing runs at a time. The other workers take over when a listing hangs.
LIST_WORKERS = 4

# At these thresholds, a failure counts as persistent instead of transient.
_PERSISTENT_LAUNCH_FAILURES = 3
_PERSISTENT_LISTING_FAILURES = 6
_PERSISTENT_PAUSE_SECONDS = 300.0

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
    """The back-off after consecutive launch failures of one label."""

    failures: int
    error: DriverError
    at_boot: bool
    """Whether the instance failed while booting. If so, only a ready node ends the failures."""
    waiting: bool = True
    evicted: bool = False
    """Whether a spare node has already been deleted to free capacity after this failure."""

    @property
    def is_persistent(self) -> bool:
        return self.failures >= _PERSISTENT_LAUNCH_FAILURES


@dataclass(slots=True)
class Orphan:
    """Tagged resources with no node record: a leak if this store issued the id, else a stray."""

    observed: ObservedResources
    stray: bool
    first_seen: float
    sightings: int = 0
    misses: int = 0
    deletable: bool = False
    last_seen: float = 0.0
    counted_until: float | None = None
    """Up to when the usage history has its time."""


@dataclass(slots=True)
class Removal:
    """The progress of deleting one node's resources, which may take several attempts."""

    observed: ObservedResources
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
    successes: int = 0
    failures: int = 0
    """The number of consecutive failed listings."""
    last_activity: float = -math.inf
    """When something last happened that a listing should soon show."""
    resources_listed: float = -math.inf
    needs_recheck: bool = False
    """Whether another listing is needed soon, to confirm something seen only once."""
    asked: bool = False
    """Whether an operator is waiting for a full listing by a call numbered above `asked_after`."""
    asked_after: int = 0
    backlog: list[str] = field(default_factory=list)
    """Nodes not yet compared with the last listing. The next listing waits until this is empty."""


class Provider:
    def __init__(self, record: ProviderRecord, policy: ProviderPolicy) -> None:
        self.name = record.id
        self.record = record
        self.policy = policy
        self.draining = False
        self.group = record.id
        """The providers of a group make a label in common. Fair share adds up their capacity."""

        self.nodes: dict[str, Node] = {}
        self.changing: set[str] = set()
        """The nodes that are launching or deleting."""
        self.seen: Mapping[str, ObservedResources] = {}
        """What the last listing showed, by node id."""
        self.to_compare: dict[str, None] = {}
        """The node ids to compare with the next listing, even if it shows no change in them."""
        self.counts: Counter[tuple[str, NodeState]] = Counter()
        self.spares: defaultdict[str, SpareNodes] = defaultdict(SpareNodes)
        self.ledger = Ledger()
        self.orphans: dict[str, Orphan] = {}
        self.others: dict[Owner, ObservedResources] = {}
        """Resources of other installations, and this one's under a former provider name."""
        self.has_renamed_leaks = False
        """Whether leaks under a former provider name are waiting for a second listing."""
        self.surcharges: dict[str, Amounts] = {}
        """By tenant, the host resources that its stacks use beyond their nodes' cost."""
        self.removals: dict[Owner, Removal] = {}
        self.images = ProviderImages()
        self.hosts = ProviderHosts()
        self.cannot_migrate: str | None = None
        """The reason, once the driver has reported that it cannot migrate instances."""
        self.groups: set[str] = set()
        """The ids of the placement groups that the provider manages for stacks."""
        self.reserved: Charges = {}
        """The capacity that is reserved for waiting leases."""

        self.quota = Quota()
        self.quota_known = False
        """Whether the quota has been read since the driver was last created."""
        self.quota_wanted_after: int | None = 0
        """If set, nothing launches until a call with a higher number has read the quota."""
        self.awaited = False
        """Whether leases wait for that quota reading instead of trying the next provider."""

        self.polling = Polling()
        self.fault: str | None = None
        self.identity_mismatch: str | None = None
        """An error message if the driver now reaches a different account than the stored one."""
        self.driver_alarms: tuple[str, ...] = ()
        self.backoffs: dict[str, Backoff] = {}
        self.probed_recipes: set[tuple[str, str]] = set()
        """The labels, each with its recipe, of which a node has passed the probe in this term."""
        self.warm: OrderedDict[str, float] = OrderedDict()
        """The ready spare nodes, each with when its last turn to be probed was, oldest first."""
        self.last_turn = self.last_probe_passed = -math.inf
        self.last_replacement = -math.inf
        """When a ready node was last deleted for failing its probe."""
        self.zones: tuple[str, ...] = ()
        """In order of preference."""
        self.full: dict[tuple[str, str], float] = {}
        """By label and zone, the time of a recent launch that failed for lack of a host."""
        self.full_variants: set[tuple[str, str | None]] = set()
        """The labels, each with a variant that has recently had no capacity."""
        self._variants: dict[str, tuple[ProviderPolicy, Quota, list[LabelVariant]]] = {}
        self.paused_lanes: dict[Lane, float] = {}
        """When each pause ends that the provider asked for in only one kind of call."""
        self.rate_limited_until: float | None = None
        """When the pause in calls that the provider asked for ends."""
        self.rate_limited_for = 0.0
        """The total length of the latest series of such pauses."""
        self.rate_limited_total = 0.0
        self.rate_limit_ended = -math.inf

        self.launches = LaunchQueue()
        self.queues = {lane: CallQueue() for lane in (Lane.CHECK, Lane.DELETE)}
        self.running: dict[Lane, set[AnyCall]] = {lane: set() for lane in Lane}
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

    def workers(self, lane: Lane) -> int:
        return LIST_WORKERS if lane is Lane.LIST else self.policy.workers

    def charges(self, label: str) -> Charges:
        """Return what a new node of the label's best open variant would take."""
        return self.open_variants(label)[0].charges

    def variants(self, label: str) -> list[LabelVariant]:
        known = self._variants.get(label)
        if not (known and known[0] is self.policy and known[1] is self.quota):
            known = self.policy, self.quota, variants_of(label, self.policy, self.quota)
            self._variants[label] = known
        return known[2]

    def open_variants(self, label: str) -> list[LabelVariant]:
        """Return the variants that may have capacity, best first. There is always one."""
        variants = self.variants(label)
        if not self.full_variants:
            return variants
        return [v for v in variants if (label, v.name) not in self.full_variants] or variants

    @property
    def launches_paused(self) -> bool:
        return self.rate_limited_until is not None or Lane.LAUNCH in self.paused_lanes

    def host_totals(self) -> Charges:
        """Return what all of its hosts have of the resources that count in its nodes' cost."""
        totals = self.hosts.ledger.totals if self.hosts.by_name else {}
        costs = self.quota.costs.values()
        return {(WHOLE, name): n for name, n in totals.items() if any(name in c for c in costs)}

    def used_by(self, tenant: str) -> Charges:
        """Return what a tenant's nodes use, except those being deleted, with its surcharge."""
        surcharge = self.surcharges.get(tenant, {})
        extra = {(WHOLE, resource): amount for resource, amount in surcharge.items()}
        return add(*self.ledger.tenants.get(tenant, {}).values(), extra)

    def condition(self) -> tuple[str, str | None]:
        """Return the provider's condition, which is one of CONDITIONS, and the reason for it."""
        if not self.configured:
            return "missing", "it has nodes but is not in the config"
        if self.record.suspended:
            return "suspended", self.record.suspended
        if self.draining:
            return "draining", "it was removed from the config"
        if self.record.paused:
            return "paused", self.record.paused
        if self.rate_limited_until is not None:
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

    def has_used_its_share(self, lane: Lane, owner: Owner) -> bool:
        """Return whether a node's calls fill its share of the lane, so that no more may start."""
        share = min(2, max(self.workers(lane) - 1, 1))
        running = (call for call in self.running[lane] if isinstance(call, NodeCall | Remove))
        return sum(call.owner == owner for call in running) >= share

    def is_checking(self, node_id: str) -> bool:
        """Return whether a call for the node, even an overdue one, is in the lane for checks."""
        running = self.running[Lane.CHECK]
        return any(isinstance(call, NodeCall) and call.owner.node == node_id for call in running)

    def has_passed_probe(self, node: Node) -> bool:
        """Return whether any node that was made like this one has passed the probe."""
        return (node.label, node.recipe) in self.probed_recipes

    def upload_for(self, label: str) -> Upload | None:
        """Return the upload that a new node of this label boots, if Nodeyard manages its image."""
        settings = self.policy.labels.get(label)
        return self.images.current.get(settings.image) if settings and settings.image else None

    def lacks_image(self, label: str) -> bool:
        settings = self.policy.labels.get(label)
        return bool(settings and settings.image and settings.image not in self.images.current)

    def block_reason(
        self, label: str, *, ignore_transient: bool = False, has_image: bool = False
    ) -> str | None:
        """Return why `label` cannot be launched, for any reason other than a lack of capacity.

        Pass `has_image` for a node whose image version is already chosen.
        """
        condition, reason = self.condition()
        is_transient = (
            self.is_open
            and self.polling.failures < _PERSISTENT_LISTING_FAILURES
            and not (self.launches_paused and self.rate_limited_for > _PERSISTENT_PAUSE_SECONDS)
            and not self.hung_lane()
        )
        if condition not in ("ok", "starting") and not (ignore_transient and is_transient):
            return f"it is {condition} ({reason})"
        if Lane.LAUNCH in self.paused_lanes and not (ignore_transient and is_transient):
            return "it asked for a pause in launches"
        if cause := self.quota.unpriced.get(label):
            return f"the cost of {label} is unknown ({cause})"
        if cause := self.hosts.inventory.unknown.get(label):
            return f"the host resources that {label} needs are unknown ({cause})"
        if not has_image and self.lacks_image(label):
            image = self.policy.labels[label].image
            return f"the image {image} has no version that is ready on this provider yet"
        backoff = self.backoffs.get(label)
        if backoff and backoff.waiting and (backoff.is_persistent or not ignore_transient):
            return f"launches of {label} are backing off ({backoff.error})"
        return None

    def keeps_failing(self, label: str) -> bool:
        """Return whether launches of `label` keep failing. If so, one request tries at a time."""
        backoff = self.backoffs.get(label)
        return bool(backoff and backoff.is_persistent)
