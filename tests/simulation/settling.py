"""When the faults stop, and an operator does what the alarms say, all settles."""

import re
from collections import Counter
from contextlib import suppress

from nodeyard.engine.images import uploads, versions
from nodeyard.engine.reconcile import orphans
from nodeyard.engine.stacks import members
from nodeyard.engine.state.errors import Refused
from nodeyard.model.records import Request
from tests.simulation.checks.base import Broken
from tests.simulation.checks.placement import StackRules
from tests.simulation.cloud import node_of
from tests.simulation.world import QUEUE_TIMEOUT
from tests.support.images import GOOD

_PATIENCE_SECONDS = 3000
_QUOTA_SECONDS = _CROWDED_SECONDS = 200


class Settling:
    def __init__(self, server, witness, actions, faults, strangers):
        self.server, self.witness, self.actions, self.faults = server, witness, actions, faults
        self.world, self.strangers = server.world, strangers

    def run(self):
        self._stop_the_faults()
        self._until("providers are well and no cordon is left", self._why_not_calm)
        for work in self.server.cloud.things("workload"):
            self.server.cloud.vanish(work.id)
        if self.world.has("cluster"):
            self._until("the cluster is empty", self._why_not_empty)
        self._until("the stacks are whole", self._why_not_whole)
        for name in list(self.server.state.stacks):
            self.actions.delete_stack(name)
        if forge := self.witness.forge:
            self._run_every_workflow(forge)
            self._until("no runner is left", self._runners_left, "runners")
        if self.world.has("images"):
            number = self.actions.add_version(GOOD)
            self._until("a new version serves", lambda: self._why_not_serving(number))
        self._serve_a_last_lease()
        if self.world.has("renames"):
            self._rename_for_good()
        self.server.reload(self.world.calm_config(pools={}))
        self._until("nothing is left", self._what_is_left, name="promise 4")
        self._until("the books are empty", self._what_is_booked)
        if self._files() and self.world.has("failed-commits"):
            self.server.restart()  # a file whose commit has failed stays until the next start
        self._until("no image file is left", self._files)

    def _runners_left(self):
        # A restored store does not know the runners that were registered after its backup.
        on_forge = () if self.witness.has_restored else sorted(self.witness.forge.registered)
        return [*self.server.state.runners.by_lease, *on_forge]

    def _serve_a_last_lease(self):
        server = self.server
        # The driver keeps the old quota for a while.
        wait = _QUOTA_SECONDS if self.world.has("shrinking-quota") else 0
        server.run(max(self._calm_since + wait - server.now, 0))
        last = self.actions.ask(Request(nodes={"small": 2, "large": 1}, ttl=10), "last")
        self._until("a last lease is served", lambda: {server.state_of(last)} - {"expired"})

    def _rename_for_good(self):
        """A holder keeps a forgotten node, and the provider's new name deletes it afterwards."""
        server, actions = self.server, self.actions
        lease = actions.ask(Request(nodes={"small": 1}, ttl=120), "renamed")
        actions.keep_renewing(lease, 120)
        self._until("a lease is served", lambda: {server.state_of(lease)} - {"active"})
        node = server.node_of(lease)
        server.log("MISHAP: every provider is renamed")
        server.tell("ordering", "reload")
        server.edit(self.world.renamed_config(self.world.names))
        server.restart()
        actions.forget_the_missing()
        server.run(300)
        actions.release(lease)
        cloud = server.clouds[node.provider]
        self._until("it is deleted", lambda: cloud.find(node.instance_id), name="promise 4")
        server.tell("ordering", "reload")

    def _files(self):
        return list(self.server.config.settings.state_dir.glob("images/*/*"))

    def _stop_the_faults(self):
        server = self.server
        server.log("THE FAULTS STOP")
        server.calm, self._calm_since = True, server.now
        config = self.world.calm_config(
            pools={"booted": {"min-ready": 1}} if self._keeps_warm else {}, runners=True
        )
        server.tell("ordering", "reload")
        server.reload(config)
        for name, cloud in server.clouds.items():
            cloud.mend()
            options = server.config.providers[name].options
            cloud.behave(faults={}, foreign={}, quota=options.quota, hosts=options.hosts)
            self.actions.resume(name)
        self.faults.start_servers()
        for host in self.witness.down_since:
            self.faults.revive_host(host)
        for host in list(server.state.providers["east"].hosts.records):
            self.actions.enable(host)
        for lease in list(server.state.leases.values()):
            # Some are left to expire.
            if lease.closed_at is None and not lease.lasting and lease.ttl > 30:
                self.actions.release(lease.id)
        self.witness.renewing.clear()

    @property
    def _keeps_warm(self):
        return self.world.has("images") and self.world.has("pools")

    def _why_not_empty(self):
        cluster = self.server.state.clusters["ci"]
        if cluster.record.size:
            with suppress(Refused):
                self.actions.scale(0)
        return list(cluster.workers)

    def _run_every_workflow(self, forge):
        """A small pool needs long for its backlog, so the patience is for each job."""
        while left := forge.results().count(None):
            self._until(
                "another workflow has run",
                lambda: forge.results().count(None) >= left and f"{left} are left",
                "runners",
            )

    def _until(self, goal, obstacle, name="settling"):
        began, gap = self.server.now, 5
        while found := obstacle():
            if self.server.now > began + _PATIENCE_SECONDS:
                alarms = list(self.server.alarms().values())
                raise Broken(name, f"it never comes about that {goal}: {found}; alarms: {alarms}")
            self._heed_the_alarms()
            self.server.run(gap)
            self.server.tell("stepped")
            gap = min(gap + 5, 60)

    def _heed_the_alarms(self):
        state, actions = self.server.state, self.actions
        for (code, name), alarm in list(state.journal.alarms.items()):
            if code == "strays":
                provider = state.providers[name]
                strays = orphans.purgeable(state, provider).keys() - {*provider.record.purging}
                ours = (each for each in strays if each.installation == state.installation)
                if nodes := sorted(each.node for each in ours):
                    actions.purge(name, nodes)
            elif code == "restored":
                actions.confirm()
            elif code == "tokens-disabled":
                actions.enable_tokens()
            elif code == "sweep-halted":
                actions.resume(name)
            elif code == "stack" and "have failed at once" in alarm.message:
                for node_id in re.findall(r"node delete (n-[\w-]+)", alarm.message):
                    actions.delete(node_id)
            elif code == "images":
                self._tidy_images(self.server.clouds[name], alarm.message)
        for name, provider in state.providers.items():
            if provider.record.suspended:
                actions.resume(name)
        for node in self.server.nodes("held"):
            if node.hold.duration > QUEUE_TIMEOUT:
                actions.delete(node.id)

    def _tidy_images(self, cloud, alarm):
        for image in cloud.things("image"):
            upload = image.tags.get("nodeyard-upload")
            if (
                image.id in alarm
                and "by hand" in alarm
                and upload not in {None, *self.witness.issued}
            ):
                cloud.vanish(image.id)
        for version in list(self.server.state.versions.values()):
            if f"{version.id} is missing or unusable" in alarm:
                self.server.do(versions.withdraw, "ubuntu", version.number, force=True)

    def _why_not_calm(self):
        state = self.server.state
        for name, provider in state.providers.items():
            left = sorted(provider.orphans.keys() - state.lost_node_ids)
            if provider.condition()[0] != "ok" or left:
                return f"{name} is {provider.condition()}, with {left} left over"
        hosts = self.server.cloud.things("host")
        cordoned = (host for host in hosts if host.cordoned and host.reachable)
        return [f"{host.id} is cordoned" for host in cordoned if not self._is_forgotten(host)]

    def _why_not_whole(self):
        state = self.server.state
        for stack in list(state.stacks.values()):
            alarm = state.journal.alarms.get(("stack", stack.name))
            if alarm and "a rule is broken" in alarm.message:
                continue  # a running member moves only on an operator's word
            if (condition := members.condition(state, stack)) != "ready":
                # Another may have taken the room that a lost member had.
                waited = alarm and state.journal.wall > alarm.since + _CROWDED_SECONDS
                for other in sorted(state.stacks.keys() - {stack.name}) if waited else ():
                    self.actions.delete_stack(other)
                return f"stack {stack.name} is {condition}"
            if broken := StackRules(self.server, self.witness).why_broken(stack, at_rest=True):
                return broken
        return self.world.hosts and self._why_books_differ()

    def _is_forgotten(self, host):
        """Say whether the engine has no way to know that a cluster's host was its own."""
        witness = self.witness
        untold = host.parent not in witness.told_of
        return host.parent and (witness.has_restored or witness.cluster_has_left or untold)

    def _why_books_differ(self):
        state, booked, used = self.server.state, Counter(), Counter()
        for key, (booking, _) in state.providers["east"].hosts.bookings.items():
            if key in state.nodes and state.nodes[key].progress.is_sent:
                booked[booking.host] += booking.amounts["cores"]
        for server in self.witness.servers(self.server.cloud):
            used[server.host] += server.cost["cores"]
        return booked != used and f"the hosts have {dict(used)}, and the books {dict(booked)}"

    def _why_not_serving(self, number):
        state = self.server.state
        version = state.versions[f"ubuntu:{number}"]
        if (condition := versions.condition(state, version)) != "ready" or version.failure:
            return f"it is {condition}: {version.failure}"
        warm = [node.image for node in self.server.nodes(label="booted")]
        if warm != [version.id] * self._keeps_warm:
            return f"the warm nodes run {warm}"
        for name, cloud in self.server.clouds.items():
            good = uploads.good_ones(state, state.providers[name], "ubuntu")
            held = [each.id for each in cloud.things("image") if each.tags]
            if sorted(held) != sorted(each.image_id for each in good):
                return f"{name} has {held}"
            if len(good) > self.world.image["keep"]:
                return f"{name} keeps {held}"
        return [each.id for each in state.uploads.values() if each.state != "ready"]

    def _what_is_left(self):
        for name, cloud in self.server.clouds.items():
            things = cloud.things()
            if touched := [each.id for each in self.strangers[name] if each not in things]:
                raise Broken("promise 5", f"{touched} of others have been changed")
            left = [
                f"{thing.id} of {node_of(thing)} on {name}"
                for thing in things
                if thing not in self.strangers[name] and thing.kind != "image"
                if not (thing.kind == "host" and self._is_forgotten(thing))
            ]
            if left:
                return left
        return None

    def _what_is_booked(self):
        state = self.server.state
        found = {
            "nodes": list(state.nodes),
            "open leases": [each.id for each in state.leases.values() if each.closed_at is None],
            "open jobs": list(state.jobs.open),
            "runner pools": list(state.runners.pools),
            "alarms": list(state.journal.alarms),
            "indexes": [
                *state.members,
                *state.jobs.dependants,
                *state.lost_node_ids,
                *state.queue.waiters,
                *state.queue.shortages,
            ],
        }
        for name, each in state.providers.items():
            found[name] = [
                *(key for key, amount in each.ledger.total_used().items() if amount),
                *(key for key, amount in each.ledger.leaked.items() if amount),
                *(*each.removals, *each.orphans, *each.changing, *each.hosts.bookings),
            ]
        return {what: left for what, left in found.items() if left}
