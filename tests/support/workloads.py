"""Workloads that are drawn from a seed, and replays of them."""

import json
import math
import random

from nodeyard.config.loading import load_config
from nodeyard.replay.results import result_of
from nodeyard.replay.run import Replay
from nodeyard.replay.workload import read_workload
from nodeyard.util.units import format_time

MONDAY = 1_767_571_200
HOUR, DAY = 3600, 86_400


def office_hours(time):
    """Return the share of the peak rate at this time from Monday."""
    day, hour = divmod(time / HOUR % 168, 24)
    return 0.04 + 0.96 * (day < 5) * math.exp(-(((hour - 13) / 4) ** 2))


def arrivals(seconds, hourly, shape=lambda time: 1, seed=1, start=0):
    """Return the times, from Monday, of a Poisson stream with this peak rate."""
    rng, time, times = random.Random(seed), start, []
    while (time := time + rng.expovariate(hourly / HOUR)) < start + seconds:
        if rng.random() < shape(time):
            times.append(time)
    return times


def write_workload(path, times, duration="10m"):
    """An item is a time, or a tuple of a time, a label, a count, a duration and a tenant."""
    rows = (
        each if isinstance(each, tuple) else (each, "small", 1, duration, "ci") for each in times
    )
    lines = (",".join([format_time(MONDAY + time), *map(str, rest)]) for time, *rest in rows)
    path.write_text("\n".join(["time,label,count,duration,tenant", *lines, ""]))
    return path


def write_config(path, pool=None, sections=None, **settings):
    cloud = {"driver": "fake", "labels": {"small": {"cores": 2, "price": 0.5}}} | settings
    config = {"labels": {"small": pool or {}}, "providers": {"cloud": cloud}} | (sections or {})
    path.write_text(json.dumps(config))
    return path


def replay(config, workload, boot_time=180, skip=0, step=HOUR):
    run = Replay(load_config(config), read_workload(workload), boot_time)
    run.run(lambda done: None)
    return result_of(run, config.name, skip, step)


def size_at(result, time):
    return [size for when, size in result.pool_sizes["small"] if when <= MONDAY + time][-1]
