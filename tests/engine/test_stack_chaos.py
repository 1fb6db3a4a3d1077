"""Seeded runs of stacks, leases and hosts with every fault at once, judged by the cloud's truth."""

import os
import random
from contextlib import suppress

import pytest

from nodeyard.engine import operators
from nodeyard.engine.errors import Refused
from nodeyard.sdk import Owner
from tests.support.simulation import Crash
from tests.support.stacks import Stacks, hosts, lab, stack

SEEDS = range(int(os.environ.get("CHAOS_SEEDS", "8")))
HOSTS = hosts(6)
RULES = [(None, "host"), ("diversity", "host"), ("diversity", "rack"), ("affinity", "rack")]
RULES += [("exclusivity", "host"), ("affinity", "host")]


class Chaos:
    def __init__(self, simulate, seed):
        self.random = rng = random.Random(seed)
        names = ["launch-error", "no-capacity", "boot-failure", "lost-reply", "failed-migration"]
        options = {
            "seed": seed,
            "boot_time": f"{rng.choice([0, 20])}s",
            "delete_time": f"{rng.choice([0, 20])}s",
            "migration_time": f"{rng.choice([0, 40])}s",
            "listing_lag": f"{rng.choice([0, 10])}s",
            "live_migration": rng.random() < 0.7,
            "faults": {name: rng.choice([0, 0.1]) for name in [*names, "failed-listing"]},
        }
        self.providers = {"lab": lab(HOSTS, options, limits={"cores": 20}, launch_timeout="2m")}
        self.sim = sim = simulate(self.providers, {"small": {"min-ready": rng.randrange(3)}})
        self.yard, self.leases, self.violation = Stacks(sim), [], None
        self.rules = {name: rng.choice(RULES) for name in "abc"}
        sim.latency = lambda call: rng.choice([0.01, 0.01, 0.3, 3])
        sim.checks.append(self._check)
        sim.cloud.delete = self._guarded(sim.cloud.delete)
        sim.store.before_commit = sim.store.after_commit = self._perhaps_crash

    def _perhaps_crash(self):
        if self.random.random() < 0.005:
            raise Crash

    def _guarded(self, delete):
        def checked(kind, thing_id):
            for thing in (each for each in self.sim.cloud.things() if each.id == thing_id):
                node = self.sim.state.nodes.get(Owner.of(thing.tags).node)
                if node and node.state != "deleting":
                    self.violation = f"{thing_id} of {node.id} was deleted"
            delete(kind, thing_id)

        return checked

    def _check(self):
        assert self.violation is None, self.sim.trace()
        refused = [call.error for call in self.sim.calls("") if "is short of" in str(call.error)]
        assert not refused, f"a full host was chosen:\n{self.sim.trace()}"

    def step(self):
        rng, yard, sim = self.random, self.yard, self.sim
        name, host = rng.choice("abc"), rng.choice(list(HOSTS))
        nodes = {"db": (rng.choice(["small"] * 4 + ["large"]), rng.randint(1, 3))}
        actions = [
            *[lambda: yard.apply(stack(name, *self.rules[name], **nodes))] * 4,
            *[lambda: yard.migrate("db-0", replace=rng.random() < 0.5, name=name)] * 2,
            *[lambda: sim.cloud.revive_host(host), lambda: yard.enable(host)] * 2,
            lambda: yard.replan(name=name),
            lambda: yard.delete(name),
            lambda: yard.disable(host, evacuate=True, replace=rng.random() < 0.5),
            lambda: sim.cloud.kill_host(host),
            lambda: self.leases.append(sim.lease(ttl=200, host=rng.choice([None, host]))),
            lambda: sim.nodes() and sim.do(operators.delete, rng.choice(sim.nodes()).id),
            lambda: sim.servers() and sim.cloud.vanish(rng.choice(sim.servers()).id),
            lambda: sim.cloud.fail(rng.choice(["create", "migrate"]), Crash(), after=True),
            lambda: sim.restart(rng.choice([0, 100])),
        ]
        try:
            with suppress(Refused):
                rng.choice(actions)()
        except Crash:
            sim.recover_from_crash()
        sim.run(rng.choice([0, 0.02, 1, 10, 90]))

    def calm_down(self):
        sim = self.sim
        sim.store.before_commit = sim.store.after_commit = lambda: None
        sim.cloud.mend()
        sim.cloud.behave(faults={})
        sim.run(100)
        for host in HOSTS:
            sim.cloud.revive_host(host)
            self.yard.enable(host)
        for lease_id in self.leases:
            sim.release(lease_id)
        sim.reload(self.providers)
        sim.run(900)


@pytest.mark.parametrize("seed", SEEDS)
def test_stacks_keep_their_rules_and_all_settles(simulate, seed):
    chaos = Chaos(simulate, seed)
    for _ in range(50):
        chaos.step()
    chaos.calm_down()

    sim, yard = chaos.sim, chaos.yard
    assert yard.booked() == yard.used(), sim.trace()
    for name, kept in list(sim.state.stacks.items()):
        # Others may have taken the room that a lost member had; that is then an alarm.
        if yard.state(name) != "ready":
            assert kept.troubles, sim.trace()
            continue
        (rule, level), placed = chaos.rules[name], list(yard.hosts(name).values())
        domains = [host if level == "host" else HOSTS[host]["rack"] for host in placed]
        assert rule != "diversity" or len(set(domains)) == len(domains), sim.trace()
        assert rule != "affinity" or len(set(domains)) == 1, sim.trace()
        if rule == "exclusivity":
            assert sum(server.host in placed for server in sim.servers()) == len(placed)
    for name in list(sim.state.stacks):
        yard.delete(name)
    sim.run(300)
    assert (sim.cloud.things(), yard.fleet.bookings, sim.alarms()) == ([], {}, {})
