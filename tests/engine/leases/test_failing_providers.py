"""Large requests and long queues on providers that fail now and then."""

import math
from collections import Counter
from dataclasses import replace

import pytest

from nodeyard.engine.leases import leases
from nodeyard.engine.state.calls import Check, Launch, Remove
from nodeyard.engine.state.errors import Refused
from nodeyard.model.records import Request
from nodeyard.sdk import DriverError, NoCapacity, RateLimited, State
from nodeyard_fake import FakeDriver
from tests.support.simulation import PLAIN_DRIVER, driver_with, provider


def slow_launches(sim, seconds):
    sim.latency = lambda call: seconds if isinstance(call, Launch) else 0.01
    sim.checks.clear()  # at these sizes they would take most of the time


def creates(sim):
    return sum(len(sim.calls("create server", cloud)) for cloud in sim.clouds.values())


@pytest.mark.parametrize("seed", range(3))
def test_scattered_failures_cost_a_large_lease_only_their_replacements(simulate, seed):
    sim = simulate(options={"seed": seed, "boot_time": "10s", "faults": {"boot-failure": 0.03}})
    slow_launches(sim, 2)
    sim.active({"small": 300})
    failures = len(sim.kinds("node.launch-failed"))
    assert failures > 3
    assert creates(sim) == len(sim.kinds("node.launching")) == 300 + failures


def test_failed_listings_do_not_send_a_large_lease_to_and_fro(simulate):
    options = {"boot_time": "10s", "faults": {"failed-listing": 0.2}}
    sim = simulate({name: provider(options=options | {"seed": n}) for n, name in enumerate("ab")})
    slow_launches(sim, 4)
    sim.active({"small": 100}, queue_timeout=600)
    assert sim.kinds("alarm.raised")
    assert creates(sim) == 100


def test_queued_leases_leave_a_troubled_provider_at_once_if_another_has_room(simulate):
    sim = simulate(
        {"limited": provider(options={"retry_after": "200s"}, workers=1), "next": provider()}
    )
    sim.cloud.throttle()
    waiting = [sim.lease() for _ in range(20)]
    sim.until(lambda: sim.states_of(*waiting) == ["active"] * 20, within=5)


def test_a_label_that_keeps_failing_does_not_rebook_the_whole_queue_each_time(simulate):
    sim = simulate(driver=PLAIN_DRIVER)
    sim.cloud.fail("create server", NoCapacity("full"), times=math.inf)
    request = Request(nodes={"small": 1})
    sim.do(lambda state: [leases.create(state, "t", request, None) for _ in range(500)])
    sim.run(900)
    assert len(sim.kinds("node.launching")) < 600

    sim.cloud.mend()
    sim.checks.clear()
    sim.until(lambda: sim.state.lease_counts["active"] == 500, within=70)


def test_a_label_that_keeps_failing_gives_its_room_to_others(simulate):
    sim = simulate(labels={"small": {}, "broken": {"ports": 1}}, limits={"instances": 5})
    sim.cloud.fail("create port", NoCapacity("full"), times=math.inf)
    for _ in range(10):
        sim.lease("broken")
    assert sim.until_state(sim.lease(), "active") < 30


def test_a_tight_rate_limit_still_lets_launches_and_clean_up_through(simulate):
    sim = simulate(labels={"small": {"ports": 2}})
    play, used = sim.cloud._play_script, Counter()

    def twenty_a_minute(name, *, after):
        used[sim.now // 60] += not after
        if not after and used[sim.now // 60] > 20:
            raise RateLimited(retry_after=60.01 - sim.now % 60)
        play(name, after=after)

    sim.cloud._play_script = twenty_a_minute
    sim.active({"small": 10})
    sim.run(600)
    assert len(sim.cloud.things("port")) == 20


@pytest.mark.parametrize("driver", [FakeDriver, PLAIN_DRIVER], ids=["stepped", "plain"])
def test_a_large_lease_keeps_its_reservation_through_a_refusal(simulate, driver):
    sim = simulate(labels=["small", "large"], limits={"instances": 20}, driver=driver)
    holder, large = sim.active({"small": 20}), sim.lease({"large": 20}, priority=1)
    later = sim.lease()
    sim.cloud.fail("create server", NoCapacity("a hiccup"))
    sim.release(holder)
    sim.until_state(large, "active", within=30)
    assert sim.state_of(later) == "pending"


def test_the_launch_workers_go_by_priority(simulate):
    sim = simulate()
    slow_launches(sim, 4)
    sim.lease({"small": 400}, priority=1000)
    sim.run(1)
    assert sim.until_state(sim.lease(priority=0), "active") < 20


def test_the_pool_does_not_refill_what_the_second_in_line_would_evict(simulate):
    pools = {"warm": {"min-ready": 2}}
    sim = simulate(pools=pools, labels=["x", "warm"], limits={"instances": 2}, driver=PLAIN_DRIVER)
    sim.cloud.fail("create server", NoCapacity("full"), times=2)
    waiting = [sim.lease("x"), sim.lease("x")]
    sim.until(lambda: sim.states_of(*waiting) == ["active"] * 2, within=30)


def test_the_pool_does_not_refill_while_slow_deletes_keep_two_leases_waiting(simulate):
    gpu = {"resources": {"gpus": 1}}
    labels = {"small": gpu, "large": gpu | {"cores": 4}, "warm": {"cores": 4}}
    sim = simulate(pools={"warm": {"min-ready": 2}}, labels=labels, limits={"cores": 10, "gpus": 2})
    holder = sim.active({"small": 2})
    slow = {node.id for node in sim.nodes_of(holder)}
    sim.latency = lambda call: 20 if isinstance(call, Remove) and call.owner.node in slow else 0.01
    waiting = [sim.lease("large"), sim.lease("large")]
    sim.release(holder)
    sim.until(lambda: sim.states_of(*waiting) == ["active"] * 2, within=120)


def test_a_failed_listing_of_side_resources_is_not_taken_for_an_empty_one(simulate):
    sim = simulate(labels={"small": {"ports": 1}})
    sim.latency = lambda call: 1.5 if isinstance(call, Remove) else 0.01
    sim.release(sim.active({"small": 30}))
    sim.until(lambda: not sim.servers())
    sim.cloud.fail("list port", DriverError("503"), times=2)
    sim.run(120)
    assert sim.cloud.things() == sim.kinds("node.leaked") == []


def test_a_lost_nodes_side_resources_still_count(simulate):
    sim = simulate(labels={"small": {"volume": "100GiB"}}, limits={"volumes": 1})
    lost, waiting = sim.active(), sim.lease()
    sim.cloud.vanish(sim.servers()[0].id)
    sim.run(300)
    assert sim.states_of(lost, waiting) == ["failed", "pending"]
    sim.release(lost)
    sim.until_state(waiting, "active", within=60)
    assert len(sim.cloud.things("volume")) == 1


@pytest.mark.parametrize("kind", [Check, Remove])
def test_one_node_whose_calls_hang_does_not_take_every_worker(simulate, kind):
    sim = simulate()
    first = sim.lease(ttl=10)
    bad = sim.node_of(first).id
    sim.hangs = lambda call: isinstance(call, kind) and call.owner.node == bad
    sim.run(1800)
    second = sim.active()
    node_id = sim.node_of(second).id
    sim.release(second)
    sim.until(lambda: node_id not in sim.state.nodes, within=10)


def test_a_lane_in_which_every_call_hangs_raises_an_alarm(simulate):
    sim = simulate(workers=2)
    sim.hangs = lambda call: isinstance(call, Remove)
    sim.release(sim.active({"small": 2}))
    sim.run(100)
    assert sim.alarms() == {"hung-calls": "all of the delete calls to provider cloud hang"}
    sim.unhang()
    sim.run(100)
    assert sim.alarms() == {}


def test_a_doubted_warm_node_does_not_trap_a_lease_on_a_dead_provider(simulate):
    sim = simulate({"dies": provider(priority=1), "lives": provider()}, {"small": {"min-ready": 1}})
    (warm,) = sim.nodes()
    sim.cloud.vanish(warm.instance_id)
    sim.until(lambda: sim.state.statuses[warm.id].misses)
    sim.cloud.fail("", DriverError("down"), times=math.inf)
    assert sim.until_state(sim.lease(), "active") < 65


def test_a_lease_that_a_stuck_delete_keeps_waiting_holds_up_nobody(simulate):
    sim = simulate(limits={"instances": 10})
    sim.cloud.fail("delete", DriverError("locked"), times=math.inf)
    sim.release(sim.active())
    sim.run(700)
    sim.lease({"small": 10})
    assert sim.until_state(sim.lease(), "active") < 1


def test_a_lease_too_large_for_an_unreported_quota_does_not_block_small_ones(simulate):
    sim = simulate(options={"quota": {"instances": 5}, "reports_quota": False})
    sim.lease({"small": 6})
    assert sim.until_state(sim.lease(), "active") < 60


def test_a_half_launched_lease_is_judged_as_a_whole_after_a_restart(simulate):
    first = provider(options={"boot_time": "30s"}, priority=1, launch_retries=0)
    sim = simulate({"first": first, "second": provider()})
    lease = sim.lease({"small": 2})
    sim.run(5)
    sim.cloud.change(sim.servers()[0].id, fault="broken")
    sim.restart(60)
    sim.until_state(lease, "active", within=60)


def test_a_cost_with_many_digits_is_judged_like_any_other(simulate):
    sim = simulate(labels={"small": {"cores": 0.6666667}}, limits={"cores": 2})
    with pytest.raises(Refused, match=r"needs 2\.000001 cores"):
        sim.lease({"small": 3})


def test_a_provider_whose_record_is_unreadable_starts_paused(simulate):
    sim = simulate()
    sim.store.items["providers/cloud"] = "{"
    sim.restart()
    assert sim.state.providers["cloud"].condition()[0] == "paused"


@pytest.mark.parametrize("call", ["", "create server"])
def test_endless_short_pauses_do_not_tie_a_lease_to_a_provider(simulate, call):
    sim = simulate({"a": provider(priority=1, workers=1), "b": provider()}, driver=PLAIN_DRIVER)
    lease = sim.lease({"small": 3}, queue_timeout=7200)
    sim.until(lambda: sim.servers("a"))
    sim.cloud.fail(call, RateLimited("429", retry_after=60), times=math.inf)
    sim.until_state(lease, "active", within=1800)
    assert {node.provider for node in sim.nodes_of(lease)} == {"b"}


def served_amid_small_leases(sim, nodes):
    """Keep four small leases coming and going, and say whether a large one gets its turn."""
    held = [sim.active(ttl=86_400) for _ in range(4)]
    large = sim.lease(nodes, priority=1, queue_timeout=86_400)
    for _ in range(20):
        held.append(sim.lease(ttl=86_400, queue_timeout=86_400))
        sim.release(held.pop(0))
        sim.run(60)
        if sim.state_of(large) == "active":
            return True
    return False


def test_old_failures_of_a_label_do_not_cost_it_its_reservation(simulate):
    labels = {"small": {"cores": 1}, "large": {"cores": 4}}
    sim = simulate(labels=labels, limits={"cores": 4}, driver=PLAIN_DRIVER)
    sim.cloud.fail("create server", NoCapacity("no host"), times=3)
    first = sim.lease("large")
    sim.until(lambda: len(sim.kinds("node.launch-failed")) == 3)
    sim.release(first)
    sim.run(3600)
    assert served_amid_small_leases(sim, "large")


@pytest.mark.parametrize("pause", [60, 3000])
def test_a_lease_reserves_elsewhere_when_the_best_provider_stays_paused(simulate, pause):
    sim = simulate({"a": provider(priority=1), "b": provider(limits={"instances": 4})})
    sim.cloud.fail("", RateLimited("429", retry_after=pause), times=math.inf)
    sim.run(40)
    assert served_amid_small_leases(sim, {"small": 4})


def test_a_pause_does_not_count_against_a_queued_launch(simulate):
    sim = simulate(workers=1, launch_timeout="2m")
    lease = sim.lease({"small": 5})
    sim.until(sim.servers)
    sim.cloud.fail("", RateLimited("429", retry_after=200))
    sim.until_state(lease, "active")
    assert [event.message for event in sim.kinds("node.deleting")] == [
        "its launch was rate-limited: 429"
    ]


@pytest.mark.parametrize("room_elsewhere", [0, 2])
def test_an_instance_waits_for_a_host_only_while_no_other_provider_has_room(
    simulate, room_elsewhere
):
    def _instance(self, server):
        instance = FakeDriver.launcher._instance(self, server)
        if self.context.provider == "a" and server.id != "server-1":
            return replace(instance, state=State.STARTING, error=NoCapacity("unschedulable"))
        return instance

    providers = {"a": provider(priority=1), "b": provider(limits={"instances": room_elsewhere})}
    sim = simulate(providers, driver=driver_with("launcher", _instance=_instance))
    lease = sim.lease({"small": 2})
    sim.run(19)
    assert len(sim.servers("a")) == 2
    sim.run(300)
    assert [node.provider for node in sim.nodes_of(lease)] == ["b" if room_elsewhere else "a"] * 2
    assert len(sim.calls("create server")) == 2
    assert len(sim.servers("a")) == 2 - room_elsewhere
