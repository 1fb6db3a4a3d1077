"""The engine's in-memory state: the records, their indexes, and the work that is still to do.

Ordered collections are dicts or lists, never sets, so that a run can be replayed exactly.
"""

from collections import Counter, defaultdict
from collections.abc import Callable
from typing import Any

from nodeyard.engine.state.calls import Build
from nodeyard.engine.state.clusters import Cluster
from nodeyard.engine.state.dirty import Dirty
from nodeyard.engine.state.errors import Refused, find
from nodeyard.engine.state.hooks import Hooks
from nodeyard.engine.state.jobs import JobTable
from nodeyard.engine.state.journal import Journal
from nodeyard.engine.state.lease_queue import LeaseQueue
from nodeyard.engine.state.ledger import Account
from nodeyard.engine.state.node_status import IndexEntry, NodeStatus
from nodeyard.engine.state.policy import Policy
from nodeyard.engine.state.pool_sizes import PoolTable
from nodeyard.engine.state.provider import Provider
from nodeyard.engine.state.runners import RunnerTable
from nodeyard.engine.state.stacks import Stack
from nodeyard.engine.state.tenant_leases import TenantLeases
from nodeyard.engine.state.timers import Slot, Timers
from nodeyard.engine.state.usage import UsageTable
from nodeyard.model.codec import key_for
from nodeyard.model.ids import serial_of
from nodeyard.model.image_records import ImageRecord, Upload, Version
from nodeyard.model.records import (
    DEFAULT_TENANT,
    Lease,
    LeaseState,
    Node,
    NodeState,
    StackRecord,
    Term,
    WebhookRecord,
)
from nodeyard.model.token_records import Token
from nodeyard.sdk import Amounts, Owner
from nodeyard.sdk.amounts import rounded
from nodeyard.util.text import quote


def move_key(node: Node) -> str:
    """Return the key of the booking on the host that a node is moving to."""
    return f"{node.id}/move"


class State:
    def __init__(
        self,
        policy: Policy,
        hooks: Hooks["State"],
        installation: str,
        terms: list[Term],
        nonce: str,
        is_new_process: bool,
    ) -> None:
        self.policy = policy
        self.hooks = hooks
        self.installation = installation
        self.terms = {term.id: term for term in terms}
        last = max((term.last for term in terms), default=0)
        self.term = Term(id=nonce, first=last + 1, last=last)
        self.is_new_process = is_new_process
        """False if an earlier term of this process may have left calls and connections open."""
        self.now = 0.0
        self.batch_time = 0.0
        """When the latest batch began. Between batches, a reader may move `now` past it."""
        self.journal = Journal()
        self.dirty = Dirty()
        self.timers = Timers()
        self.queue = LeaseQueue()
        self.last_call = self.last_host = 0

        self.providers: dict[str, Provider] = {}
        """In order of priority, with the preferred provider first."""
        self.leases: dict[str, Lease] = {}
        self.nodes: dict[str, Node] = {}
        self.statuses: dict[str, NodeStatus] = {}
        self.clusters: dict[str, Cluster] = {}
        self.stacks: dict[str, Stack] = {}
        self.images: dict[str, ImageRecord] = {}
        self.versions: dict[str, Version] = {}
        self.uploads: dict[str, Upload] = {}
        self.jobs = JobTable()
        self.runners = RunnerTable()
        self.usage = UsageTable()
        self.pools = PoolTable()
        self.tokens: dict[str, Token] = {}
        """By identity, oldest first."""
        self.tokens_by_digest: dict[str, Token] = {}
        self.tokens_by_name: dict[str, Token] = {}
        self.webhooks: dict[str, WebhookRecord] = {}
        self.unreadable: dict[str, str] = {}
        self.quarantined: set[str] = set()
        """The record keys and feature names that the engine skips because they triggered a bug."""

        self.builds: dict[str, Build] = {}
        """The running builds, by version id."""
        self.renewals: dict[str, tuple[int, float]] = {}
        """By image, the number of its newest version and the time when that version was started."""

        self.members: dict[str, dict[str, Node]] = {}
        """The nodes of each lease, by lease id."""
        self.keys: dict[tuple[str, str], Lease] = {}
        self.names: dict[tuple[str, str], Lease] = {}
        """By tenant and name, the newest lease that has that name."""
        self.lease_counts: Counter[LeaseState] = Counter()
        self.leases_of: defaultdict[str, TenantLeases] = defaultdict(TenantLeases)
        self.used: dict[str, dict[str, float]] = {}
        """By tenant, the cost of its nodes (except those being deleted) plus its surcharges."""
        self.long_term_use: dict[str, dict[str, float]] = {}
        """The part of `used` that no lease's expiry will free."""
        self.unconfirmed_leases: set[str] = set()
        self.unconfirmed_managed: set[str] = set()
        """The unconfirmed leases of stacks and clusters, which are counted separately."""
        self.unconfirmed_holds: set[str] = set()
        self.lost_node_ids: set[str] = set()
        """The ids of lost nodes whose leases are still open."""

        self.starting = False
        """True after a start, until listings can show if the store is stale (restore_guard.py)."""
        self.config_grace: int | None = None
        """During the grace period after a config change, the last serial issued before it."""

    def set_time(self, now: float, wall: float) -> None:
        self.now, self.batch_time, self.journal.wall = now, now, wall

    def set_time_for_reading(self, now: float) -> None:
        self.now = now

    def issue_id(self, kind: str) -> str:
        self.term.last += 1
        self.terms[self.term.id] = self.term
        self.journal.save(self.term)
        return f"{kind}-{self.term.id}-{self.term.last}"

    def drop_term(self, term: Term) -> None:
        del self.terms[term.id]
        self.journal.drop(term)

    def owner(self, node: Node) -> Owner:
        return Owner(installation=self.installation, provider=node.provider, node=node.id)

    def after(self, seconds: float, slot: Slot, action: Callable[..., None], *args: Any) -> None:
        """Call `action(self, *args)` after `seconds`, replacing any timer in `slot`."""
        self.timers.set(slot, self.now + seconds, action, self, *args)

    def is_due(self, slot: Slot, when: float) -> bool:
        """Return whether the time `when` has come. If not, set a timer to wake the engine then."""
        if when <= self.now:
            self.timers.cancel(slot)
        elif self.timers.when(slot) != when:
            self.timers.set(slot, when, lambda: None)
        return when <= self.now

    def nodes_of(self, lease: Lease) -> list[Node]:
        """Return the lease's nodes, except those that are being deleted."""
        members = self.members.get(lease.id, {}).values()
        return [node for node in members if node.state is not NodeState.DELETING]

    def open_lease(self, node: Node) -> Lease | None:
        """Return the node's lease, unless that lease is closed."""
        lease = self.leases.get(node.lease or "")
        return lease if lease and lease.closed_at is None else None

    def excluded_for(self, lease: Lease) -> frozenset[str]:
        """Return the providers that the lease may not use, or where it has no attempts left."""
        forbidden = self.admin_only_providers() if lease.restricted else frozenset()
        if not (lease.site or lease.checks or lease.failures):
            return forbidden
        pinned = lease.site or self.uploads.get(lease.checks or "")
        elsewhere = (name for name in self.providers if pinned and name != pinned.provider)
        failed = (
            name
            for name, failures in lease.failures.items()
            if name in self.providers and failures > self.providers[name].policy.launch_retries
        )
        return forbidden.union(elsewhere, failed)

    def admin_only_providers(self) -> frozenset[str]:
        return frozenset(name for name, each in self.providers.items() if each.policy.admins_only)

    def configured_providers(self) -> frozenset[str]:
        return frozenset(name for name, each in self.providers.items() if each.configured)

    def serves(self, lease: Lease) -> bool:
        """Return whether this server handles the lease. A temporary one handles only its own."""
        return self.policy.permanent or lease.ends_with_server

    def belongs_to_users(self, record: Lease | StackRecord) -> bool:
        """Return whether a lease or stack belongs to a tenant's users, not admins or Nodeyard."""
        if isinstance(record, Lease) and (stack := self.stack_of(record)):
            record = stack.record
        # Stacks that release 0.1.0 stored do not say who made them.
        is_tenant_stack = isinstance(record, StackRecord) and record.tenant != DEFAULT_TENANT
        return record.restricted or is_tenant_stack

    def tenant_was_removed(self, record: Lease | StackRecord) -> bool:
        return self.policy.omits_tenant(record.tenant) and self.belongs_to_users(record)

    def may_be_in_use(self, owner_id: str) -> bool:
        """Return whether resources tagged with this id may belong to a node or a group."""
        return (
            owner_id in self.nodes
            or owner_id in self.lost_node_ids
            or key_for(Node, owner_id) in self.unreadable
            or any(owner_id in provider.groups for provider in self.providers.values())
        )

    def stack_of(self, lease: Lease | None) -> Stack | None:
        return self.stacks.get(lease.site.stack) if lease and lease.site else None

    def lease_changed(self, lease: Lease | None) -> None:
        if lease:
            self.hooks.lease_changed(self, lease)

    def book_host(self, lease: Lease, *, needed: bool) -> None:
        """Reserve the planned host for a stack member's lease while the lease has no node."""
        if lease.site and (provider := self.providers.get(lease.site.provider)):
            provider.hosts.book(lease.id, lease.site.booking if needed else None)

    def is_inherited(self, node: Node) -> bool:
        """Return whether the node was created by an earlier run (term) of the engine."""
        return serial_of(node.id) < self.term.first

    def is_verified(self, provider: Provider) -> bool:
        """Return whether a listing has confirmed the stored state of its unused nodes."""
        return provider.listed and not self.starting

    def is_quarantined(self, kind: type, name: str) -> bool:
        return bool(self.quarantined) and key_for(kind, name) in self.quarantined

    def refuse_if_quarantined(self, kind: type, name: str) -> None:
        if self.is_quarantined(kind, name):
            message = f"because of a bug, the server leaves {name} alone until it is restarted"
            raise Refused("internal-error", message)

    def find_lease(self, lease_id: str) -> Lease:
        return find("lease", lease_id, self.leases, suggest=False)

    def find_node(self, node_id: str) -> Node:
        return find("node", node_id, self.nodes, suggest=False)

    def find_provider(self, name: str) -> Provider:
        return find("provider", name, self.providers)

    def find_cluster(self, name: str) -> Cluster:
        return find("cluster", name, self.clusters)

    def find_stack(self, name: str) -> Stack:
        return find("stack", name, self.stacks)

    def find_version(self, image: str, number: int) -> Version:
        if (version := self.versions.get(f"{image}:{number}")) is None:
            raise Refused("not-found", f"the image {quote(image)} has no version {number}")
        return version

    def uploads_of(self, version: Version) -> list[Upload]:
        return [upload for upload in self.uploads.values() if upload.version == version.id]

    def add_lease(self, lease: Lease) -> None:
        """Index a lease that is new, or that has been read from the store."""
        self.leases[lease.id] = lease
        self.lease_counts[lease.state] += 1
        self.leases_of[lease.tenant].add(lease)
        if lease.key is not None:
            self.keys[lease.tenant, lease.key] = lease
        if lease.request.name:
            self.names[lease.tenant, lease.request.name] = lease
        if lease.closed_at is None:
            self.index_lost_nodes(lease)
            if lease.unconfirmed:
                self.index_confirmation(lease)
            self.dirty.mark_leases([lease.id])
            self.book_host(lease, needed=lease.state is LeaseState.PENDING)

    def move_lease(self, lease: Lease, target: LeaseState, reason: str) -> None:
        for counts in (self.lease_counts, self.leases_of[lease.tenant].counts):
            counts[lease.state] -= 1
            counts[target] += 1
        self.queue.forget(lease)
        lease.state, lease.reason = target, reason
        self.lease_changed(lease)
        self.journal.save(lease)

    def drop_lease(self, lease: Lease) -> None:
        del self.leases[lease.id]
        self.leases_of[lease.tenant].drop(lease)
        self.timers.cancel(("deadline", lease.id))
        self.lease_counts[lease.state] -= 1
        self.keys.pop((lease.tenant, lease.key or ""), None)
        if self.names.get(name := (lease.tenant, lease.request.name or "")) is lease:
            del self.names[name]
        self.journal.drop(lease)

    def index_lost_nodes(self, lease: Lease) -> None:
        if lease.closed_at is None:
            self.lost_node_ids.update(lease.lost_nodes)
        else:
            self.lost_node_ids.difference_update(lease.lost_nodes)

    def save_node(self, node: Node) -> None:
        """Store a new or changed node, and bring the indexes up to date."""
        self.journal.save(node)
        self.index_node(node)
        self.hooks.node_changed(self, node)

    def index_node(self, node: Node) -> None:
        provider = self.providers[node.provider]
        if node.id not in self.nodes:
            self.nodes[node.id] = provider.nodes[node.id] = node
            self.statuses[node.id] = NodeStatus()
        if node.progress.is_sent or node.state is NodeState.DELETING:
            provider.to_compare[node.id] = None
        account = self._account(node)
        charged = node.tenant if account in (Account.TAKEN, Account.LONG_TERM) else None
        self._reindex(node, (account, node.state, node.lease, charged))
        if node.hold and node.hold.unconfirmed:
            self.unconfirmed_holds.add(node.id)
        else:
            self.unconfirmed_holds.discard(node.id)
        if node.booking:
            destination = node.move.booking if node.move else None
            provider.hosts.book(node.id, node.booking, account.name)
            provider.hosts.book(move_key(node), destination, account.name)

    def index_confirmation(self, lease: Lease) -> None:
        """Index whether the lease is unconfirmed, which also decides its nodes' accounts."""
        index = self.unconfirmed_managed if lease.kind.is_managed else self.unconfirmed_leases
        if lease.unconfirmed:
            index.add(lease.id)
        else:
            index.discard(lease.id)
        for node in self.nodes_of(lease):
            self.index_node(node)

    def set_surcharges(self, provider: Provider, surcharges: dict[str, Amounts]) -> None:
        """Charge tenants for host resources that their stacks use beyond their nodes' cost."""
        if surcharges != provider.surcharges:
            for sign, by_tenant in ((-1, provider.surcharges), (1, surcharges)):
                for tenant, amounts in by_tenant.items():
                    self._charge(tenant, Account.LONG_TERM, amounts, sign)
            provider.surcharges = surcharges
            self.dirty.mark_allocation()

    def drop_node(self, node: Node) -> None:
        self.hooks.node_gone(self, node)
        self.journal.drop(node)
        self.unconfirmed_holds.discard(node.id)
        self._reindex(node, None)
        del self.nodes[node.id], self.statuses[node.id]
        provider = self.providers[node.provider]
        del provider.nodes[node.id]
        provider.to_compare[node.id] = None
        for key in (node.id, move_key(node)):
            provider.hosts.book(key, None)

    def _account(self, node: Node) -> Account:
        if node.state is NodeState.DELETING:
            return Account.STUCK if self.statuses[node.id].stuck else Account.LEAVING
        if node.state.is_unused and node.lease is None and not node.is_tied_to_lease:
            return Account.SPARE
        lease, hold = self.open_lease(node), node.hold
        if lease and (lease.unconfirmed or lease.kind.is_long_term or not self.serves(lease)):
            return Account.LONG_TERM
        is_held_for_long = hold and (hold.unconfirmed or hold.duration > self.policy.queue_timeout)
        return Account.LONG_TERM if is_held_for_long else Account.TAKEN

    def _reindex(self, node: Node, new: IndexEntry | None) -> None:
        status, provider = self.statuses[node.id], self.providers[node.provider]
        if status.index_entry == new:
            return
        old_account, old_state, old_lease, old_tenant = status.index_entry or (
            None,
            None,
            None,
            None,
        )
        account, state, lease, tenant = new or (None, None, None, None)
        status.index_entry = new
        if (tenant, account) != (old_tenant, old_account):
            for payer, book, sign in ((old_tenant, old_account, -1), (tenant, account, 1)):
                if payer and book:
                    self._charge(payer, book, node.cost, sign)
                    provider.ledger.charge(payer, book, node.label, node.cost, sign)
            if old_tenant:
                self.dirty.mark_allocation()

        if account is not old_account:
            provider.ledger.transfer(node.label, node.cost, old_account, account)
        # If the label keeps failing, only one request may try it, and the next one now can.
        if (
            account is not old_account
            or account is Account.SPARE
            or provider.keeps_failing(node.label)
        ):
            self.dirty.mark_allocation()
        spares = provider.spares[node.label]
        if Account.SPARE in (account, old_account):
            spares.update(node, is_spare=account is Account.SPARE)
            provider.warm.pop(node.id, None)
            if account is Account.SPARE and state is NodeState.READY:
                provider.warm[node.id] = self.now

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
            # Skip the review until the last node is up, or a large lease is scanned once per node.
            newest = next(reversed(self.members[lease].values()))
            if newest.state is NodeState.LAUNCHING:
                return
        self.dirty.mark_leases([old_lease, lease])

    def _charge(self, tenant: str, account: Account, cost: Amounts, sign: int) -> None:
        tables = [self.used, self.long_term_use] if account is Account.LONG_TERM else [self.used]
        for table in tables:
            used = table.setdefault(tenant, {})
            for resource, amount in cost.items():
                used[resource] = rounded(used.get(resource, 0) + sign * amount)
            if not any(used.values()):
                del table[tenant]
