from datetime import datetime

import pytest

from nodeyard.config.labels import ScheduleSettings
from nodeyard.engine.explain import warm_pools
from nodeyard.engine.state.caller import ADMIN
from tests.support import usage


def value_at(time, *periods, zone="Europe/Berlin"):
    schedule = ScheduleSettings.model_validate({"time-zone": zone, "periods": periods}).plain()
    return schedule.value_at(datetime.fromisoformat(time).timestamp())


def period(start, end, days="mon-sun", size=5):
    return {"days": days, "start": start, "end": end, "min-ready": size}


@pytest.mark.parametrize(
    ("time", "size"),
    [
        ("2026-03-27T06:59:59Z", None),  # the Friday before the clocks go forward
        ("2026-03-27T07:00:00Z", 5),
        ("2026-03-27T16:59:59Z", 5),
        ("2026-03-27T17:00:00Z", None),
        ("2026-03-28T12:00:00Z", None),
        ("2026-03-30T05:59:59Z", None),  # the Monday after
        ("2026-03-30T06:00:00Z", 5),
        ("2026-03-30T16:00:00Z", None),
    ],
)
def test_office_hours_follow_the_local_clock(time, size):
    assert value_at(time, period("08:00", "18:00", "mon-fri")) == size


def test_a_period_neither_stops_nor_restarts_in_the_hour_that_comes_twice():
    times = [f"2026-10-25T{each}:00Z" for each in ("00:15", "00:45", "01:15", "01:45", "03:15")]
    assert [value_at(t, period("02:30", "04:00")) for t in times] == [None, 5, 5, 5, None]
    assert [value_at(t, period("01:00", "02:30")) for t in times] == [5, None, None, None, None]


def test_a_period_that_starts_in_the_skipped_hour_still_runs():
    times = [f"2026-03-29T{each}:00Z" for each in ("01:15", "01:45", "02:15")]
    assert [value_at(t, period("02:30", "04:00")) for t in times] == [None, 5, None]


def test_a_night_belongs_to_the_day_on_which_it_begins_and_the_largest_period_counts():
    night, weekend = period("22:00", "06:00", "Fri", 0), period("0:00", "24:00", "sat-mon", 2)
    assert value_at("2026-01-09T05:00:00+13:00", night, zone="Pacific/Auckland") is None
    assert value_at("2026-01-10T05:00:00+13:00", night, zone="Pacific/Auckland") == 0
    assert value_at("2026-01-10T05:00:00+01:00", night, weekend) == 2
    assert value_at("2026-01-13T00:00:00+01:00", night, weekend) is None


def test_the_pool_follows_its_schedule_through_a_restart_and_a_clock_that_is_set(simulate):
    schedule = {"time-zone": "UTC", "periods": [period("08:00", "18:00", size=3)]}
    sim = simulate(pools={"small": {"min-ready": 1, "schedule": schedule}}, start=False)
    usage.go_to(sim, 7.9)
    sim.start()

    def after(seconds):
        sim.run(seconds)
        (pool,) = warm_pools.describe_all(sim.state, ADMIN)
        return len(sim.nodes("ready")), pool.reason

    assert after(350) == (1, "min-ready asks for 1; no period of its schedule covers this time")
    assert after(20) == (3, "its schedule asks for 3")
    sim.restart()
    assert (after(20)[0], len(sim.calls("create server"))) == (3, 3)
    usage.go_to(sim, 19)
    assert after(70)[0] == 1
