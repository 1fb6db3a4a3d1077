"""Growing, shrinking and draining a cluster. tests/scenarios has failures from the field."""

import math
import os
import random
from contextlib import suppress

import pytest

from nodeyard.engine import holds, operators
from nodeyard.engine.calls import Check, Tend
from nodeyard.engine.errors import Refused
from nodeyard.runtime.assembly import Assembler
from nodeyard.runtime.coordinator import Coordinator
from nodeyard.sdk import DriverError, RateLimited, Rejected, Workload
from nodeyard_fake import FakeDriver
from tests.support.clusters import LABELS, Cluster
from tests.support.simulation import Crash, driver_with, provider

FINAL_DRAINS = driver_with("scaler", drain_is_final=True)


@pytest.fixture
def cluster(simulate):
    return Cluster(simulate)


def test_it_grows_to_its_min_size_and_its_workers_never_expire(simulate):
    cluster = Cluster(simulate, min_size=2)
    hosts = cluster.settle()
    cluster.sim.run(7200)
    cluster.sim.restart(downtime=7200)
    cluster.sim.run(7200)
    assert (len(hosts), cluster.hosts(), cluster.sim.alarms()) == (2, hosts, {})
    with pytest.raises(Refused, match="from its min-size of 2"):
        cluster.order(1)


def test_workers_share_quota_with_leases_and_an_unlaunched_one_goes_first(simulate):
    cluster = Cluster(simulate, provider={"limits": {"instances": 3}})
    sim, lease = cluster.sim, cluster.sim.active(ttl=86_400)
    cluster.order(4)
    sim.run(300)
    assert len(cluster.hosts()) == 2
    assert "short of instances" in sim.explain(list(cluster.state.workers)[-1])

    assert (cluster.order(3).remove, cluster.cordoned()) == ([], [])
    sim.release(lease)
    assert len(cluster.settle()) == len(sim.servers()) == 3


def test_a_worker_that_never_joins_is_replaced_more_and_more_slowly(simulate):
    cluster = Cluster(simulate, options={"faults": {"never-joins": 1}}, join_timeout="1m")
    cluster.order(1)
    cluster.sim.run(3600)
    assert 5 < len(cluster.sim.calls("create server")) < 20
    cluster.cloud.behave(faults={})
    assert len(cluster.settle()) == len(cluster.sim.servers()) == 1


def test_an_empty_host_is_cordoned_looked_at_again_deleted_and_then_forgotten(cluster):
    first, second = cluster.scale(2)
    cluster.run(first)
    cluster.run(second, ignorable=True)
    cluster.cloud.calls.clear()
    assert cluster.scale(1) == [first]

    changes = [call for call in cluster.cloud.calls if not call.name.startswith(("list", "limits"))]
    assert [call.name for call in changes] == ["cordon host", "delete server", "delete host"]
    assert changes[1].time - changes[0].time >= 10
    assert [server.id for server in cluster.sim.servers()] == [first.parent]


def test_a_dry_run_gives_a_reason_for_each_host_and_changes_nothing(cluster):
    busy, empty, dead = cluster.scale(3)
    work, theirs = cluster.run(busy), cluster.cloud.plant("host")
    cluster.cloud.change(dead.id, reachable=False)
    plan = cluster.order(0, dry_run=True)
    assert (plan.remove, plan.shortfall) == ([empty.id], 2)
    assert plan.reasons == {
        busy.id: f"it is busy with 1 workload ({work.id})",
        empty.id: "it is empty",
        dead.id: "its work is unknown, so it counts as busy (it does not answer)",
        theirs.id: "it is not one of this cluster's nodes",
    }
    cluster.sim.run(600)
    assert (cluster.state.record.size, cluster.sim.calls("cordon")) == (3, [])
    assert "does not answer" in cluster.sim.alarms()["cluster"]


def test_the_rest_of_a_shortfall_goes_when_it_is_empty(cluster):
    (host,) = cluster.scale(1)
    work = cluster.run(host)
    assert (cluster.scale(0), cluster.state.shortfall) == ([host], 1)
    cluster.cloud.vanish(work.id)
    cluster.sim.until(lambda: not cluster.hosts())
    assert cluster.state.shortfall == 0


def test_growing_again_takes_back_a_host_that_was_leaving(cluster):
    hosts = cluster.scale(2)
    cluster.order(1)
    cluster.sim.until(cluster.cordoned)
    assert (cluster.order(2).add, cluster.settle()) == (0, hosts)


def test_somebody_elses_cordon_stays_and_a_lifted_one_stops_the_removal(cluster):
    theirs, ours = cluster.scale(2)
    cluster.cloud.change(theirs.id, cordoned=True)
    cluster.order(0)
    cluster.sim.until(lambda: len(cluster.cordoned()) == 2)
    cluster.run(theirs)
    cluster.cloud.change(ours.id, cordoned=False)
    cluster.settle()
    assert (cluster.cordoned(), len(cluster.sim.servers())) == ([theirs.name], 2)


def test_a_held_worker_is_not_removed(cluster):
    cluster.scale(1)
    cluster.sim.do(holds.hold, cluster.sim.nodes()[0].id, "to look at", 600)
    assert list(cluster.order(0).reasons.values()) == ["its node is held: to look at"]


def test_a_worker_that_an_operator_deletes_is_forgotten_and_replaced(cluster):
    (old,) = cluster.scale(1)
    cluster.sim.do(operators.delete, cluster.sim.nodes()[0].id)
    cluster.sim.run(60)
    (new,) = cluster.settle()
    assert new.id != old.id


def test_a_lost_worker_is_replaced_but_stays_while_its_host_is_at_work(cluster):
    (old,) = cluster.scale(1)
    work = cluster.run(old)
    cluster.cloud.change(old.parent, fault="broken")
    cluster.sim.run(600)
    assert len(cluster.hosts()) == 2
    cluster.cloud.vanish(work.id)
    cluster.sim.until(lambda: len(cluster.hosts()) == len(cluster.sim.servers()) == 1)
    assert cluster.names() != [old.name]


# Matching


def unjoined(simulate, count=1):
    """Return a cluster whose servers have an address and do not join, and those servers."""
    cluster = Cluster(simulate, options={"faults": {"never-joins": 1}})
    cluster.stranger = cluster.cloud.plant("host", address="10.0.0.99")
    cluster.order(count)
    cluster.sim.until(lambda: len(cluster.sim.nodes("in-use")) == count)
    return cluster, cluster.sim.servers()


def test_a_host_with_no_instance_id_is_matched_by_address(simulate):
    cluster, (server,) = unjoined(simulate)
    cluster.cloud.change(server.id, address="10.0.0.1")
    cluster.cloud.plant("host", address="10.0.0.1")
    earlier = cluster.cloud.plant("host", address="10.0.0.1", reachable=False)
    cluster.settle()
    assert cluster.scale(0) == [cluster.stranger, earlier]


@pytest.mark.parametrize(
    ("servers", "hosts", "doubt"),
    [
        (["10.0.0.1"], ["10.0.0.1", "10.0.0.1"], "it matches several hosts"),
        (["10.0.0.1", "10.0.0.1"], ["10.0.0.1"], "matches another node too"),
        (["10.0.0.99"], [], "may be somebody else's"),
        (["10.0.0.1"], ["192.0.2.1"], "which matches no node and has work"),
    ],
)
def test_a_doubtful_match_is_never_removed_or_replaced(simulate, servers, hosts, doubt):
    cluster, launched = unjoined(simulate, len(servers))
    for server, address in zip(launched, servers, strict=True):
        cluster.cloud.change(server.id, address=address)
    for address in hosts:
        host = cluster.cloud.plant("host", address=address)
        if "has work" in doubt:
            cluster.run(host)
    cluster.sim.run(60)
    cluster.sim.restart()
    cluster.order(0)
    cluster.sim.run(3600)
    assert cluster.sim.calls("cordon") == cluster.sim.calls("delete") == []
    assert doubt in cluster.sim.alarms()["cluster"]


# Draining


def test_a_drain_takes_the_least_loaded_host_whose_work_can_move_and_fits(cluster):
    pinned, heavy, light, full = cluster.scale(4)
    cluster.run(pinned, 0.5, pinned="it has local data")
    cluster.run(heavy, 3)
    cluster.run(light, 2)
    cluster.run(full, 4)
    plan = cluster.order(1, drain_for=600)
    assert (plan.remove, plan.shortfall) == ([light.id], 2)
    assert plan.reasons[pinned.id].endswith("cannot move: it has local data")
    assert plan.reasons[heavy.id].endswith("fits on no other host")

    assert [host.id for host in cluster.settle()] == [pinned.id, heavy.id, full.id]
    assert all(work.parent for work in cluster.work())
    assert cluster.state.record.drain is None


def test_no_host_is_drained_for_a_worker_that_has_yet_to_join(cluster):
    first, _ = cluster.scale(2)
    for host in cluster.hosts():
        cluster.run(host)
    cluster.order(3)
    cluster.sim.until(lambda: len(cluster.sim.servers()) == 3)
    assert len(cluster.scale(2, drain_for=600)) == 2
    assert (cluster.sim.calls("drain"), cluster.hosts()[0].id) == ([], first.id)


def draining(simulate, driver=None):
    """Return a cluster that has been told to drain a host, and the work on that host."""
    cluster = Cluster(simulate, driver) if driver else Cluster(simulate)
    stays, goes = cluster.scale(2)
    cluster.run(stays, 2, pinned="it is bare")
    work = cluster.run(goes)
    cluster.order(1, drain_for=300)
    return cluster, work


def test_a_drain_is_planned_again_after_the_cordon(simulate):
    cluster, work = draining(simulate)
    cluster.cloud.change(work.id, pinned="its budget allows none")
    cluster.settle()
    assert (cluster.sim.calls("drain"), cluster.cordoned(), cluster.state.shortfall) == ([], [], 1)


@pytest.mark.parametrize("shows", [True, False])
def test_the_room_for_work_that_is_on_its_way_is_not_given_away_again(simulate, shows):
    def drain(self, host, workloads):
        for work in workloads:
            self.driver.cloud.vanish(work.id)

    def list_workloads(self):
        on_its_way = len(self.driver.cloud.things("workload")) == 2 and shows
        waiting = [Workload(id="next", host=None, cost={"cores": 3})] * on_its_way
        return [*FakeDriver.scaler.list_workloads(self), *waiting]

    driver = driver_with("scaler", drain=drain, list_workloads=list_workloads)
    cluster = Cluster(simulate, driver)
    stays, *others = cluster.scale(3)
    cluster.run(stays, 1, pinned="it is bare")
    for host in others:
        cluster.run(host, 3)
    assert cluster.order(1, drain_for=600).shortfall == 1
    cluster.sim.until(lambda: cluster.sim.calls("delete server"))
    if not shows:
        cluster.run(stays, 3)
    assert (len(cluster.settle()), len(cluster.sim.calls("cordon"))) == (2, 1)


@pytest.mark.parametrize("restarts", [False, True])
def test_a_drain_that_misses_its_deadline_is_undone(simulate, restarts):
    cluster, _ = draining(simulate, driver_with("scaler", drain=lambda *_: None))
    cluster.sim.run(200)
    if restarts:
        cluster.sim.restart()
    cluster.sim.run(95)
    assert cluster.cordoned()
    cluster.sim.run(40)
    assert (cluster.cordoned(), len(cluster.hosts()), cluster.state.changing) == ([], 2, False)


def test_a_drain_that_cannot_be_undone_is_seen_through(simulate):
    cluster, work = draining(simulate, driver_with("scaler", FINAL_DRAINS, drain=lambda *_: None))
    cluster.cloud.fail("uncordon", Rejected("it is draining"), times=math.inf)
    cluster.sim.until(lambda: "cannot be undone" in cluster.sim.alarms().get("cluster", ""))
    assert cluster.order(2).add == 1
    cluster.cloud.vanish(work.id)
    assert work.parent not in [host.id for host in cluster.settle()]


def test_a_final_drain_that_never_began_leaves_no_cordon(simulate):
    cluster, _ = draining(simulate, FINAL_DRAINS)
    cluster.cloud.fail("drain", DriverError("503"), times=math.inf)
    assert (len(cluster.settle()), cluster.cordoned()) == (2, [])


def test_a_final_drain_that_is_refused_at_once_is_undone(simulate):
    cluster, _ = draining(simulate, FINAL_DRAINS)
    cluster.cloud.fail("drain", Rejected("it has another task"))
    assert (len(cluster.settle()), cluster.cordoned()) == (2, [])


# Autoscaling


def test_it_grows_for_waiting_work_that_fits_and_shrinks_after_the_idle_time(simulate):
    cluster = Cluster(simulate, autoscale=True, max_size=3, idle_time="5m")
    sim = cluster.sim
    cluster.run(cores=5)
    sim.run(120)
    assert sim.servers() == []

    jobs = [cluster.run(cores=cores) for cores in (3, 2, 2, 1)]
    sim.run(600)
    assert len(sim.calls("create server")) == len(cluster.hosts()) == 2
    jobs += [cluster.run(cores=4) for _ in range(3)]
    sim.run(600)
    assert len(sim.calls("create server")) == 3

    for job in jobs:
        cluster.cloud.vanish(job.id)
    sim.run(295)
    assert cluster.cordoned() == []
    sim.run(60)
    assert cluster.hosts() == sim.servers() == []


def test_an_order_overrules_autoscaling_until_it_is_done(simulate):
    cluster = Cluster(simulate, autoscale=True, min_size=1, max_size=3, idle_time="5m")
    assert len(cluster.scale(3)) == 3
    assert len(cluster.scale(2)) == 2
    cluster.sim.run(400)
    assert len(cluster.hosts()) == 1


# Advice, the config, and troubles


def test_a_cluster_with_no_label_advises_on_all_hosts_and_changes_nothing(simulate):
    cluster = Cluster(simulate, label=None)
    busy, empty = (cluster.cloud.plant("host", size={"cores": 4}) for _ in range(2))
    cluster.run(busy)
    plan = cluster.order(0)
    assert (plan.remove, plan.shortfall, cluster.order(3).add) == ([empty.id], 1, 1)
    cluster.sim.run(600)
    assert {call.name.split()[0] for call in cluster.cloud.calls} == {"list", "limits"}


def test_a_cluster_that_leaves_the_config_goes_as_its_hosts_become_empty(cluster):
    sim, work = cluster.sim, cluster.run(cluster.scale(2)[0])
    sim.sections = {"clusters": {"ci": {"manager": "cloud"}}}
    with pytest.raises(Refused, match="has 2 workers, so it must keep a label"):
        sim.reload({"cloud": provider(LABELS)})

    sim.sections = {}
    sim.restart(providers={"cloud": provider(LABELS)})
    sim.run(600)
    assert len(sim.servers()) == 1
    cluster.cloud.vanish(work.id)
    sim.run(120)
    assert (cluster.cloud.things(), sim.state.clusters, sim.alarms()) == ([], {}, {})


def test_nothing_is_launched_while_the_manager_cannot_be_asked(simulate):
    cluster = Cluster(simulate)
    cluster.cloud.fail("list host", DriverError("502"), times=math.inf)
    with pytest.raises(Refused, match="cannot be listed: 502"):
        cluster.order(1)
    assert "cannot be surveyed: 502" in cluster.sim.alarms()["cluster"]


def test_a_cordon_that_hangs_is_lifted_after_it_has_landed(cluster):
    (host,) = cluster.scale(1)
    cluster.sim.hangs = lambda call: isinstance(call, Tend) and call.cordon
    cluster.order(0)
    cluster.sim.run(600)
    cluster.run(host)
    cluster.sim.unhang()
    cluster.settle()
    assert (len(cluster.sim.calls("cordon")), cluster.cordoned()) == (1, [])


@pytest.mark.parametrize("after", [False, True])
@pytest.mark.parametrize("call", ["cordon", "drain", "uncordon", "delete server", "delete host"])
def test_a_crash_at_any_step_resumes_and_leaves_no_cordon(simulate, call, after):
    cluster = Cluster(simulate)
    stays, drained, taken = cluster.scale(3)
    cluster.run(stays, 2)
    cluster.run(drained)
    cluster.cloud.fail(call, Crash(), after=after)
    cluster.order(1, drain_for=600)
    cluster.run(taken, pinned="it is bare")
    cluster.settle()
    assert cluster.sim.crashes == 1
    assert (cluster.cordoned(), taken.name in cluster.names()) == ([], True)
    assert len(cluster.hosts()) == len(cluster.sim.servers()) < 3


@pytest.mark.parametrize("seed", range(int(os.environ.get("CHAOS_SEEDS", "8"))))
def test_no_work_is_killed_whatever_happens_and_all_settles(simulate, seed):
    rng = random.Random(seed)
    faults = {"never-joins": 0.2, "boot-failure": 0.1, "lost-reply": 0.1, "failed-listing": 0.05}
    cluster = Cluster(
        simulate,
        rng.choice([FINAL_DRAINS, FakeDriver]),
        {"seed": seed, "faults": faults},
        join_timeout="1m",
        autoscale=rng.random() < 0.3,
        max_size=5,
        idle_time="1m",
    )
    sim, cloud = cluster.sim, cluster.cloud
    sim.latency = lambda call: rng.choice([0.01, 0.01, 2])
    calls = ["list host", "list workload", "cordon", "uncordon", "drain", "delete"]
    for _ in range(80):
        match rng.randrange(6):
            case 0:
                with suppress(Refused):
                    cluster.order(rng.randrange(6), drain_for=rng.choice([None, 60]))
            case 1 | 2:
                cluster.run(cores=rng.choice([1, 3]), pinned=rng.choice([None, None, "bare"]))
            case 3 | 4 if cluster.work():
                cloud.vanish(rng.choice(cluster.work()).id)
            case _:
                error = rng.choice([DriverError("502"), RateLimited(retry_after=20), Crash()])
                cloud.fail(rng.choice(calls), error, after=rng.random() < 0.5)
        sim.run(rng.choice([0, 3, 12, 60]))

    cloud.mend()
    cloud.behave(faults={})
    sim.run(1200)
    assert cluster.cordoned() == []
    for work in cluster.work():
        cloud.vanish(work.id)
    cluster.scale(0)
    sim.run(300)
    assert (cloud.things(), sim.alarms(), cluster.state.workers) == ([], {}, {})


@pytest.mark.parametrize("cause", ["launch-timeout", "reload"])
def test_a_worker_that_joins_before_it_is_ready_keeps_its_work(simulate, cause):
    cluster = Cluster(simulate, options={"faults": {"never-ready": 1}, "join_time": "0s"})
    cluster.sim.hangs = lambda call: cause == "reload" and isinstance(call, Check)
    cluster.order(1)
    cluster.run()
    cluster.sim.until(lambda: cluster.work()[0].parent)
    if cause == "reload":
        cluster.sim.reload({"cloud": provider({"worker": {"joins": True, "cores": 8}})})
        cluster.sim.unhang()
    cluster.sim.run(1800)
    assert [host.id for host in cluster.hosts()] == [cluster.work()[0].parent]


def test_autoscaling_counts_no_room_on_a_host_that_somebody_cordoned(simulate):
    cluster = Cluster(simulate, autoscale=True, min_size=1, max_size=5)
    (host,) = cluster.settle()
    cluster.cloud.change(host.id, cordoned=True)
    cluster.run()
    cluster.sim.run(3600)
    assert cluster.work()[0].parent


def test_autoscaling_learns_of_a_larger_label(simulate):
    cluster = Cluster(simulate, autoscale=True, max_size=5)
    cluster.scale(1)
    cluster.sim.run(1200)
    assert cluster.hosts() == []
    cluster.sim.reload({"cloud": provider({"worker": {"joins": True, "cores": 16}})})
    cluster.run(cores=8)
    cluster.sim.run(3600)
    assert cluster.work()[0].parent


def test_a_server_inside_a_run_changes_no_clusters_size(simulate):
    cluster = Cluster(simulate)
    cluster.scale(2)
    sim = cluster.sim
    sim.stop()
    sim.sections = {}
    config = sim._load({"cloud": provider(LABELS)}, None)
    assembler = Assembler(sim.clock, spawn=lambda task: task(), lasting=False)
    Coordinator(config, sim.store, assembler).run_batch(lambda state: None)
    sim.restart()
    assert cluster.state.record.size == 2


def test_a_worker_that_is_long_in_coming_is_an_alarm(simulate):
    cluster = Cluster(simulate, min_size=2, provider={"limits": {"instances": 1}})
    cluster.sim.run(3700)
    assert "a worker is long in coming; see `nodeyard explain l-" in cluster.sim.alarms()["cluster"]


def test_work_that_never_runs_keeps_no_idle_worker_and_is_tried_again_later(simulate):
    stuck = [Workload(id="it lacks a volume", host=None, cost={"cores": 1})]
    driver = driver_with("scaler", list_workloads=lambda self: stuck)
    cluster = Cluster(simulate, driver, autoscale=True, max_size=5, idle_time="5m")
    cluster.scale(3)
    cluster.sim.run(3000)
    assert (cluster.hosts(), len(cluster.sim.calls("create server"))) == ([], 3)
    cluster.sim.until(cluster.hosts, within=1200)


def test_a_manager_that_has_come_to_lead_elsewhere_costs_no_worker(simulate):
    place = ["here"]
    cluster = Cluster(
        simulate,
        type("Moving", (FakeDriver,), {"identity": lambda _: place[0]}),
        {"join_time": "1h"},
    )
    cluster.order(1)
    cluster.sim.until(lambda: cluster.sim.nodes("in-use"))
    place[0], cluster.cloud.list = "there", lambda *_: []
    cluster.sim.run(1800)
    assert cluster.sim.kinds("cluster.deleting") == []
    assert "it now leads to 'there'" in cluster.sim.alarms()["cluster"]
