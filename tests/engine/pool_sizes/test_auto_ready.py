"""Pools that size themselves. The longer cases run the engine through a replay."""

import pytest

from nodeyard.engine.explain import warm_pools
from nodeyard.engine.state.caller import ADMIN
from nodeyard.replay.results import figures
from tests.support import workloads
from tests.support.workloads import DAY, HOUR, arrivals, office_hours, size_at

AUTO = {"auto-ready": {"target": "90%", "max": 50}}


@pytest.fixture
def replay(tmp_path):
    def run(times, pool=AUTO, skip=0, **settings):
        config = workloads.write_config(tmp_path / "config.yaml", pool, **settings)
        workload = workloads.write_workload(tmp_path / "workload.csv", sorted(times))
        return workloads.replay(config, workload, skip=skip)

    return run


def reason(sim):
    return warm_pools.describe_all(sim.state, ADMIN)[0].reason


def test_it_keeps_one_node_on_its_first_day_and_none_if_nobody_comes(simulate):
    sim = simulate(pools={"small": AUTO}, idle_poll_interval="1h", ready_check="none")
    sim.run(DAY - 100)
    assert (len(sim.nodes("ready")), "first day" in reason(sim)) == (1, True)
    sim.run(1000)
    assert sim.nodes() == []


def test_a_restart_keeps_what_was_learned_and_deletes_no_warm_node(simulate):
    sim = simulate(pools={"small": AUTO}, options={"boot_time": "120s"}, poll_interval="10s")
    for _ in range(60):
        sim.lease(ttl=1)
        sim.run(30)
    size, spare = sim.state.pools.sizes["small"].size, {n.id for n in sim.nodes() if not n.lease}
    assert size >= 5
    assert "it expects 12" in reason(sim)
    assert "a boot takes 2m" in reason(sim)
    sim.restart()
    sim.run(30)
    assert sim.state.pools.sizes["small"].size >= size - 2
    assert spare <= {node.id for node in sim.nodes() if node.state != "deleting"}


def test_a_label_learns_before_auto_ready_is_turned_on(simulate):
    sim = simulate(options={"boot_time": "120s"}, poll_interval="10s")
    for _ in range(30):
        sim.lease(ttl=1)
        sim.run(30)
    sim.reload(sim.config.written["providers"], {"small": AUTO})
    assert sim.state.pools.sizes["small"].size >= 5


@pytest.mark.parametrize(
    ("take_booting", "limit", "wait"), [(False, 9, 100), (False, 1, 40), (True, 9, 40)]
)
def test_a_cold_lease_leaves_booting_nodes_to_the_pool_if_it_can(
    simulate, take_booting, limit, wait
):
    pool = {"auto-ready": {"max": 1, "take-booting": take_booting}}
    sim = simulate(
        pools={"small": pool}, options={"boot_time": "100s"}, limits={"instances": limit}
    )
    sim.run(60)
    assert sim.until_state(sim.lease(), "active") == pytest.approx(wait, abs=11)


@pytest.mark.parametrize("target", [70, 90, 98])
def test_it_meets_its_target_on_its_first_day(replay, target):
    pool = {"auto-ready": {"target": f"{target}%", "max": 50}}
    total = figures(replay(arrivals(DAY, 90, office_hours), pool).total)
    assert total["warm_share"] == pytest.approx(target / 100, abs=0.25 * (1 - target / 100))
    assert total["launches"] < 1.05 * total["leases"]


def test_it_keeps_to_its_max_and_min_ready(replay):
    pool = {"min-ready": 2, "auto-ready": {"max": 4}}
    result = replay([*arrivals(HOUR, 300), 9 * HOUR], pool)
    assert {size for _, size in result.pool_sizes["small"]} <= {2, 3, 4}
    assert (size_at(result, HOUR), size_at(result, 9 * HOUR - 1)) == (4, 2)


def test_cold_starts_for_lack_of_capacity_do_not_inflate_it_afterwards(replay):
    later = arrivals(6 * HOUR, 10, start=4 * HOUR)
    result = replay([*arrivals(2 * HOUR, 200), *later], limits={"instances": 25})
    assert size_at(result, 10 * HOUR) <= 4


def test_it_follows_a_burst_within_minutes_and_lets_go_afterwards(replay):
    calm = arrivals(12 * HOUR, 20)
    result = replay([*calm, *arrivals(1800, 600, start=8 * HOUR, seed=2)])
    before = size_at(result, 8 * HOUR)
    assert before <= 4
    assert size_at(result, 8 * HOUR + 300) >= 25
    assert size_at(result, 9 * HOUR) < 15
    assert size_at(result, 12 * HOUR) <= before + 1


def test_a_single_spike_leaves_no_large_pool_behind(replay):
    result = replay([*arrivals(12 * HOUR, 20), *(8 * HOUR + n / 10 for n in range(150))])
    assert max(size for _, size in result.pool_sizes["small"]) < 12


def test_it_learns_that_leases_come_in_groups(replay):
    times = [time + n / 5 for time in arrivals(DAY, 2) for n in range(12)]
    result = replay(times, skip=6 * HOUR)
    assert figures(result.total)["warm_share"] > 0.85
    assert size_at(result, DAY - HOUR) <= 26


@pytest.mark.slow
def test_it_learns_the_week_and_gets_over_a_holiday(replay):
    def with_holiday(time):
        return office_hours(time) * (not 14 * DAY <= time < 21 * DAY)

    result = replay(arrivals(23 * DAY, 40, with_holiday), skip=21 * DAY)
    noon = 13 * HOUR
    assert size_at(result, 9 * DAY + noon) >= 4
    assert size_at(result, 10 * DAY + 2 * HOUR) <= 1
    assert size_at(result, 12 * DAY + noon) <= 2  # a Saturday
    assert size_at(result, 16 * DAY + noon) <= 1  # in the holiday
    assert figures(result.total)["warm_share"] > 0.85


@pytest.mark.slow
def test_it_beats_a_fixed_pool_on_warm_starts_and_on_idle_time(replay):
    times = arrivals(14 * DAY, 25, office_hours)
    auto, fixed = (figures(replay(times, pool, 7 * DAY).total) for pool in (AUTO, {"min-ready": 2}))
    assert auto["warm_share"] > max(fixed["warm_share"], 0.88)
    assert auto["idle_node_hours"] < fixed["idle_node_hours"]
