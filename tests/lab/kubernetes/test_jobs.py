"""Jobs, terminals and ports on real pods, whose only programs are BusyBox's."""

import hashlib
import random

import pytest

from tests.lab.kubernetes.cluster import SMALL, least_rights
from tests.support import jobs, ports
from tests.support.etcd import Etcd

ECHO_SERVER = ["sh", "-c", "(sleep 1; echo 7777) & exec nc -l -p 7777 -e cat"]


@pytest.fixture
def served(place, yard):
    options = {"kubeconfig": least_rights(place, "pods")}
    return yard.configure({"k8s": place.section({"pod": SMALL}, options)}).start()


def test_a_job_runs_on_through_a_stop_and_a_kill(served, place):
    jobs.check_through_restarts(served, "pod")
    assert place.pods() == []


def test_a_job_runs_on_through_a_failover(place, tmp_path):
    with Etcd(tmp_path) as etcd:
        providers = {"k8s": place.section({"pod": SMALL})}
        jobs.check_through_failover(tmp_path, etcd.url("jobs"), providers, "pod")


def test_much_input_and_output_a_signal_and_a_pattern_work_with_busybox(served):
    client, data = served.client, random.Random(1).randbytes(10_000_000)
    node = client.acquire("pod").nodes[0].id
    result = client.run(node, ["sh", "-c", "mkdir -p a/b; tee a/b/c.bin"], input=data)
    assert hashlib.sha256(result.stdout).digest() == hashlib.sha256(data).digest()
    client.copy_out(node, "**/*.bin", served.directory / "out")
    assert (served.directory / "out/a/b/c.bin").stat().st_size == len(data)
    script = "trap 'exit 42' INT; echo up; while :; do sleep 0.1; done"
    with client.start(node, ["sh", "-c", script]) as job:
        next(job.output())
        job.signal(2)
        assert (list(job.output()), job.status, job.durable) == ([], 42, True)


def test_a_shell_has_a_real_terminal(served):
    jobs.check_terminal(served, served.client.acquire("pod").nodes[0].id)


def test_a_port_is_forwarded_until_the_lease_ends(served):
    ports.check_forward(served, served.client.acquire("pod").nodes[0].id, ECHO_SERVER)
