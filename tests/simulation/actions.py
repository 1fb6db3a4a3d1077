"""What clients and operators do."""

from contextlib import suppress

from nodeyard.engine.auth import tokens
from nodeyard.engine.clusters import resize
from nodeyard.engine.control import admin, host_admin
from nodeyard.engine.images import builds, versions
from nodeyard.engine.leases import leases
from nodeyard.engine.nodes import holds
from nodeyard.engine.reconcile import restore_guard
from nodeyard.engine.stacks import commit, operations
from nodeyard.engine.state.caller import ADMIN
from nodeyard.engine.state.errors import Refused
from nodeyard.model.records import Request
from nodeyard.placement.stack_file import read_stack
from tests.simulation.server import Unanswered
from tests.simulation.world import HEARTBEAT_SECONDS
from tests.support.images import BAD, GOOD
from tests.support.stacks import stack

_WISHES = [{"small": 1}] * 4 + [{"small": 3}, {"large": 1}, {"small": 1, "large": 1}]


class Actions:
    def __init__(self, server, witness):
        self.server, self.witness = server, witness
        self.world, self.random = server.world, server.random
        self.leases = []
        """Those that a client has been told of, and has not released."""
        self.silent = set()
        """The hosts that send no heartbeats."""
        self._keys = 0

    def choices(self):
        """Return the actions that this world has, each with its weight."""
        has, theme = self.world.has, self.world.theme
        leases = {self.lease: 8, self.release: 5, self.renew: 2, self.ask_the_impossible: 0.3}
        nodes = {self.hold: 1, self.delete: 1, self.forget: 0.4, self.pause: 0.3, self.resume: 1.5}
        stacks = {self.apply: 3, self.delete_stack: 0.4} if has("stacks") else {}
        if has("inventory"):
            stacks |= {self.disable: 1.5, self.enable: 1.5}
            stacks |= {self.migrate: 3, self.replan: 0.7} if has("stacks") else {}
        work = {self.scale: 3, self.start_work: 4, self.end_work: 1.5}
        images = {self.add_version: 2, self.build: 0.5, self.withdraw: 1}
        found = {}
        for name, actions in (
            ("leases", leases),
            ("nodes", nodes),
            ("stacks", stacks),
            ("cluster", work if has("cluster") else {}),
            ("images", images if has("images") else {}),
        ):
            share = 1 if theme == "everything" else 2 if theme == name else 0.5
            found |= {action: weight * share for action, weight in actions.items()}
        return found

    def opening(self):
        """Return the first actions, which give the later ones something to work on."""
        by_theme = {"stacks": [self.apply], "cluster": [lambda: self.scale(3)]}
        return by_theme.get(self.world.theme, [])

    def order(self, what, about, command, *args, **keywords):
        """Give an order, and tell the checks of it before it goes and when it is acknowledged."""
        self.server.log(f"ORDER: {what} {' '.join(map(str, about))}")
        self.server.tell("ordering", what, *about)
        reply = self.server.do(command, *args, **keywords)
        self.server.tell("ordered", what, *about)
        return reply

    # Leases

    def lease(self, ttl=None):
        rng, world = self.random, self.world
        self._keys += 1
        request = Request(
            nodes=rng.choice(_WISHES + [{"booted": 1}, {"booted": 2}] * world.has("images")),
            ttl=ttl or rng.choice([30, 120, 120, 600]),
            queue_timeout=rng.choice([60, 400, 400]),
            priority=rng.choice([1, 100, 100]),
            same_provider=rng.random() < 0.8,
            ssh_keys=(f"ssh-ed25519 key{self._keys}",) * (rng.random() < 0.3),
            host=rng.choice(list(world.hosts)) if world.hosts and rng.random() < 0.15 else None,
        )
        lease = self.ask(request, f"key{self._keys}")
        if rng.random() < 0.3:
            self.keep_renewing(lease, request.ttl)
        return lease

    def keep_renewing(self, lease, ttl):
        """Renew as our client does: three times in each ttl, until the lease has ended."""

        def renew():
            gap = ttl / 3
            if lease not in self.witness.renewing:
                return
            try:
                self.renew(lease)
            except Unanswered:
                gap = 1
            except Refused as refusal:
                self.server.log(f"  refused: {refusal}")
                if refusal.code == "not-found":  # a restored store has forgotten it
                    self.witness.renewing.discard(lease)
                return
            self.server.later(gap, renew)

        self.witness.renewing.add(lease)
        self.server.later(ttl / 3, renew)

    def ask(self, request, key):
        """Ask as our client does: again with the same key, until there is a reply."""
        about = [request.nodes, f"priority={request.priority}", f"ttl={request.ttl}"]
        while True:
            with suppress(Unanswered):
                lease = self.order("lease", about, leases.create, "default", request, key)
                self.leases.append(lease.id)
                return lease.id

    def ask_the_impossible(self):
        request = Request(nodes=self.random.choice([{"small": 50}, {"unknown": 1}]))
        self.server.log(f"ORDER: lease {request.nodes}")
        lease = self.server.do(leases.create, "default", request, None)
        self.server.tell("ordered", "impossible-lease", lease)

    def release(self, lease=None):
        if lease := lease or self._any(self.leases):
            self.witness.released.add(lease)
            self.witness.renewing.discard(lease)
            self.order("release", [lease], leases.release, lease)
            if lease in self.leases:
                self.leases.remove(lease)

    def renew(self, lease=None, ttl=None):
        if not lease:
            ttl = self.random.choice([None, None, 2000])
        if lease := lease or self._any(self.leases):
            self.server.log(f"ORDER: renew {lease} for {ttl or 'its ttl'}")
            self.server.tell("ordering", "renew", lease, ttl)
            self.server.tell("ordered", "renew", self.server.do(leases.renew, lease, ttl))

    def confirm(self):
        self.order("confirm", [60], restore_guard.confirm, 60)

    def enable_tokens(self):
        for name in [each.id for each in self.server.state.tokens.values() if each.disabled]:
            self.order("enable-token", [name], tokens.enable, name)

    # Nodes and providers

    def hold(self):
        if node := self._any(self.server.state.nodes):
            seconds = self.random.choice([100, 100, 900])
            self.order("hold", [node, seconds], holds.hold, node, "to look at", seconds)

    def delete(self, node=None):
        if node := node or self._any(self.server.state.nodes):
            self.witness.doomed.add(node)
            self.order("delete", [node], admin.delete, node)

    def forget(self):
        nodes = self.server.state.nodes.values()
        if node := self._any([each.id for each in nodes if each.state not in ("in-use", "held")]):
            self.witness.doomed.add(node)
            self.witness.obscured.add(node)
            self.order("forget", [node], admin.forget, node)

    def forget_the_missing(self):
        """Their holders keep them, so only the nodes that have none are given up."""
        for node in self.server.nodes():
            if not self.server.state.providers[node.provider].configured:
                lease = self.server.state.open_lease(node)
                if node.state != "in-use" or not lease or lease.lasting or lease.unconfirmed:
                    self.witness.doomed.add(node.id)
                    self.witness.obscured.add(node.id)
                self.witness.doubted.add(node.id)
                self.witness.forgotten.add(node.id)
                with suppress(Refused):
                    self.order("forget", [node.id], admin.forget, node.id)

    def pause(self):
        name = self._any(self.world.names)
        self.order("pause", [name], admin.pause, name, "maintenance")

    def resume(self, name=None):
        name = name or self._any(self.world.names)
        self.order("resume", [name], admin.resume, name)

    def purge(self, name, nodes):
        self.witness.doomed.update(nodes)
        self.order("purge", [nodes], admin.purge, name, self.server.installation, nodes)

    # Stacks and hosts

    def apply(self):
        rng, name = self.random, self._any(self.world.rules)
        nodes = (rng.choice(["small"] * 5 + ["large"]), rng.randint(1, 3))
        data = stack(name, *self.world.rules[name], db=nodes)
        spec = read_stack(data | ({"provider": "east"} if rng.random() < 0.8 else {}))
        members = [f"db-{number}" for number in range(nodes[1])]
        self._plan("apply", [name, members], lambda state: operations.apply(state, spec, ADMIN))

    def migrate(self):
        if name := self._any(self.server.state.stacks):
            member = self._any(self.server.state.stacks[name].record.members)
            may = self.random.random() < 0.5
            self._plan(
                "migrate",
                [name, member, f"replace={may}"],
                lambda state: operations.migrate(state, name, member, (), may_replace=may),
            )

    def replan(self):
        if name := self._any(self.server.state.stacks):
            self._plan("replan", [name], lambda state: operations.replan(state, name, (), None))

    def _plan(self, what, about, draft):
        """Search outside the engine, as the API does, while the state goes on changing."""
        drafts = draft(self.server.state)
        plans = self.server.coordinator.planner.search([each.problem for each in drafts], 5)
        if plans[-1].status != "placed":
            raise commit.why_unplaced(drafts, plans)
        self.server.run(self.random.choice([0, 0, 3]))

        def carry_out(state):
            good = commit.still_good(draft(state), drafts[len(plans) - 1], plans[-1])
            if good is None:
                raise Refused("undecided", "the hosts changed during the search")
            for change in commit.changes(state, good, plans[-1]):
                if change.action in ("remove", "replace", "relocate"):
                    self._give_up(state.stacks[about[0]], [change.member])
            commit.carry_out(state, good, plans[-1])

        self.order(what, about, carry_out)

    def delete_stack(self, name=None):
        if name := name or self._any(self.server.state.stacks):
            kept = self.server.state.stacks[name]
            self._give_up(kept, kept.record.members)
            self.order("delete-stack", [name], commit.delete, name)

    def _give_up(self, kept, members):
        self.witness.released.update(one.id for each in members for one in kept.open_leases(each))

    def disable(self):
        host, evacuate = self.busy_host(), self.random.random() < 0.8
        replace = evacuate and self.random.random() < 0.5
        terms = {"evacuate": evacuate, "replace": replace}
        self.order("disable", [host, replace], _on, host_admin.disable, host, "repairs", **terms)

    def busy_host(self):
        """Return a host, most often one that has servers."""
        busy = [each.host for each in self.witness.servers(self.server.cloud) if each.host]
        return self._any([*self.world.hosts, *busy * 3])

    def enable(self, host=None):
        disabled = self.server.state.providers.get("east")
        if host := host or self._any(disabled.hosts.records if disabled else ()):
            self.order("enable", [host], _on, host_admin.enable, host)

    def send_heartbeats(self):
        def beat(state):
            for host in self.world.hosts:
                if host not in self.silent and not self.server.cloud.is_dead(host):
                    _on(state, host_admin.heartbeat, host)

        self.server.later(HEARTBEAT_SECONDS, self.send_heartbeats)
        with suppress(Refused, Unanswered):
            self.server.do(beat)

    # The cluster

    def scale(self, size=None):
        drain_for = self.random.choice([None, 40, 200])
        size = self.random.randrange(5) if size is None else size
        self.order("scale", [size], resize.order, "ci", size, drain_for=drain_for)

    def start_work(self):
        """Submit work, which the cluster's scheduler may put on an empty host at once."""
        rng, cloud = self.random, self.server.cloud
        busy = {each.parent for each in cloud.things("workload")}
        empty = [
            host.id
            for host in cloud.things("host")
            if host.id not in busy and not host.cordoned and cloud.find(host.parent)
        ]
        work = cloud.plant(
            "workload",
            parent=self._any(empty) if rng.random() < 0.7 else None,
            size={"cores": rng.choice([0.5, 0.5, 2])},
            pinned="it is bare" if rng.random() < 0.15 else None,
        )
        self.server.log(f"{work.id} is submitted, and is on {work.parent}")

    def end_work(self):
        if work := self._any(self.server.cloud.things("workload")):
            self.server.log(f"{work.id} ends")
            self.server.cloud.vanish(work.id)

    # Images

    def add_version(self, content=None):
        content = content or self.random.choice([GOOD, GOOD, GOOD, BAD])
        versions.policy_of(self.server.state, "ubuntu")
        files = self.server.coordinator.image_files
        files.path(folder := files.new_folder()).write_bytes(content)
        self.server.log(f"ORDER: add a {'good' if content is GOOD else 'bad'} version")
        number = self.server.do(versions.add, "ubuntu", files.checked(folder, "raw")).number
        self.server.tell("ordered", "add-version", number)
        return number

    def build(self):
        self.order("build", [], builds.build, "ubuntu")

    def withdraw(self):
        if version := self._any(self.server.state.versions.values()):
            number, force = version.number, self.random.random() < 0.2
            self.order("withdraw", [number], versions.withdraw, "ubuntu", number, force=force)

    def _any(self, among):
        return self.random.choice(list(among)) if among else None


def _on(state, order, host, *more, **terms):
    order(state, host_admin.find(state, host, "east"), host, *more, **terms)
