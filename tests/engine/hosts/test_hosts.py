"""Leases and warm pools on a provider whose hosts we choose, and the health of those hosts."""

from dataclasses import replace

import pytest

from nodeyard.engine.state.errors import Refused
from nodeyard.sdk import DriverError, NoCapacity
from nodeyard_fake import FakeDriver
from tests.support.simulation import driver_with, provider
from tests.support.stacks import Stacks, hosts, lab, stack


@pytest.fixture
def site(simulate):
    return lambda *args, pools=None, **more: Stacks(simulate({"lab": lab(*args, **more)}, pools))


def host_of(sim, lease_id):
    return sim.node_of(lease_id).host


@pytest.mark.parametrize(("strategy", "used"), [("pack", 1), ("spread", 4)])
def test_leases_are_placed_by_the_providers_strategy(site, strategy, used):
    yard = site(placement={"strategy": strategy})
    yard.sim.active({"small": 4})
    assert len(yard.used()) == used
    assert yard.booked() == yard.used()


def test_overcommit_standby_and_others_use_decide_the_room(site):
    one = hosts(1, cores=10, usage={"cores": 3}, overcommit={"cores": 4})
    sim = site(one, placement={"overcommit": {"cores": 2}, "standby": "25%"}).sim
    leases = [sim.lease() for _ in range(13)]
    sim.run(30)
    assert sim.states_of(*leases) == ["active"] * 12 + ["pending"]
    assert "The hosts of lab have too little free capacity for it" in sim.explain(leases[-1])
    assert not sim.kinds("node.launch-failed")


def test_a_lease_gets_hosts_for_all_its_nodes_or_for_none(site):
    sim = site(hosts(2)).sim
    first = sim.active("large")
    second = sim.lease({"small": 5})
    sim.run(30)
    assert (sim.state_of(second), len(sim.servers())) == ("pending", 1)
    sim.release(first)
    sim.until_state(second, "active")


def test_small_leases_do_not_starve_a_large_one_of_a_host(site):
    sim = site(hosts(2)).sim
    small = [sim.active() for _ in range(8)]
    large = sim.lease("large")
    for _ in range(8):
        small.append(sim.lease())
        sim.release(small.pop(0))
        sim.run(10)
    assert sim.state_of(large) == "active"


def test_a_lease_can_name_its_host_and_holds_up_no_other(site):
    sim = site().sim
    first = sim.active("large", host="h3")
    waiting, other = sim.lease("small", host="h3"), sim.lease("small")
    sim.run(10)
    assert (host_of(sim, first), sim.states_of(waiting, other)) == ("h3", ["pending", "active"])
    assert "Host h3 of lab is full" in sim.explain(waiting)
    sim.release(first)
    sim.until_state(waiting, "active")
    assert host_of(sim, waiting) == "h3"


@pytest.mark.parametrize(
    ("nodes", "host", "cause"),
    [
        ("small", "h11", "no provider has a host 'h11'; did you mean"),
        ({"large": 2}, "h1", "it needs 8 cores, and host h1 has 4"),
        ("large", "h2", "host h2 cannot run the label large"),
    ],
)
def test_a_host_that_could_never_serve_is_refused_at_once(site, nodes, host, cause):
    two = hosts(2)
    two["h2"]["labels"] = ["small"]
    with pytest.raises(Refused, match=cause):
        site(two).sim.lease(nodes, host=host)


def test_a_host_cannot_be_named_without_an_inventory(simulate):
    with pytest.raises(Refused, match="no provider has a host inventory"):
        simulate({"plain": provider()}).lease(host="h1")


def test_warm_nodes_give_way_on_the_host_that_a_lease_needs(site):
    yard = site(hosts(2), pools={"small": {"min-ready": 8}})
    yard.sim.until(lambda: len(yard.sim.nodes("ready")) == 8)
    yard.sim.active("large", host="h2")
    yard.sim.run(60)
    assert [node.host for node in yard.sim.nodes("ready")] == ["h1"] * 4
    assert len(yard.sim.calls("create server")) == 9


def test_a_lease_goes_to_the_next_provider_when_the_hosts_are_full(simulate):
    sim = simulate({"lab": lab(hosts(1), priority=1), "cloud": provider(("large",))})
    assert [sim.node_of(sim.active("large")).provider for _ in "ab"] == ["lab", "cloud"]


def test_a_host_that_refuses_comes_last_and_costs_no_retry(site):
    sim = site(placement={"strategy": "pack"}, launch_retries=0).sim
    sim.cloud.fail("create server", NoCapacity("it is fuller than it says"))
    assert host_of(sim, sim.active()) == "h2"


def test_pinned_cores_reach_the_driver_and_are_given_once(site):
    pinned = {"pinned": {"cores": 1.5, "requests": {"cpumem": {"bind": True}}}}
    sim = site(hosts(1, cores=3), labels=pinned).sim
    sim.active({"pinned": 2})
    sim.restart()
    third = sim.lease("pinned")
    sim.run(30)
    shares = [server.allocation["cpumem"]["cpu_map"] for server in sim.servers()]
    assert [sum(each.get(core, 0) for each in shares) for core in "012"] == [100, 100, 100]
    assert sim.state_of(third) == "pending"


def test_the_books_follow_an_instance_that_somebody_moves(site):
    yard = site()
    yard.sim.active("large", host="h1")
    yard.sim.cloud.change(yard.sim.servers()[0].id, host="h4")
    yard.sim.run(40)
    assert yard.booked() == {"h4": 4}


def test_nodes_from_before_the_inventory_are_booked(simulate):
    yard = Stacks(simulate({"lab": lab(options={"inventory": False})}))
    yard.sim.active({"small": 3})
    yard.sim.reload({"lab": lab()})
    yard.sim.run(40)
    assert yard.booked() == yard.used() != {}


def test_a_disabled_host_gets_nothing_new_and_keeps_its_leases(site):
    yard = site(hosts(2), pools={"small": {"min-ready": 2}})
    sim = yard.sim
    held = sim.active(host="h1")
    yard.disable("h1")
    sim.restart()
    sim.run(60)
    later = sim.active({"small": 3})
    sim.run(5)
    assert yard.used() == {"h1": 1, "h2": 4}
    assert sim.states_of(held, later) == ["active", "active"]
    yard.enable("h1")
    assert host_of(sim, sim.active(host="h1")) == "h1"


def test_a_silent_host_is_suspect_then_dead_and_its_lease_is_left_alone(site):
    yard = site()
    sim = yard.sim
    held = sim.active(host="h1", ttl=3600)
    sim.cloud.kill_host("h1")
    sim.until(lambda: yard.health()["h1"] == "suspect", within=31)
    waiting = sim.lease(host="h1")
    sim.run(59)
    assert (yard.health()["h1"], sim.state_of(waiting)) == ("suspect", "pending")
    sim.run(5)
    assert (yard.health()["h1"], sim.state_of(held)) == ("dead", "active")
    sim.cloud.revive_host("h1")
    sim.until_state(waiting, "active", within=40)


def test_no_host_dies_while_the_provider_cannot_be_listed(site):
    yard = site()
    yard.sim.cloud.kill_host("h1")
    yard.sim.until(lambda: yard.health()["h1"] == "suspect")
    yard.sim.cloud.fail("list", DriverError("down"), times=1000)
    yard.sim.run(600)
    assert yard.health()["h1"] == "suspect"


BEATING = {"liveness": "heartbeat", "suspect-after": "10s", "dead-after": "20s"}


def beat_for(yard, seconds, *names):
    for _ in range(seconds):
        yard.beat(*names)
        yard.sim.run(1)


def test_heartbeats_are_timed_on_our_monotonic_clock(site):
    yard = site(placement=BEATING)
    yard.beat("h4")
    yard.sim.clock.jump(86_400)
    beat_for(yard, 9, "h1", "h2", "h3")
    assert set(yard.health().values()) == {"alive"}
    beat_for(yard, 2, "h1", "h2", "h3")
    assert yard.health()["h4"] == "suspect"
    beat_for(yard, 22, "h1", "h2", "h3")
    assert yard.health() == {"h1": "alive", "h2": "alive", "h3": "alive", "h4": "dead"}
    yard.beat("h4")
    assert yard.health()["h4"] == "alive"


@pytest.mark.parametrize("away", ["restart", "stall"])
def test_hosts_get_time_to_be_heard_after_we_were_away(site, away):
    yard = site(placement=BEATING)
    if away == "restart":
        yard.sim.restart(downtime=1000)
    else:
        yard.sim.clock.advance(1000)
    yard.sim.run(5)
    assert set(yard.health().values()) == {"alive"}


def test_heartbeats_are_refused_where_nobody_listens(site):
    with pytest.raises(Refused, match="takes no heartbeats"):
        site().beat("h1")


def test_when_many_hosts_go_silent_nothing_is_replaced_until_an_operator_says(site):
    yard = site()
    sim = yard.sim
    before = yard.ready(stack(rule="diversity", db=("small", 2)))
    for host in before.values():
        sim.cloud.kill_host(host)
    sim.run(3600)
    assert "2 of the 4 hosts of lab are silent" in sim.alarms()["hosts-silent"]
    assert (yard.hosts(), sim.calls("delete")) == (before, [])

    for host in before.values():
        yard.disable(host)
    yard.settle()
    assert set(yard.hosts().values()).isdisjoint(before.values())
    assert "hosts-silent" not in sim.alarms()


def test_the_last_hosts_to_come_back_from_a_partition_get_time_too(site):
    yard = site()
    for host in ("h1", "h2", "h3"):
        yard.sim.cloud.kill_host(host)
    yard.sim.run(600)
    for host in ("h1", "h2"):
        yard.sim.cloud.revive_host(host)
    yard.sim.until(lambda: yard.health()["h1"] == "alive")
    yard.sim.run(50)
    assert yard.health()["h3"] == "suspect"


def test_a_host_that_runs_more_labels_is_kept_for_them(simulate):
    one = {"capacity": {"cores": 1, "memory": "1GiB"}}
    options = {"hosts": {"a-both": one, "b-plain": one | {"labels": ["small"]}}}
    sim = simulate({"lab": provider(("small", "special"), options)})
    both = sim.active({"small": 1, "special": 1})
    sim.release(both)
    sim.until(lambda: not sim.servers())
    assert host_of(sim, sim.active()) == "b-plain"


@pytest.mark.parametrize(
    ("cores", "nodes"),
    [(4, {"a1": 4, "z4": 1}), (6, {"a2": 3, "z3": 2})],
)
def test_a_lease_of_mixed_sizes_that_just_fits_is_served(site, cores, nodes):
    labels = {label: {"cores": int(label[1:])} for label in nodes}
    yard = site(hosts(2, cores=cores), labels=labels)
    yard.sim.active(nodes)
    assert yard.used() == {"h1": cores, "h2": cores}


def test_a_node_in_use_is_not_lost_while_its_host_has_not_said_what_it_runs(simulate):
    has_answered = []

    def list_hosts(self, listing):
        found = FakeDriver.inventory.list_hosts(self, listing)
        return [replace(host, instances_listed=bool(has_answered)) for host in found]

    sim = simulate({"lab": lab()}, driver=driver_with("inventory", list_hosts=list_hosts))
    lease = sim.active(ttl=10_000)
    sim.cloud.vanish(sim.servers()[0].id)
    sim.run(3000)
    assert sim.state_of(lease) == "active"
    has_answered.append(True)
    sim.until_state(lease, "failed", within=60)
