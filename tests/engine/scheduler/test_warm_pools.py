from nodeyard.engine.control import admin
from tests.support.simulation import provider


def warm(count, label="small"):
    return {label: {"min-ready": count}}


def test_a_warm_node_is_handed_over_in_one_commit_and_replaced(simulate):
    sim = simulate(pools=warm(2), options={"boot_time": "1m"})
    sim.run(100)
    commits = sim.store.commits

    lease = sim.lease()
    assert sim.state_of(lease) == "active"
    assert sim.store.commits == commits + 1
    sim.run(100)
    assert sorted(node.state for node in sim.nodes()) == ["in-use", "ready", "ready"]


def test_a_lease_takes_a_warm_node_that_is_still_booting(simulate):
    sim = simulate(pools=warm(1), options={"boot_time": "100s"})
    sim.run(60)
    assert sim.until_state(sim.lease(), "active") < 55


def test_a_warm_node_on_a_worse_provider_beats_a_launch_on_the_best(simulate):
    sim = simulate(
        {"best": provider(limits={"instances": 1}), "worse": provider(priority=200)}, warm(2)
    )
    sim.run(10)
    first = sim.active()
    assert sim.node_of(sim.active()).provider == "worse"
    assert sim.node_of(first).provider == "best"


def test_only_as_many_warm_nodes_give_way_as_a_lease_needs(simulate):
    labels = {"small": {"cores": 1}, "large": {"cores": 3}}
    sim = simulate(
        pools=warm(4), labels=labels, limits={"cores": 5}, options={"delete_time": "20s"}
    )
    sim.run(10)

    lease = sim.active("large")
    sim.run(300)
    assert len(sim.calls("delete server")) >= 2
    assert len(sim.kinds("node.deleting")) == len(sim.nodes("ready")) == 2
    assert (
        sim.kinds("node.deleting")[0].message
        == f"it was evicted to free capacity for lease {lease}"
    )

    sim.release(lease)
    sim.run(60)
    assert len(sim.nodes("ready")) == 4


def test_warm_nodes_give_way_to_several_leases_at_once(simulate):
    sim = simulate(
        pools=warm(4),
        labels=["small", "other"],
        limits={"instances": 4},
        options={"delete_time": "1m"},
    )
    sim.run(10)
    waiting = [sim.lease("other") for _ in range(4)]
    sim.until(lambda: sim.states_of(*waiting) == ["active"] * 4, within=90)


def test_warm_nodes_do_not_give_way_while_that_would_not_be_enough(simulate):
    sim = simulate(pools=warm(1), labels=["small", "other"], limits={"instances": 2})
    holder = sim.active("other")
    pair = sim.lease({"other": 2})
    single = sim.lease("small")
    sim.run(300)
    assert sim.calls("delete") == []
    assert sim.state_of(single) == "pending"  # the warm node's room is the pair's first

    sim.release(holder)
    sim.until_state(pair, "active", within=20)


def test_a_warm_node_gives_way_to_a_quota_that_the_provider_does_not_report(simulate):
    options = {"quota": {"instances": 1}, "reports_quota": False}
    sim = simulate(pools=warm(1), labels=["small", "other"], options=options)
    sim.run(10)
    assert sim.until_state(sim.lease("other"), "active") < 30


def test_the_pool_is_last_in_line_for_room(simulate):
    sim = simulate(pools=warm(1), labels=["small", "other"], limits={"instances": 1})
    holder, waiting = sim.active(), sim.lease("other")
    sim.release(holder)
    sim.until_state(waiting, "active")
    assert len(sim.calls("create server")) == 2


def test_a_lowered_min_ready_trims_the_pool(simulate):
    sim = simulate(pools=warm(3))
    sim.run(10)
    sim.reload({"cloud": provider()}, warm(1))
    sim.run(10)
    assert len(sim.servers()) == 1


def test_max_ready_age_counts_on_across_a_restart(simulate):
    sim = simulate(pools={"small": {"min-ready": 1, "max-ready-age": "10m"}})
    sim.run(300)
    (node,) = sim.nodes()
    sim.restart(downtime=100)
    assert 199 < sim.until(lambda: sim.state.nodes[node.id].state == "deleting") < 201


def test_a_paused_providers_warm_nodes_are_kept_but_not_handed_over(simulate):
    sim = simulate(pools=warm(1))
    sim.run(10)
    sim.do(admin.pause, "cloud", "maintenance")
    lease = sim.lease()
    sim.run(300)
    assert (sim.state_of(lease), len(sim.nodes("ready"))) == ("pending", 1)
    assert "cloud cannot launch: it is paused (maintenance)" in sim.explain(lease)

    sim.do(admin.resume, "cloud")
    assert sim.state_of(lease) == "active"
