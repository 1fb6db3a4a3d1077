"""The conformance kit, with the least rights that the docs give."""

from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest

from nodeyard.testing import configs
from nodeyard.testing.conformance import clusters, commands, hosts, images
from nodeyard.testing.conformance.harness import Harness
from nodeyard.testing.conformance.runner import CASES, HTTP_CASES, run_case
from nodeyard_kubernetes.kubeconfig import choose
from nodeyard_kubernetes.login import _authority
from tests.lab.kubernetes.cluster import NAMESPACE, SMALL, Place, least_rights

NEVER = {"side_resources", "other_labels_work", "zones_are_heeded", "keys_are_granted"}
NEVER |= {case.__name__ for case in (*images.CASES, *clusters.CASES)}  # these rights manage nothing
NEVER |= {case.__name__ for case in hosts.CASES}  # nor show hosts
SKIPPED = {
    "pods": NEVER | {"credential_expires"},
    "namespaces": NEVER
    | {case.__name__ for case in commands.CASES}
    | {"console_is_text", "quota_counts_others", "quota_refusal_is_typed"},
}
# A namespace takes five seconds to go, whatever the machine, so the cases run side by side.
LANES = {"pods": 4, "namespaces": 10}


@pytest.mark.parametrize("kind", ["pods", "namespaces"])
def test_the_driver_conforms(kind, place, tmp_path_factory):
    def section_for_a_lane():
        if kind == "namespaces":
            return shared
        # The quota cases need a quota to themselves.
        own = place.enter_context(Place(place.kubectl, tmp_path_factory.mktemp("place")))
        own.quota("room", {"pods": "3", "requests.cpu": "2"})
        return own.section({"small": SMALL}, {"kubeconfig": least_rights(own, kind)})

    if kind == "namespaces":
        options = {"kubeconfig": least_rights(place, kind), "namespace": None}
        shared = place.section({"sandbox": NAMESPACE}, options, **{"poll-interval": "0.5s"})
    *cases, nothing_is_left = (case for case in CASES if case not in HTTP_CASES)
    waiting = iter(cases[::-1])  # the longest come last

    def lane(config):
        with Harness(config, "k8s", instances=4) as harness:
            return [run_case(harness, case) for case in waiting] + [
                run_case(harness, nothing_is_left)
            ]

    lanes = [
        configs.load(
            {"providers": {"k8s": section_for_a_lane()}}, tmp_path_factory.mktemp("lane"), {}
        )
        for _ in range(LANES[kind])
    ]
    with ThreadPoolExecutor(len(lanes)) as pool:
        results = [result for results in pool.map(lane, lanes) for result in results]

    assert [f"{each.name}: {each.detail}" for each in results if each.outcome == "failed"] == []
    assert {each.name for each in results if each.outcome == "skipped"} == SKIPPED[kind]
    assert {each.name for each in results} == {x.__name__ for x in (*cases, nothing_is_left)}


def test_the_driver_survives_faults(place, tmp_path, monkeypatch):
    """The relay reaches the API server over TLS, and passes on the WebSocket of a command."""
    kubeconfig = least_rights(place, "pods")
    cluster = choose(Path(kubeconfig), None).cluster
    authority = tmp_path / "authority.pem"
    authority.write_bytes(_authority(cluster))
    monkeypatch.setenv("SSL_CERT_FILE", str(authority))
    section = place.section({"small": SMALL}, {"kubeconfig": kubeconfig, "server": cluster.server})
    config = configs.load({"providers": {"k8s": section}}, tmp_path, {})

    def run(case):
        with Harness(config, "k8s", intercept="server") as harness:
            return run_case(harness, case)

    with ThreadPoolExecutor(3) as pool:
        results = list(pool.map(run, (*HTTP_CASES[::-1], commands.commands_run)))
    assert [each.detail for each in results if each.outcome == "failed"] == []
    # A pod cannot be stopped.
    assert [each.name for each in results if each.outcome == "skipped"] == ["stopped_is_listed"]


def test_the_manager_conforms(place, tmp_path):
    section = place.section({"small": SMALL}, {"kubeconfig": least_rights(place, "manager")})
    with Harness(configs.load({"providers": {"k8s": section}}, tmp_path, {}), "k8s") as harness:
        results = [run_case(harness, case) for case in clusters.CASES]
    assert {(each.outcome, each.detail) for each in results} == {("passed", None)}


def test_the_inventory_conforms(place, tmp_path):
    section = place.section({"small": SMALL}, place.placing())
    with Harness(configs.load({"providers": {"k8s": section}}, tmp_path, {}), "k8s") as harness:
        results = [run_case(harness, case) for case in hosts.CASES]
    assert {each.name: each.detail for each in results if each.outcome != "passed"} == {
        "migration_arrives": "the driver has no `migrate`",
        "group_is_shared": "the driver keeps no diversity groups",
    }
