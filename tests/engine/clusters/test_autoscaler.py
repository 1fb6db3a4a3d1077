"""A cluster that follows its work."""

from nodeyard.sdk import Workload
from tests.support.clusters import Cluster
from tests.support.simulation import driver_with, provider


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


def test_work_that_never_runs_keeps_no_idle_worker_and_is_tried_again_later(simulate):
    stuck = [Workload(id="it lacks a volume", host=None, cost={"cores": 1})]
    driver = driver_with("scaler", list_workloads=lambda self: stuck)
    cluster = Cluster(simulate, driver, autoscale=True, max_size=5, idle_time="5m")
    cluster.scale(3)
    cluster.sim.run(3000)
    assert (cluster.hosts(), len(cluster.sim.calls("create server"))) == ([], 3)
    cluster.sim.until(cluster.hosts, within=1200)
