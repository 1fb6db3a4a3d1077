"""A real server is killed at random while jobs start, run and end. `KILLS` says how often."""

import itertools
import json
import os
import random
import threading
import time
from collections import Counter
from concurrent.futures import ThreadPoolExecutor

import pytest

from nodeyard.client import Client
from tests.support import jobs
from tests.support.processes import PATIENCE, eventually

KILLS = int(os.environ.get("KILLS", "8"))
# It notes its start, copies its input to both streams, and exits with 7.
ECHO = 'echo "$0" >> starts; tee /dev/stderr; exit 7'
COUNT = (
    'echo "$0" >> starts; for n in 0 1 2 3 4 5 6 7; do seq ${n}001 ${n}999; sleep 0.1; done; exit 7'
)
COUNTED = b"".join(b"%d\n" % n for n in range(1, 8000) if n % 1000)


class Load:
    def __init__(self, yard, node):
        self.yard, self.node, self.stop = yard, node, threading.Event()
        self.names, self.bytes = [], Counter()
        self.ready = threading.Barrier(5, timeout=PATIENCE)

    def work(self, job, name):
        rng = random.Random(name)
        with Client(self.yard.url, self.yard.token, patience=PATIENCE) as client:
            client.status()
            self.ready.wait()
            for number in itertools.takewhile(lambda _: not self.stop.is_set(), itertools.count()):
                self.names.append(own := f"{name}-{number}")
                self.bytes[name] += job(self, client, own, rng)

    def short(self, client, name, rng):
        """Most of its life is its start and its end."""
        time.sleep(0.05)
        return self._echo(client, name, [rng.randbytes(rng.randrange(100))])

    def large(self, client, name, rng):
        return self._echo(client, name, [rng.randbytes(400_000) for _ in range(30)], pause=0.1)

    def endless(self, client, name, rng):
        """It lasts through all of the kills."""
        pieces = (rng.randbytes(5000) for _ in iter(self.stop.is_set, True))
        return self._echo(client, name, pieces, pause=0.1)

    def detached(self, client, name, rng):
        job = client.start_job(self.node, ["sh", "-c", COUNT, name])
        parts = list(client.job_logs(job.id, follow=True))
        assert b"".join(part.data for part in parts) == COUNTED, name
        assert client.wait_for_job(job.id).status == 7, name
        return len(COUNTED)

    def _echo(self, client, name, pieces, pause=0.0):
        sent, stdout, stderr = bytearray(), bytearray(), bytearray()

        def paced():
            for piece in pieces:
                sent.extend(piece)
                yield piece
                time.sleep(pause)

        with client.start(self.node, ["sh", "-c", ECHO, name]) as job:
            status = job.communicate(paced(), stdout.extend, stderr.extend)
        assert (status, stdout == sent, stderr == sent) == (7, True, True), name
        return len(stdout) + len(stderr)


@pytest.mark.timeout(300 + 15 * KILLS)
def test_no_byte_is_lost_or_repeated_and_no_job_starts_twice(yard):
    # If a kill cuts off a client's last message, the job's spool waits for that client for the ttl.
    with yard.local().start().client.lease("small", ttl="30s") as lease:
        _kill_under_load(yard, lease.node.id)


def _kill_under_load(yard, node):
    load, rng = Load(yard, node), random.Random(KILLS)
    kinds = (Load.short, Load.large, Load.endless, Load.detached)
    with ThreadPoolExecutor(len(kinds)) as pool:
        clients = [pool.submit(load.work, kind, kind.__name__) for kind in kinds]
        try:
            load.ready.wait()
            for _ in range(KILLS):
                # Clients try again once a second, so this leaves them time to get some way.
                time.sleep(rng.uniform(0, 2))
                jobs.kill(yard)
                assert not [each.result() for each in clients if each.done()]
        finally:
            load.stop.set()
        for client in clients:
            client.result()

    starts = yard.client.run(node, ["cat", "starts"]).stdout.decode().split()
    assert Counter(starts) == Counter(load.names)
    assert all(load.bytes[kind.__name__] for kind in kinds)
    eventually(lambda: not list(yard.state_dir.glob("drivers/local/spools/*/.*")))
    assert yard.client.status().alarms == []
    print(json.dumps({"kills": KILLS, "jobs": len(starts), "bytes": load.bytes.total()}))
