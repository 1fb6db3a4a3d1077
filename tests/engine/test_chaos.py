"""Seeded runs with every fault at once. The promises are checked against the clouds' own truth."""

import os
import random
import shutil
from contextlib import suppress

import pytest

from nodeyard.engine import holds, operators
from nodeyard.engine.errors import Refused
from nodeyard.sdk import Owner
from nodeyard_fake import FakeDriver
from tests.support.simulation import PLAIN_DRIVER, Crash, provider

SEEDS = range(int(os.environ.get("CHAOS_SEEDS", "40")))
LIMITS = {"east": 5, "west": 4}
LABELS = {"small": {"cores": 1, "ports": 1}, "large": {"cores": 3, "address": True}}
KEY = "ssh-ed25519 AAAA"


class Chaos:
    def __init__(self, simulate, seed):
        self.random = rng = random.Random(seed)
        # A listing that leaves out a server that we have never seen defeats any bookkeeping.
        self.partial = rng.random() < 0.3
        self.acknowledged = {}
        driver = rng.choice([FakeDriver, PLAIN_DRIVER])
        self.labels = LABELS if driver is FakeDriver else {"small": {}, "large": {"cores": 3}}
        self.providers = {name: self._provider(name) for name in LIMITS}
        self.sim = sim = simulate(self.providers, self._pools(), driver, start=False)
        self.strangers = {
            name: [cloud.plant("server"), cloud.plant("port")] for name, cloud in sim.clouds.items()
        }
        sim.latency = lambda call: (
            rng.choice([0.01, 0.01, 0.3, 2, 70 * (rng.random() < 0.03)]) + 0.001
        )
        sim.checks += [self._check_limits, self._check_acknowledged]
        for cloud in sim.clouds.values():
            cloud.delete = self._guarded(cloud, cloud.delete)
        sim.start()
        sim.store.before_commit = sim.store.after_commit = self._perhaps_crash

    def _provider(self, name):
        rng = self.random
        names = ["launch-error", "no-capacity", "boot-failure", "never-ready", "lost-reply"]
        faults = {fault: rng.choice([0, 0.05, 0.3]) for fault in [*names, "ignored-delete"]}
        faults |= {
            "failed-listing": 0.05,
            "rate-limit": 0.01,
            "partial-listing": 0.1 * self.partial,
        }
        options = {
            "seed": rng.randrange(1000),
            "boot_time": f"{rng.choice([0, 5, 40])}s",
            "delete_time": f"{rng.choice([0, 20])}s",
            "listing_lag": f"{rng.choice([0, 15])}s",
            "quota": {"cores": rng.choice([6, 100])},
            "reports_quota": rng.random() < 0.7,
            "late_quota_check": rng.random() < 0.5,
            "zones": rng.choice([{}, {"a": {"instances": 2}, "b": {}}]),
            "faults": faults,
        }
        return provider(
            self.labels,
            options,
            limits={"instances": LIMITS[name]},
            launch_timeout="2m",
            workers=rng.choice([1, 8]),
        )

    def _pools(self):
        return {"small": {"min-ready": self.random.randrange(3), "max-ready-age": "5m"}}

    def _perhaps_crash(self):
        if self.random.random() < 0.01:
            raise Crash

    def _guarded(self, cloud, delete):
        def checked(kind, thing_id):
            for thing in (thing for thing in cloud.things() if thing.id == thing_id):
                owner = Owner.of(thing.tags)
                assert owner, "promise 5: something that is not ours was deleted"
                node = self.sim.state.nodes.get(owner.node)
                if (node and node.state != "deleting") or owner.node in self.sim.state.spared:
                    self.violation = f"promise 1: {thing_id} of {owner.node} was deleted"
            delete(kind, thing_id)

        self.violation = None
        return checked

    def _check_limits(self):
        assert self.violation is None, self.sim.trace()
        if not self.partial:
            for name, limit in LIMITS.items():
                ours = [server for server in self.sim.servers(name) if server.tags]
                assert len(ours) <= limit, f"promise 3 on {name}:\n{self.sim.trace()}"

    def _check_acknowledged(self):
        for lease_id, released in self.acknowledged.items():
            lease = self.sim.state.leases[lease_id]
            assert not released or lease.closed_at is not None, "promise 2"
            if lease.state == "active":
                nodes = self.sim.nodes_of(lease_id)
                assert len(nodes) == sum(lease.request.nodes.values())
                places = {(node.provider, node.zone) for node in nodes}
                assert len(places) == len({provider for provider, _ in places})
                assert not lease.request.same_provider or len(places) == 1

    def step(self):
        actions = [self._ask] * 5 + [self._release] * 4 + [self._meddle, self._operate] * 2
        try:
            with suppress(Refused):
                self.random.choice(actions)()
        except Crash:
            self.sim.recover_from_crash()
        self.sim.run(self.random.choice([0, 0.02, 1, 10, 60]))

    def _ask(self):
        rng = self.random
        nodes = rng.choice([{"small": 1}, {"small": 1}, {"small": 3}, {"small": 1, "large": 1}])
        lease_id = self.sim.lease(
            nodes,
            ttl=rng.choice([30, 300]),
            queue_timeout=900,
            priority=rng.choice([1, 100]),
            same_provider=rng.random() < 0.8,
            ssh_keys=(KEY,) * (rng.random() < 0.3),
        )
        self.acknowledged[lease_id] = False

    def _release(self):
        if held := [lease_id for lease_id, released in self.acknowledged.items() if not released]:
            lease_id = self.random.choice(held)
            self.sim.release(lease_id)
            self.acknowledged[lease_id] = True

    def _meddle(self):
        rng, cloud = self.random, self.random.choice(list(self.sim.clouds.values()))
        ours = [server for server in cloud.things("server") if server.tags]
        match rng.randrange(6):
            case 0 if ours:
                cloud.vanish(rng.choice(ours).id)
            case 1 if ours:
                cloud.change(rng.choice(ours).id, fault="broken")
            case 2:
                cloud.fail(
                    rng.choice(["create", "delete", "update"]), Crash(), after=rng.random() < 0.5
                )
            case 3:
                cloud.behave(foreign={"cores": rng.choice([0, 4])})
            case 4:
                self.sim.clock.jump(rng.choice([-3600, 3600]))
            case _:
                self.sim.restart(rng.choice([0, 100]))

    def _operate(self):
        rng, sim, name = self.random, self.sim, self.random.choice(list(LIMITS))
        match rng.randrange(5):
            case 0 if sim.nodes():
                sim.do(operators.delete, rng.choice(sim.nodes()).id)
            case 1 if sim.nodes():
                sim.do(holds.hold, rng.choice(sim.nodes()).id, "to look at", 100)
            case 2:
                sim.do(operators.pause, name, "maintenance")
            case 3:
                sim.reload(self.providers, self._pools())
            case _:
                sim.do(operators.resume, name)

    def calm_down(self):
        sim = self.sim
        sim.store.before_commit = sim.store.after_commit = lambda: None
        sim.latency = lambda call: 0.01
        for name, cloud in sim.clouds.items():
            cloud.mend()
            cloud.behave(faults={}, foreign={})
            sim.do(operators.resume, name)
        sim.reload(self.providers)


@pytest.mark.parametrize("seed", SEEDS)
def test_the_promises_hold_and_all_settles(simulate, seed):
    chaos = Chaos(simulate, seed)
    for _ in range(60):
        chaos.step()
    chaos.calm_down()

    sim = chaos.sim
    last = sim.lease({"small": 2, "large": 1}, ttl=10, queue_timeout=7200)
    sim.until_state(last, "expired", within=7200)
    sim.until(lambda: not sim.nodes() and not sim.state.lease_counts["pending"], within=3600)
    sim.run(300)

    assert {name: cloud.things() for name, cloud in sim.clouds.items()} == chaos.strangers
    assert sim.alarms() == {}
    assert sim.state.members == {}
    for each in sim.state.providers.values():
        assert not any(each.ledger.ours().values())
        assert (each.removals, each.leftovers, each.changing) == ({}, {}, set())


def test_a_seed_replays_exactly(simulate, tmp_path):
    def trace():
        shutil.rmtree(tmp_path / "state", ignore_errors=True)
        chaos = Chaos(simulate, 7)
        for _ in range(40):
            chaos.step()
        return chaos.sim.events

    first = trace()
    assert len(first) > 50
    assert first == trace()
