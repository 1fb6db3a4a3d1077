"""Seeded runs of images with every fault at once."""

import os
import random
from contextlib import suppress

import pytest

from nodeyard.engine import holds, operators
from nodeyard.engine.errors import Refused
from nodeyard.engine.images import uploads, versions
from nodeyard.sdk import DriverError
from tests.support.images import BAD, GOOD, ONE_AT_A_TIME, Images, booting
from tests.support.simulation import Crash, driver_with


class Fuzz:
    def __init__(self, simulate, seed):
        self.rng = rng = random.Random(seed)
        self.images = images = Images(
            simulate,
            {name: self.section() for name in ("east", "west")},
            {"small": {"min-ready": 2}},
            driver_with("launcher", ONE_AT_A_TIME, execute=lambda *_: self),
            keep=rng.choice([1, 2]),
            **rng.choice([{}, {"check": "true"}]),
        )
        self.sim = sim = images.sim
        self.image = dict(sim.sections["images"]["ubuntu"])
        self.proved, self.handed = set(), set()
        sim.latency = lambda call: (
            rng.choice([0.01, 0.01, 0.3, 2, 70 * (rng.random() < 0.05)]) + 0.001
        )
        sim.store.before_commit = sim.store.after_commit = self.perhaps_crash
        sim.checks.append(self.check)

    def collect(self, timeout):
        if self.rng.random() < 0.1:
            raise DriverError("no login")
        return int(self.rng.random() < 0.1), b"", b""

    def section(self):
        rng = self.rng
        faults = {
            name: rng.choice([0, 0, 0.1])
            for name in (
                "launch-error",
                "lost-reply",
                "ignored-delete",
                "failed-listing",
                "no-capacity",
            )
        } | {"rate-limit": rng.choice([0, 0.01]), "segment-error": 0.05}
        options = {"faults": faults, "seed": rng.randrange(99), "segment_size": "4KiB"}
        return booting(options=options, limits={"instances": rng.choice([2, 5])})

    def perhaps_crash(self):
        if self.rng.random() < 0.01:
            raise Crash

    def check(self):
        state = self.sim.state
        self.proved |= {each.id for each in state.uploads.values() if each.checked}
        for node in state.nodes.values():
            if node.state == "in-use" and node.id not in self.handed:
                self.handed.add(node.id)
                if node.upload and not state.leases[node.lease].checks:
                    assert node.upload in self.proved, self.sim.trace()
                    assert state.uploads[node.upload].state == "ready", self.sim.trace()

    def step(self):
        try:
            with suppress(Refused):
                self.act()
        except Crash:
            self.sim.recover_from_crash()
        self.sim.run(self.rng.choice([0, 0.02, 1, 10, 60]))

    def act(self):
        rng, sim = self.rng, self.sim
        name = rng.choice(["east", "west"])
        match rng.randrange(15):
            case 0 | 1 | 2 if "ubuntu" in sim.state.policy.images:
                self.images.begin(rng.choice([GOOD, GOOD, GOOD, BAD]))
            case 3 if sim.state.versions:
                number = rng.choice(list(sim.state.versions.values())).number
                sim.do(versions.withdraw, "ubuntu", number, force=rng.random() < 0.2)
            case 4 | 5:
                sim.lease({"small": rng.choice([1, 2])}, ttl=200)
            case 6 if open_ones := [k for k, v in sim.state.leases.items() if not v.closed_at]:
                sim.release(rng.choice(open_ones))
            case 7:
                sim.restart(rng.choice([0, 100]))
            case 8:
                providers = dict(self.images.providers)
                if rng.random() < 0.2:
                    del providers[name]
                listed = [n for n in providers if rng.random() < 0.9] or list(providers)
                sim.sections["images"] = (
                    {"ubuntu": self.image | {"providers": listed}} if rng.random() < 0.9 else {}
                )
                if rng.random() < 0.5:
                    sim.reload(providers, {"small": {"min-ready": rng.randrange(3)}})
                else:
                    sim.restart(0, providers, {"small": {"min-ready": 2}})
            case 9 if sim.nodes():
                sim.do(operators.delete, rng.choice(sim.nodes()).id)
            case 10 if sim.nodes():
                sim.do(holds.hold, rng.choice(sim.nodes()).id, "to look at", 100)
            case 11:
                sim.do(*rng.choice([(operators.pause, name, "x"), *[(operators.resume, name)] * 2]))
            case 12:
                call = rng.choice(["create image", "finish image", "delete", "create server"])
                sim.clouds[name].fail(call, Crash(), after=rng.random() < 0.5)
            case 13:
                sim.clouds[name].fail("list", DriverError("down"), times=rng.choice([3, 12]))


@pytest.mark.parametrize("seed", range(int(os.environ.get("CHAOS_SEEDS", "8"))))
def test_images_keep_their_promises_and_all_settles(simulate, seed):
    fuzz = Fuzz(simulate, seed)
    for _ in range(50):
        fuzz.step()
    sim, images = fuzz.sim, fuzz.images
    sim.store.before_commit = sim.store.after_commit = lambda: None
    sim.latency, fuzz.collect = lambda call: 0.01, lambda timeout: (0, b"", b"")
    sim.sections["images"] = {"ubuntu": fuzz.image}
    sim.reload(images.providers, {"small": {"min-ready": 2}})
    for name, cloud in sim.clouds.items():
        cloud.mend()
        cloud.behave(faults={})
        sim.do(operators.resume, name)
    sim.run(1500)
    number = images.begin()
    assert images.settle(number) == "ready"
    sim.run(1500)

    assert (sim.alarms(), images.files()) == ({}, [])
    assert [images.booted(node) for node in sim.nodes()] == [number] * 2, sim.trace()
    for name in sim.clouds:
        good = uploads.good_ones(sim.state, sim.state.providers[name], "ubuntu")
        assert len(images.held(name)) == len(good) <= fuzz.image["keep"]
    assert all(each.state == "ready" for each in sim.state.uploads.values())
