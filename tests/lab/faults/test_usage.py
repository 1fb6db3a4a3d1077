"""A real server's usage, against the fake cloud's own log and against a replay of its history."""

import json
import os
import random
import threading
import time
from concurrent.futures import ThreadPoolExecutor

import pytest

from nodeyard.client import Client
from nodeyard_fake import FakeCloud
from tests.support.processes import PATIENCE, eventually, nodeyard

KILLS = int(os.environ.get("KILLS", "8"))
LOAD_SECONDS = int(os.environ.get("LOAD_SECONDS", "60"))
CLIENTS = 6


@pytest.mark.timeout(300 + 15 * KILLS)
def test_after_kills_the_node_hours_match_the_clouds_log_and_no_lease_counts_twice(yard):
    yard.fake({"small": {"min-ready": 3}}, {"boot-time": "1s"}).start()
    stop, rng = threading.Event(), random.Random(KILLS)
    ready = threading.Barrier(CLIENTS + 1, timeout=PATIENCE)

    def work(name):
        own, count = random.Random(name), 0
        with Client(yard.url, yard.token, patience=PATIENCE) as client:
            client.status()
            ready.wait()
            while not stop.is_set():
                with client.lease({"small": own.randint(1, 3)}):
                    time.sleep(own.uniform(2, 10))
                count += 1
        return count

    with ThreadPoolExecutor(CLIENTS) as pool:
        clients = [pool.submit(work, number) for number in range(CLIENTS)]
        try:
            ready.wait()
            for _ in range(KILLS):
                time.sleep(rng.uniform(0, 3))
                yard.kill()
                yard.restart()
        finally:
            stop.set()
        leases = sum(client.result() for client in clients)

    yard.fake(options={"boot-time": "1s"}).client.reload()
    eventually(lambda: not yard.instances() and not list(yard.client.nodes()))
    total, billed = (
        yard.client.usage().total,
        FakeCloud(directory=yard.directory / "cloud").server_hours(),
    )
    print(
        json.dumps({"kills": KILLS, "leases": leases, "usage": total.node_hours, "cloud": billed})
    )
    assert (total.leases, total.node_hours) == (leases, pytest.approx(billed, rel=0.01))


@pytest.mark.timeout(200 + LOAD_SECONDS)
def test_a_replay_of_a_servers_history_agrees_with_its_usage(yard):
    """Leases come in waves, seconds apart, so a slow machine does not change which start warm."""
    labels = {"small": {"cores": 2, "price": 3600}}
    cloud = {"driver": "fake", "options": {"boot-time": "4s"}, "labels": labels}
    yard.configure({"cloud": cloud}, labels={"small": {"min-ready": 4}}).start()
    client, rng = yard.client, random.Random(1)
    eventually(lambda: client.status().nodes["ready"] == 4)

    def build(seconds):
        with client.lease("small"):
            time.sleep(seconds)

    with ThreadPoolExecutor(64) as pool:
        builds = []
        for wave in range(LOAD_SECONDS // 10):
            builds += [pool.submit(build, rng.uniform(8, 20)) for _ in range((2, 7, 3)[wave % 3])]
            time.sleep(10)
        for each in builds:
            each.result()

    workload = yard.directory / "workload.csv"
    yard.cli("usage", "export", workload)
    replayed = json.loads(nodeyard("replay", "-c", yard.config, workload, "--json").stdout)
    real = client.usage(since=replayed["since"], until=replayed["until"]).total.json
    names = ("leases", "warm_share", "wait_p95", "idle_node_hours", "busy_node_hours", "cost")
    print(json.dumps({name: (real[name], replayed[name]) for name in (*names, "wait_p50")}))
    assert real["leases"] == len(builds)
    assert {name: replayed[name] for name in names} == pytest.approx(
        {name: real[name] for name in names}, rel=0.05
    )
