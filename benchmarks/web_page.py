"""What the web page costs a server with 10,000 nodes, beside reading them all through /v1."""

import os
import statistics
import tempfile
import time
from contextlib import closing
from pathlib import Path

from tests.lab.web.browser import chromium, sign_in_link
from tests.support.processes import Yard, eventually

NODES, NODES_IN_LEASE, WAITING = 10_000, 5, 1_000
ROUNDS, WATCHED_SECONDS = 9, 20
PLACES = ("overview", "nodes", "nodes?search=small", "leases", "queue", "events?search=ready")


def fill(yard):
    """Lease every node, and queue more leases in 20 sizes, which are explained apart."""
    provider = {"driver": "fake", "workers": 64, "limits": {"instances": NODES}}
    provider |= {"labels": {"small": {}}, "idle-poll-interval": "1h"}
    yard.configure({"big": provider}, labels={"small": {"min-ready": NODES}}).start()
    eventually(lambda: yard.client.status().nodes["ready"] == NODES, patience=300)
    for _ in range(NODES // NODES_IN_LEASE):
        lease = yard.client.create_lease({"small": NODES_IN_LEASE}, ttl="1h")
    for number in range(WAITING):
        yard.client.create_lease({"small": 1 + number % 20})
    return lease


def median_ms(work):
    times = []
    for _ in range(ROUNDS):
        began = time.perf_counter()
        work()
        times.append(time.perf_counter() - began)
    return statistics.median(times) * 1000


def read_every_node(yard):
    query = {"limit": 1000}
    while cursor := yard.http.get("/v1/nodes", params=query).json()["next"]:
        query["cursor"] = cursor


def share_of_a_core(yard, lease, pause):
    """Return the server's use of the processor while a lease is renewed five times a second."""

    def used():
        fields = Path(f"/proc/{yard.server.pid}/stat").read_text().rpartition(")")[2].split()
        return (int(fields[11]) + int(fields[12])) / os.sysconf("SC_CLK_TCK")

    before, began = used(), time.monotonic()
    while time.monotonic() < began + WATCHED_SECONDS:
        yard.client.renew(lease.id)
        pause(200)
    return (used() - before) / (time.monotonic() - began)


def main():
    with tempfile.TemporaryDirectory() as folder, closing(Yard(Path(folder))) as yard:
        lease = fill(yard)
        peer = median_ms(lambda: read_every_node(yard))
        print(f"{'every node, through /v1':24}{peer:7.1f} ms")
        for place in PLACES:
            path = f"/page/api/{place}"
            size = len(yard.http.get(path).raise_for_status().content)
            took = median_ms(lambda path=path: yard.http.get(path))
            print(f"{place:24}{took:7.1f} ms  {took / peer:5.3f} of that  {size / 1000:3.0f} kB")

        with chromium() as browser:
            page = browser.new_page()
            print(f"{'no page':24}{share_of_a_core(yard, lease, page.wait_for_timeout):7.1%}")
            page.goto(sign_in_link(yard))
            page.get_by_role("heading", name="Providers").wait_for()
            for view in ("overview", "nodes"):
                page.goto(f"{yard.url}/#{view}")
                share = share_of_a_core(yard, lease, page.wait_for_timeout)
                print(f"{f'a page on {view}':24}{share:7.1%}")


if __name__ == "__main__":
    main()
