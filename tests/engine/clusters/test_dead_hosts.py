from nodeyard.engine.control import admin
from tests.support.clusters import LABELS, Cluster
from tests.support.simulation import provider


def test_a_host_that_died_unseen_while_its_cluster_was_out_of_the_config_is_removed(simulate):
    cluster = Cluster(simulate)
    sim, sections = cluster.sim, cluster.sim.sections
    cluster.order(1)
    sim.until(lambda: sim.nodes("in-use"))
    sim.sections = {}
    sim.restart(downtime=60, providers={"cloud": provider(LABELS)})
    sim.do(admin.delete, sim.nodes()[0].id)
    sim.until(lambda: not sim.nodes())
    assert len(cluster.hosts()) == 1

    sim.sections = sections
    sim.reload({"cloud": provider(LABELS)})
    cluster.scale(0)
    sim.run(120)
    assert cluster.cloud.things() == []
