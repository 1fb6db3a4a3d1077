"""A real server is killed at random moments under load. `KILLS` says how often."""

import itertools
import json
import os
import random
import signal
import statistics
import threading
import time
from concurrent.futures import ThreadPoolExecutor

import pytest

from nodeyard.client import Client
from tests.support.processes import PATIENCE, eventually

KILLS = int(os.environ.get("KILLS", "8"))
CLIENTS, LIMIT = 6, 8
CLOUD = {"boot-time": "0.2s", "call-time": "0.01s", "delete-time": "0.05s"}


class Load:
    """Clients that lease and release for as long as they may, and note what was acknowledged."""

    def __init__(self, yard):
        self.yard, self.stop = yard, threading.Event()
        self.asked, self.served, self.released = {}, {}, set()
        self.ever_seen = set()
        self.ready = threading.Barrier(CLIENTS + 1, timeout=PATIENCE)

    def work(self, name):
        rng = random.Random(name)
        with Client(self.yard.url, self.yard.token, patience=PATIENCE) as client:
            client.status()
            self.ready.wait()
            for number in itertools.takewhile(lambda _: not self.stop.is_set(), itertools.count()):
                nodes, key = {"small": rng.randint(1, 3)}, f"{name}-{number}"
                self.asked[key] = client.create_lease(nodes, key=key).id
                lease = client.acquire(nodes, key=key)
                assert lease.id == self.asked[key]
                self.served[lease.id] = {node.instance_id for node in lease.nodes}
                time.sleep(rng.uniform(0, 0.2))
                assert self.served[lease.id] <= self.instances(), "a node in use was deleted"
                assert client.renew(lease.id).nodes == lease.nodes
                client.release(lease.id)
                self.released.add(lease.id)

    def instances(self):
        return {path.stem for path in self.yard.instances() if path.suffix == ".json"}

    def look_while_it_is_down(self):
        present = self.instances()
        assert len(present) <= LIMIT
        self.ever_seen |= present


@pytest.mark.timeout(300 + 15 * KILLS)
@pytest.mark.parametrize(
    ("stopper", "stops"), [(signal.SIGKILL, KILLS), (signal.SIGTERM, max(KILLS // 10, 2))]
)
def test_nothing_acknowledged_is_lost_and_nothing_in_flight_is_rebuilt(yard, stopper, stops):
    yard.fake(options=CLOUD, limits={"instances": LIMIT}).start()
    load, rng, outages = Load(yard), random.Random(stops), []
    with ThreadPoolExecutor(CLIENTS) as pool:
        clients = [pool.submit(load.work, f"client-{n}") for n in range(CLIENTS)]
        try:
            load.ready.wait()
            for _ in range(stops):
                time.sleep(rng.uniform(0, 1.5))
                yard.server.send_signal(stopper)
                assert yard.server.wait(PATIENCE) == (0 if stopper == signal.SIGTERM else -stopper)
                load.look_while_it_is_down()
                began = time.monotonic()
                assert yard.restart().http.get("/healthz").status_code == 200
                outages.append(time.monotonic() - began)
        finally:
            load.stop.set()
        for client in clients:
            client.result()

    eventually(lambda: not yard.instances() and not list(yard.client.nodes()))
    leases = {lease.key: lease for lease in yard.client.leases()}
    assert {key: lease.id for key, lease in leases.items()} == load.asked
    assert {lease.state for lease in leases.values()} == {"released"}
    assert load.ever_seen, "no stop fell on an instance"
    assert load.ever_seen <= set().union(*load.served.values()), "an instance was not adopted"
    assert yard.client.status().alarms == []
    figures = {"stops": stops, "leases": len(leases), "instances_met": len(load.ever_seen)}
    figures |= {"back_median_s": statistics.median(outages), "back_worst_s": max(outages)}
    print(json.dumps(figures))
