"""Growing and shrinking a cluster. tests/scenarios has failures from the field."""

import math

import pytest

from nodeyard.engine.control import admin
from nodeyard.engine.nodes import holds
from nodeyard.engine.state.calls import Check, Launch, SyncCluster
from nodeyard.engine.state.errors import Refused
from nodeyard.runtime.coordinator import Coordinator
from nodeyard.runtime.drivers.factory import DriverFactory
from nodeyard.sdk import DriverError, QuotaExceeded
from nodeyard_fake import FakeDriver
from tests.support.clusters import LABELS, Cluster
from tests.support.simulation import Crash, driver_with, provider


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
    cluster.sim.do(admin.delete, cluster.sim.nodes()[0].id)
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
    assert "its hosts cannot be listed: 502" in cluster.sim.alarms()["cluster"]


def test_a_cordon_that_hangs_is_lifted_after_it_has_landed(cluster):
    (host,) = cluster.scale(1)
    cluster.sim.hangs = lambda call: isinstance(call, SyncCluster) and call.cordon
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


def test_a_launch_that_failed_is_not_taken_for_the_worker_that_came_after_it(simulate):
    cluster = Cluster(simulate, options={"faults": {"boot-failure": 1}, "delete_time": "5m"})
    cluster.order(1)
    cluster.sim.until(cluster.sim.servers)
    cluster.cloud.behave(faults={})
    cluster.run()
    cluster.sim.run(600)
    assert cluster.sim.kinds("cluster.deleting") == []
    assert [host.id for host in cluster.hosts()] == [cluster.work()[0].parent]


def test_the_host_of_a_worker_that_went_before_it_was_matched_is_forgotten(simulate):
    cluster = Cluster(simulate, options={"join_time": "0s"})
    theirs = cluster.cloud.plant("host", parent="their-server", reachable=False)
    cluster.sim.hangs = lambda call: isinstance(call, Check)
    cluster.order(1)
    cluster.sim.until(lambda: len(cluster.hosts()) == 2)
    cluster.order(0)
    cluster.sim.do(admin.delete, cluster.sim.nodes()[0].id)
    cluster.sim.restart()
    cluster.sim.unhang()
    cluster.sim.run(600)
    assert cluster.hosts() == [theirs]


def test_a_forget_that_the_manager_ignores_is_repeated_now_and_then(cluster):
    cluster.scale(1)
    cluster.order(0)
    cluster.sim.until(lambda: not cluster.sim.servers())
    cluster.cloud.behave(faults={"ignored-delete": 1})
    cluster.sim.run(1000)
    assert 2 < len(cluster.sim.calls("delete host")) < 7
    cluster.cloud.behave(faults={})
    cluster.sim.until(lambda: not cluster.hosts())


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


def test_a_server_inside_a_run_changes_no_clusters_size(simulate):
    cluster = Cluster(simulate)
    cluster.scale(2)
    sim = cluster.sim
    sim.stop()
    sim.sections = {}
    config = sim._load({"cloud": provider(LABELS)}, None)
    factory = DriverFactory(sim.clock, spawn=lambda task: task(), permanent=False)
    Coordinator(config, sim.store, factory).run_batch(lambda state: None)
    sim.restart()
    assert cluster.state.record.size == 2


def test_a_worker_that_is_long_in_coming_is_an_alarm(simulate):
    cluster = Cluster(simulate, min_size=2, provider={"limits": {"instances": 1}})
    cluster.sim.run(3700)
    assert (
        "a worker is taking a long time to start; see `nodeyard explain l-"
        in cluster.sim.alarms()["cluster"]
    )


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
    assert "it now connects to 'there'" in cluster.sim.alarms()["cluster"]


@pytest.mark.parametrize("trouble", ["finish hangs", "finish is refused", "listings fail"])
def test_a_worker_that_is_at_work_outlasts_its_launch_timeout(simulate, trouble):
    def finish(self, spec, instance):
        if trouble == "finish is refused":
            raise QuotaExceeded("no address is left")
        return True

    cluster = Cluster(simulate, driver_with("launcher", finish=finish), {"join_time": "0s"})
    sim = cluster.sim
    sim.hangs = lambda call: trouble == "finish hangs" and isinstance(call, Check)
    cluster.order(1)
    work = cluster.run()
    sim.until(sim.servers)
    if trouble == "listings fail":
        cluster.cloud.fail("list server", DriverError("502"), times=30)
    sim.run(3000)
    assert [each.id for each in cluster.work() if each.parent] == [work.id]
    assert len(sim.calls("create server")) == len(sim.nodes("in-use")) == 1


def test_a_worker_whose_launch_call_hangs_is_adopted_when_it_shows(simulate):
    cluster = Cluster(simulate, options={"join_time": "0s", "listing_lag": "3m"})
    sim = cluster.sim
    sim.latency = lambda call: 1000 if isinstance(call, Launch) and sim.servers() else 0.01
    cluster.order(1)
    cluster.run()
    sim.run(600)
    assert [host.id for host in cluster.hosts()] == [cluster.work()[0].parent]
    assert len(sim.calls("create server")) == 1


@pytest.mark.parametrize(("boot_time", "launches"), [("5m", 1), ("1h", 2)])
def test_a_late_worker_is_judged_by_a_listing_from_after_its_deadline(
    simulate, boot_time, launches
):
    cluster = Cluster(simulate, options={"boot_time": boot_time})
    cluster.order(1)
    cluster.sim.run(10)
    cluster.sim.clock.advance(700)
    cluster.sim.run(60)
    assert len(cluster.sim.calls("create server")) == launches


def test_a_worker_keeps_its_lease_while_its_provider_is_suspended(simulate):
    cluster = Cluster(simulate)
    sim = cluster.sim
    cluster.order(1)
    sim.until(sim.servers)
    record = sim.state.providers["cloud"].record
    record.suspended = "it has strays"
    sim.run(300)
    (node,) = sim.nodes("ready")
    assert node.lease in cluster.state.workers
    record.suspended = None
    sim.run(70)
    assert [each.id for each in sim.nodes("in-use")] == [node.id]


@pytest.mark.parametrize("trouble", [{"reachable": False}, {"stopped": True}])
def test_a_worker_that_is_down_before_its_lease_is_active_is_left_to_its_cluster(simulate, trouble):
    cluster = Cluster(simulate)
    sim = cluster.sim
    cluster.order(1)
    sim.until(sim.servers)
    sim.state.providers["cloud"].record.suspended = "it has strays"
    sim.until(lambda: sim.nodes("ready"))
    (server,) = sim.servers()
    sim.cloud.change(server.id, **trouble)
    sim.run(300)
    assert (len(sim.nodes("ready")), sim.calls("delete server")) == (1, [])


@pytest.mark.parametrize(
    ("fault", "cause"),
    [
        ("never-joins", "it did not join within 1m"),
        ("boot-failure", "its lease ended"),
        ("no-capacity", "there is no machine for 1 worker"),
    ],
)
def test_workers_that_keep_failing_are_one_alarm_until_one_joins(simulate, fault, cause):
    cluster = Cluster(simulate, options={"faults": {fault: 1}}, join_timeout="1m")
    cluster.order(1)
    cluster.sim.run(600)
    assert "it cannot grow" in cluster.sim.alarms()["cluster"]
    assert cause in cluster.sim.alarms()["cluster"]
    assert not [each for each in cluster.sim.kinds("alarm.cleared") if "grow" in each.message]
    cluster.cloud.behave(faults={})
    cluster.settle()
    assert "cluster" not in cluster.sim.alarms()


def test_a_wait_for_capacity_is_an_alarm_after_a_minute_until_the_size_fits(simulate):
    cluster = Cluster(simulate, provider={"limits": {"instances": 1}})
    cluster.order(3)
    cluster.sim.run(55)
    assert cluster.sim.alarms() == {}
    cluster.sim.run(30)
    assert "it cannot grow: there is no machine for 2 workers" in cluster.sim.alarms()["cluster"]
    cluster.scale(1)
    cluster.sim.run(30)
    assert cluster.sim.alarms() == {}


def test_a_slow_boot_is_no_alarm(simulate):
    cluster = Cluster(simulate, options={"boot_time": "4m"})
    cluster.scale(2)
    assert cluster.sim.kinds("alarm.raised") == []
