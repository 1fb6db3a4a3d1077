"""The engine's memory: the records, their indexes, and the work that a change leaves to do.

Whatever has an order that matters is a dict or a list, never a set, so that a run replays.
"""

import math
from collections import Counter
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

from nodeyard.engine.calls import Build, NodeCall
from nodeyard.engine.clusters.cluster import Cluster
from nodeyard.engine.errors import Refused
from nodeyard.engine.hosts.fleet import LASTING
from nodeyard.engine.journal import Journal
from nodeyard.engine.ledger import Account
from nodeyard.engine.policy import Policy
from nodeyard.engine.provider import Provider
from nodeyard.engine.queue import Queue
from nodeyard.engine.stacks.stack import Stack
from nodeyard.engine.timers import Slot, Timers
from nodeyard.model.ids import serial_of
from nodeyard.model.records import ImageRecord, Lease, Node, NodeState, Term, Token, Upload, Version
from nodeyard.sdk import Amounts, DriverError, Instance, Owner
from nodeyard.sdk.amounts import rounded
from nodeyard.text import quote, suggestion

_Filing = tuple[Account, NodeState, str | None, str | None]
"""The account, state, lease and charged tenant under which the indexes have a node."""


@dataclass(slots=True)
class Watch:
    """What is known of a node and not stored. After a restart, listings teach it again."""

    call: NodeCall | None = None
    instance: Instance | None = None
    """As the driver last reported it. Only such an instance is ever deleted."""
    error: DriverError | None = None
    """What the last call for it raised."""
    prepared: bool = False
    tries: int = 0
    visible_after: float = -math.inf
    """A listing that began later than this would show the instance, if there were one."""
    misses: int = 0
    first_miss: float = 0.0
    faults: int = 0
    """Listings in a row that showed it broken."""
    launch_began: float | None = None
    late: bool = False
    """Whether it is a worker that has passed its launch's deadline."""
    hostless_since: float | None = None
    """Since when its instance has been waiting for a host."""
    ready_since: float = 0.0
    quiet_mark: float = 0.0
    """The provider's `quiet_total` when the node's deadline was set."""
    stuck: bool = False
    keep_console: bool = False
    broken_since: float | None = None
    """For a stack's member, since when its instance has been reported failed."""
    unreachable_since: float | None = None
    """And since when its provider has been unable to tell."""
    move_began: float | None = None
    move_asked: float = -math.inf
    standstills: int = 0
    """Listings in a row that showed it not moving, though it was asked to."""
    filed: _Filing | None = None


def move_key(node: Node) -> str:
    """Return the key of the booking on the host that a node is moving to."""
    return f"{node.id}/move"


class State:
    def __init__(self, policy: Policy, installation: str, term: Term) -> None:
        self.policy = policy
        self.installation = installation
        self.term = term
        self.now = 0.0
        self.journal = Journal()
        self.timers = Timers()
        self.queue = Queue()
        self.last_call = self.last_host = 0

        self.terms: dict[str, Term] = {}
        self.providers: dict[str, Provider] = {}
        """Best first."""
        self.leases: dict[str, Lease] = {}
        self.nodes: dict[str, Node] = {}
        self.watches: dict[str, Watch] = {}
        self.clusters: dict[str, Cluster] = {}
        self.stacks: dict[str, Stack] = {}
        self.images: dict[str, ImageRecord] = {}
        self.versions: dict[str, Version] = {}
        self.uploads: dict[str, Upload] = {}
        self.tokens: dict[str, Token] = {}
        """By digest, oldest first."""
        self.unreadable: dict[str, str] = {}

        self.builds: dict[str, Build] = {}
        """By version."""
        self.renewals: dict[str, tuple[int, float]] = {}
        """Each image's newest number, and when that was begun."""

        self.members: dict[str, dict[str, Node]] = {}
        """The nodes that name each lease."""
        self.keys: dict[tuple[str, str], Lease] = {}
        self.lease_counts: Counter[str] = Counter()
        self.pending: Counter[str] = Counter()
        """How many leases each tenant has pending."""
        self.used: dict[str, dict[str, float]] = {}
        """By tenant, the cost of its nodes that are not being deleted."""
        self.spared: set[str] = set()
        """The ids of lost nodes whose leases are still open."""

        self.unreviewed: dict[str, None] = {}
        """The leases whose nodes have changed."""
        self.refused: dict[str, str] = {}
        """Those of them whose planned host will not have their node, each with the cause."""
        self.unkept: dict[str, None] = {}
        """The stacks that may need mending."""
        self.starting = False
        """Whether the providers may yet show that the store is behind. See restores.py."""
        self.reallocate = False
        self.review_images = False
        self.rejudge = False
        """Whether some waiting leases may have become impossible."""

    def issue_id(self, kind: str) -> str:
        self.term.last += 1
        self.terms[self.term.id] = self.term
        self.journal.save(self.term)
        return f"{kind}-{self.term.id}-{self.term.last}"

    def owner(self, node: Node) -> Owner:
        return Owner(installation=self.installation, provider=node.provider, node=node.id)

    def after(self, seconds: float, slot: Slot, action: Callable[..., None], *args: Any) -> None:
        """Call `action(self, *args)` later, in place of what `slot` held."""
        self.timers.set(slot, self.now + seconds, action, self, *args)

    def is_due(self, slot: Slot, when: float) -> bool:
        """Say whether `when` has come. If not, see to it that the engine wakes then."""
        if when <= self.now:
            self.timers.cancel(slot)
        elif self.timers.when(slot) != when:
            self.timers.set(slot, when, lambda: None)
        return when <= self.now

    def uploads_of(self, version: Version) -> list[Upload]:
        return [upload for upload in self.uploads.values() if upload.version == version.id]

    def nodes_of(self, lease: Lease) -> list[Node]:
        """Return the lease's nodes, but for those that are being deleted."""
        members = self.members.get(lease.id, {}).values()
        return [node for node in members if node.state is not NodeState.DELETING]

    def open_lease(self, node: Node) -> Lease | None:
        """Return the lease that waits for this node or has it."""
        lease = self.leases.get(node.lease or "")
        return lease if lease and lease.closed_at is None else None

    def given_up_by(self, lease: Lease) -> frozenset[str]:
        """Return the providers on which the lease has used all its attempts, or has none."""
        closed = self.for_admins_only() if lease.restricted else frozenset()
        if not (lease.site or lease.checks or lease.failures):
            return closed
        tie = lease.site or self.uploads.get(lease.checks or "")
        elsewhere = (name for name in self.providers if tie and name != tie.provider)
        failed = (
            name
            for name, failures in lease.failures.items()
            if name in self.providers and failures > self.providers[name].policy.launch_retries
        )
        return closed.union(elsewhere, failed)

    def for_admins_only(self) -> frozenset[str]:
        return frozenset(name for name, each in self.providers.items() if each.policy.admins_only)

    def stack_of(self, lease: Lease | None) -> Stack | None:
        return self.stacks.get(lease.site.stack) if lease and lease.site else None

    def mind_stack(self, lease: Lease | None) -> None:
        """Have the lease's stack looked over, if it has one."""
        if stack := self.stack_of(lease):
            self.unkept[stack.name] = None

    def doubt_rules(self, provider: Provider, *, only_exclusive: bool = False) -> None:
        """Have the rules of the provider's stacks checked against where things are now."""
        for stack in self.stacks.values():
            concerned = stack.record.provider == provider.name
            if concerned and (not only_exclusive or stack.outline.exclusive):
                stack.displaced, self.unkept[stack.name] = True, None

    def keep_room(self, lease: Lease, *, needed: bool) -> None:
        """Book a member's host in the name of its lease, for as long as it has no node."""
        if lease.site and (provider := self.providers.get(lease.site.provider)):
            provider.fleet.book(lease.id, lease.site.booking if needed else None)

    def is_inherited(self, node: Node) -> bool:
        """Say whether an earlier term made the node."""
        return serial_of(node.id) < self.term.first

    def is_vetted(self, provider: Provider) -> bool:
        """Say whether what the store says of the provider's unused nodes can be relied on."""
        return provider.listed and not self.starting

    def find_lease(self, lease_id: str) -> Lease:
        if lease_id not in self.leases:
            raise Refused("not-found", f"there is no lease {quote(lease_id)}")
        return self.leases[lease_id]

    def find_node(self, node_id: str) -> Node:
        if node_id not in self.nodes:
            raise Refused("not-found", f"there is no node {quote(node_id)}")
        return self.nodes[node_id]

    def find_provider(self, name: str) -> Provider:
        if name not in self.providers:
            hint = suggestion(name, self.providers)
            raise Refused("not-found", f"there is no provider {quote(name)}{hint}")
        return self.providers[name]

    def find_cluster(self, name: str) -> Cluster:
        if name not in self.clusters:
            hint = suggestion(name, self.clusters)
            raise Refused("not-found", f"there is no cluster {quote(name)}{hint}")
        return self.clusters[name]

    def find_stack(self, name: str) -> Stack:
        if name not in self.stacks:
            hint = suggestion(name, self.stacks)
            raise Refused("not-found", f"there is no stack {quote(name)}{hint}")
        return self.stacks[name]

    def find_version(self, image: str, number: int) -> Version:
        if (version := self.versions.get(f"{image}:{number}")) is None:
            raise Refused("not-found", f"the image {quote(image)} has no version {number}")
        return version

    def save_version(self, version: Version) -> None:
        self.journal.save(version)
        self.review_images = True

    def save_node(self, node: Node) -> None:
        """Store a new or changed node, and bring the indexes up to date."""
        self.journal.save(node)
        self.index_node(node)

    def index_node(self, node: Node) -> None:
        provider = self.providers[node.provider]
        if node.id not in self.nodes:
            self.nodes[node.id] = provider.nodes[node.id] = node
            self.watches[node.id] = Watch()
        if node.progress.is_sent or node.state is NodeState.DELETING:
            provider.unsettled[node.id] = None
        account = self._account(node)
        charged = node.tenant if account is Account.TAKEN else None
        self._refile(node, (account, node.state, node.lease, charged))
        if node.booking:
            lease = self.open_lease(node)
            lasting = account is Account.TAKEN and lease and lease.lasting
            name = LASTING if lasting else account.name
            provider.fleet.book(node.id, node.booking, name)
            provider.fleet.book(move_key(node), node.move.booking if node.move else None, name)

    def drop_node(self, node: Node) -> None:
        self.journal.drop(node)
        self._refile(node, None)
        del self.nodes[node.id], self.watches[node.id]
        provider = self.providers[node.provider]
        del provider.nodes[node.id]
        provider.unsettled[node.id] = None
        for key in (node.id, move_key(node)):
            provider.fleet.book(key, None)

    def _account(self, node: Node) -> Account:
        if node.state is NodeState.DELETING:
            return Account.STUCK if self.watches[node.id].stuck else Account.LEAVING
        free = node.state.is_unused and node.lease is None and not node.is_marked
        return Account.SPARE if free else Account.TAKEN

    def _refile(self, node: Node, new: _Filing | None) -> None:
        watch, provider = self.watches[node.id], self.providers[node.provider]
        if watch.filed == new:
            return
        old_account, old_state, old_lease, old_tenant = watch.filed or (None, None, None, None)
        account, state, lease, tenant = new or (None, None, None, None)
        watch.filed = new
        if tenant != old_tenant:
            self._charge(node.cost, old_tenant, tenant)

        if account is not old_account:
            provider.ledger.transfer(node.label, node.cost, old_account, account)
        # The end of a launch may also end a label's trial.
        if account is not old_account or account is Account.SPARE or provider.on_trial(node.label):
            self.reallocate = True
        spares = provider.spares[node.label]
        if Account.SPARE in (account, old_account):
            spares.file(node, is_spare=account is Account.SPARE)

        if old_state:
            provider.counts[node.label, old_state] -= 1
        if state:
            provider.counts[node.label, state] += 1
        if state in (NodeState.LAUNCHING, NodeState.DELETING):
            provider.changing.add(node.id)
        else:
            provider.changing.discard(node.id)

        if old_lease and old_lease != lease:
            del self.members[old_lease][node.id]
            if not self.members[old_lease]:
                del self.members[old_lease]
        if lease:
            self.members.setdefault(lease, {})[node.id] = node
        if lease and lease == old_lease and state is NodeState.READY:
            # Or else a large lease would be looked through for each node that comes up.
            newest = next(reversed(self.members[lease].values()))
            if newest.state is NodeState.LAUNCHING:
                return
        for each in (old_lease, lease):
            if each:
                self.unreviewed[each] = None

    def _charge(self, cost: Amounts, old: str | None, new: str | None) -> None:
        for tenant, sign in ((old, -1), (new, 1)):
            if tenant:
                used = self.used.setdefault(tenant, {})
                for resource, amount in cost.items():
                    used[resource] = rounded(used.get(resource, 0) + sign * amount)
                if not any(used.values()):
                    del self.used[tenant]
        self.reallocate |= old is not None
