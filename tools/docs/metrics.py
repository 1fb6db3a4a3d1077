"""The table of metrics, from the `/metrics` of a running server."""

import socket
import time
from contextlib import suppress
from typing import Any

import httpx
from prometheus_client.parser import text_string_to_metric_families

from nodeyard.client import LeaseFailed
from nodeyard.testing import Server
from tools.docs.markdown import Mismatch, code_list, fill_table

# Only a sample shows a metric's labels, so these providers cause a launch, a failed launch and an
# alarm.
_CONFIG = {
    "providers": {
        "good": {"driver": "fake", "limits": {"instances": 1}, "labels": {"boots": {}}},
        "bad": {
            "driver": "fake",
            "launch-retries": 0,
            "options": {"faults": {"boot-failure": 1}},
            "labels": {"fails": {}},
        },
        "down": {
            "driver": "fake",
            "options": {"faults": {"failed-listing": 1}},
            "labels": {"unused": {}},
        },
    }
}
_ALARM_SECONDS = 30


def update(page: str) -> str:
    facts = {}
    for family in text_string_to_metric_families(_scrape()):
        if family.name.endswith("_created"):
            continue  # The client library adds one to each counter and histogram.
        if not family.samples:
            raise Mismatch(f"{family.name} has no sample; cause one in {__name__}")
        labels = {label for sample in family.samples for label in sample.labels} - {"le"}
        name = f"{family.name}_total" if family.type == "counter" else family.name
        facts[name] = [family.type, code_list(sorted(labels))]
    return fill_table(page, "metrics", ("Metric", "Type", "Labels", "Meaning"), facts)


def _scrape() -> str:
    # The pool's forge is a port that nothing listens on.
    with socket.socket() as closed:
        closed.bind(("127.0.0.1", 0))
        url = f"http://127.0.0.1:{closed.getsockname()[1]}/acme"
        pool = {"forge": "gitea", "url": url, "token": "example", "label": "boots"}
        return _scrape_with(_CONFIG | {"runners": {"small": pool}})


def _scrape_with(config: dict[str, Any]) -> str:
    with Server(config) as server:
        server.client.acquire("boots")
        with suppress(LeaseFailed):
            server.client.acquire("fails")
        deadline = time.monotonic() + _ALARM_SECONDS
        while not server.client.status().alarms and time.monotonic() < deadline:
            time.sleep(0.05)
        return httpx.get(f"{server.url}/metrics", trust_env=False).text
