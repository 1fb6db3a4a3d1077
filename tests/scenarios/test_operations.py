"""Failures of similar tools in queueing, with rate limits, and with time."""

import json
import math

import pytest

from nodeyard.engine.state.caller import ADMIN
from nodeyard.engine.state.errors import Refused
from nodeyard.sdk import AuthFailed, NoCapacity
from nodeyard.services import overview
from tests.support.simulation import provider


def test_one_blocked_request_blocks_no_other(simulate):
    one = {"limits": {"instances": 1}}
    sim = simulate(labels={"host-a": one, "host-b": one})
    create = sim.cloud.create

    def host_a_is_down(kind, name, tags, *more, **how):
        if tags["nodeyard-label"] == "host-a":
            raise NoCapacity("host A is down")
        return create(kind, name, tags, *more, **how)

    sim.cloud.create = host_a_is_down
    a = sim.lease("host-a")
    sim.run(10)

    assert sim.until_state(sim.lease("host-b"), "active") < 1
    with pytest.raises(Refused, match="no provider makes the label 'host-c'"):
        sim.lease("host-c")
    with pytest.raises(Refused, match="needs 2 instances, and the limit for label host-b is 1"):
        sim.lease({"host-b": 2})
    sim.run(1800)
    assert sim.state_of(a) == "pending"
    assert "host A is down" in sim.explain(a)


def test_one_bad_provider_or_record_stops_nothing(simulate):
    providers = {name: provider(priority=n) for n, name in enumerate(["denies", "hangs", "works"])}
    sim = simulate(providers | {"old": provider(["legacy"])})
    odd = sim.node_of(sim.active("legacy")).id
    sim.stop()
    sim.store.items["nodes/n-term1-99"] = json.dumps({"id": "n-term1-99", "state": "sideways"})
    sim.clouds["denies"].fail("", AuthFailed("wrong password"), times=math.inf)
    sim.hangs = lambda call: call.provider == "hangs"
    sim.restart(providers=providers)

    lease = sim.lease()
    assert sim.until_state(lease, "active") < 11
    assert sim.node_of(lease).provider == "works"
    assert sim.until_state(sim.lease(), "active") < 1

    sim.run(600)
    status = overview.status(sim.state, ADMIN)
    assert {each.name: (each.state, each.reason) for each in status.providers} == {
        "denies": ("failing", "listing its instances failed: wrong password"),
        "hangs": ("failing", "listing its instances failed: no answer within 1m"),
        "works": ("ok", None),
        "old": ("missing", "it has nodes but is not in the config"),
    }
    assert "nodes/n-term1-99 cannot be read" in sim.alarms()["unreadable-record"]
    assert "provider old is not in the config" in sim.alarms()["provider-missing"]
    assert sim.state.nodes[odd].state == "in-use"
    assert len(sim.clouds["denies"].calls) < 20


def test_retry_after_is_honoured_and_fails_no_node(simulate):
    sim = simulate(options={"boot_time": "60s", "retry_after": "120s"}, launch_timeout="100s")
    sim.checks.clear()  # they would take most of this test's time
    lease = sim.lease({"small": 200})
    sim.until(lambda: len(sim.calls("create server")) == 200)
    sim.run(5)
    sim.cloud.calls.clear()

    sim.cloud.throttle()
    sim.until_state(lease, "active")

    refused, following, *rest = sim.cloud.calls
    assert refused.error
    assert following.time - refused.time >= 120
    assert not any(call.error for call in (following, *rest))
    assert len(rest) < 10  # listings, not a call for each node
    assert sim.kinds("node.launch-failed") == sim.kinds("node.deleting") == []


def test_a_rate_limit_in_mid_burst_stops_the_calls_that_are_already_queued(simulate):
    sim = simulate(options={"retry_after": "120s"}, launch_retries=0)
    lease = sim.lease({"small": 30})
    sim.until(lambda: len(sim.calls("create server")) == 10)

    sim.cloud.throttle()
    sim.until_state(lease, "active")

    assert sum(call.error is not None for call in sim.cloud.calls) == 1
    assert len(sim.servers()) == 30


def test_idle_time_starts_when_the_node_is_ready(simulate):
    sim = simulate(
        pools={"small": {"min-ready": 1, "max-ready-age": "1m"}}, options={"boot_time": "3m"}
    )
    assert sim.until(lambda: sim.nodes("ready")) > 179
    (node,) = sim.nodes()

    sim.run(59.9)
    assert node.state == "ready"
    sim.run(0.2)
    assert node.state == "deleting"


@pytest.mark.parametrize("jump", [-7200, 7200])
def test_a_jump_of_the_wall_clock_neither_expires_nor_extends(simulate, jump):
    sim = simulate(pools={"small": {"min-ready": 1, "max-ready-age": "1h"}})
    lease = sim.active(ttl=600)
    sim.run(100)
    (warm,) = sim.nodes("ready")

    sim.clock.jump(jump)
    for server in sim.servers():
        sim.cloud.change(server.id, running_at=server.running_at - 7200)

    sim.run(499)
    assert (sim.state_of(lease), warm.state) == ("active", "ready")
    sim.run(2)
    assert (sim.state_of(lease), warm.state) == ("expired", "ready")
