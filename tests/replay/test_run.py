"""A replay's figures, on workloads that are small enough to work out by hand."""

import socket

import pytest

from nodeyard.replay import charts
from nodeyard.replay.results import figures
from tests.support import workloads
from tests.support.workloads import HOUR, write_config, write_workload

EXPORTED = """time,label,count,duration,tenant,lease,provider,size,price,boot_time,delete_time,quota
2026-01-05T00:00:00Z,vm,1,1h,ci,l-1,cloud,cores=4 memory=8GiB,0.2/h,40s,20s,cores=8
2026-01-05T00:00:01Z,vm,1,1h,ci,l-2,cloud,cores=4 memory=8GiB,0.2/h,50s,20s,
2026-01-05T00:00:02Z,vm,1,1h,ci,l-3,cloud,cores=4 memory=8GiB,0.2/h,60s,20s,
"""


@pytest.fixture
def replay(tmp_path):
    def run(rows, pool=None, boot_time=180, skip=0, **settings):
        config = write_config(tmp_path / "config.yaml", pool, **settings)
        return workloads.replay(config, write_workload(tmp_path / "w.csv", rows), boot_time, skip)

    return run


def test_without_a_pool_every_lease_waits_for_a_boot(replay):
    total = figures(replay([0, HOUR, 2 * HOUR]).total)
    assert (total["leases"], total["warm_share"], total["idle_node_hours"]) == (3, 0, 0)
    assert (total["wait_p50"], total["wait_p95"]) == pytest.approx((180, 180), rel=0.01)
    assert (total["busy_node_hours"], total["booting_node_hours"]) == (0.5, 0.15)
    assert (total["core_hours"], total["cost"]) == (1.3, 0.325)


def test_a_pool_is_full_at_the_start_and_idles_between_leases(replay):
    total = figures(replay([0, 60, HOUR], {"min-ready": 1}).total)
    assert total["warm_share"] == pytest.approx(2 / 3)
    assert total["wait_p95"] == pytest.approx(120, rel=0.01)
    # From 240s to the third lease, and from 180s after that until it ends.
    assert total["idle_node_hours"] * HOUR == pytest.approx(3360 + 420, abs=1)


def test_what_is_skipped_still_runs(replay):
    rows = [(0, "small", 1, "50m", "a"), (1200, "small", 1, "10m", "b")]
    result = replay(rows, boot_time=0, skip=600, limits={"instances": 1})
    assert (result.total.leases, result.total.wait(50)) == (1, pytest.approx(1800, rel=0.01))
    assert figures(result.tenants["a"])["busy_node_hours"] == pytest.approx(40 / 60)


def test_tenants_limits_and_fair_share_apply(replay):
    rows = [(0, "small", 1, "10m", "a")] * 4 + [(1, "small", 2, "10m", "b")]
    tenants = {"tenants": {"a": {"limits": {"cores": 4}}, "b": {}}}
    result = replay(rows, boot_time=0, sections=tenants)
    assert (result.tenants["a"].wait(95), result.tenants["b"].wait(95)) == (
        pytest.approx(600, rel=0.01),
        0,
    )


def test_leases_that_the_config_cannot_serve_count_against_it(replay):
    rows = [(0, "small", 1, "2h", "a"), (1, "small", 1, "1m", "a"), (2, "huge", 1, "1m", "a")]
    result = replay(rows, {"min-ready": 1}, limits={"instances": 1})
    total = figures(result.total)
    assert (total["leases"], total["unserved"], total["warm_share"]) == (3, 2, pytest.approx(1 / 3))
    assert (
        "1 lease would be refused: this lease can never be served: no provider" in result.notes[0]
    )
    assert "1 lease would fail: it was not served within its queue time-out" in result.notes[1]


def test_a_refusal_is_no_short_wait(replay):
    rows = [(0, "small", 1, "1m", "a"), *[(1, "huge", 1, "1m", "a")] * 3]
    assert replay(rows).total.wait(50) == 180


def test_the_workloads_quota_binds_unless_the_config_has_one(tmp_path):
    rows = "2026-01-05T00:00:00Z,small,10m,cloud,instances=1\n" * 2
    (workload := tmp_path / "w.csv").write_text(f"time,label,duration,provider,quota\n{rows}")
    for options, wait in (({}, 600), ({"quota": {"instances": 2}}, 0)):
        config = write_config(tmp_path / "c.yaml", options=options)
        assert workloads.replay(config, workload, 0).total.wait(95) == pytest.approx(wait, abs=2)


def test_a_burst_is_not_held_up_by_the_workers(replay):
    total = figures(replay([(0, "small", 100, "1m", "a")], workers=2).total)
    assert (total["launches"], total["wait_p50"]) == (100, pytest.approx(180, rel=0.01))


def test_a_real_clouds_config_takes_all_from_the_export_and_touches_nothing(tmp_path, monkeypatch):
    monkeypatch.setattr(socket, "socket", None)
    labels = {"vm": {"flavor": "m1", "image": "debian"}}
    sections = {"state-dir": "state", "labels": {}, "leases": {"queue-timeout": "2h"}}
    config = write_config(
        tmp_path / "c.yaml",
        None,
        sections,
        driver="openstack",
        options={"cloud": "x"},
        labels=labels,
    )
    (workload := tmp_path / "w.csv").write_text(EXPORTED)
    result = workloads.replay(config, workload, boot_time=None)
    total = figures(result.total)
    assert result.notes == []
    assert total["booting_node_hours"] * HOUR == pytest.approx(40 + 50 + 60, abs=0.01)
    # The quota holds two nodes, so the third waits for a boot, an hour, a delete and its own boot.
    assert total["wait_p95"] == pytest.approx(40 + 3600 + 20 + 60, rel=0.01)
    assert total["cost"] == pytest.approx(0.2 * total["node_hours"], abs=1e-5)
    assert sorted(each.name for each in tmp_path.iterdir()) == ["c.yaml", "w.csv"]

    write_workload(workload, [(0, "vm", 1, "1m", "ci")])
    notes = " ".join(workloads.replay(config, workload, boot_time=None).notes)
    assert all(each in notes for each in ("the quota of cloud", "the size of vm", "--boot-time"))


def test_a_replay_is_the_same_every_time(replay):
    times, pool = workloads.arrivals(2 * HOUR, 60), {"auto-ready": {"max": 9}}
    assert replay(times, pool).json() == replay(times, pool).json()


def test_the_page_shows_names_as_text(replay):
    page = charts.page("<b>", [replay([0])], [{"GROUP": "<script>", "LEASES": "1"}])
    assert ("<b>" in page, "<script" in page, page.count("<svg")) == (False, False, 5)
