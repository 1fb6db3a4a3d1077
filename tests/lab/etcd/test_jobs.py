"""Jobs through a failover. The other labs run the same job on their own kinds of node."""

from contextlib import ExitStack

from tests.support import jobs
from tests.support.processes import PATIENCE, eventually
from tests.support.sshd import Sshd, make_key


def local(directory):
    options, labels = {"directory": str(directory / "nodes")}, {"small": {"memory": "256MiB"}}
    return {"here": {"driver": "local", "options": options, "labels": labels}}


def static(directory, opened):
    machine = Sshd(directory / "m1", make_key(directory / "key"))
    opened.callback(machine.stop)
    options = {
        "machines": {"m1": machine.machine(slots=2)},
        "identity-file": str(directory / "key"),
    }
    options |= {"check-interval": "1s"}
    return machine, {"lab": {"driver": "static", "options": options, "labels": {"small": {}}}}


def test_a_job_on_a_local_node_runs_on(tmp_path, etcd_url):
    jobs.check_through_failover(tmp_path, etcd_url, local(tmp_path), "small")


def test_a_job_on_a_static_node_runs_on(tmp_path, etcd_url):
    with ExitStack() as opened:
        machine, providers = static(tmp_path, opened)
        jobs.check_through_failover(tmp_path, etcd_url, providers, "small")
        assert list(machine.nodes.iterdir()) == []


def test_a_detached_job_and_its_log_survive_although_its_machine_is_away(tmp_path, etcd_url):
    with ExitStack() as opened:
        machine, providers = static(tmp_path, opened)
        first, second = jobs.start_replicas(tmp_path, opened, etcd_url, providers)
        script = "seq 3; until [ -e go ]; do sleep 0.1; done; seq 4 5; exit 7"
        with first.client.lease("small") as lease:
            job = lease.detach(["sh", "-c", script])
        first.kill()
        machine.stop()
        eventually(lambda: second.http.get("/healthz").status_code == 200)
        eventually(lambda: any("is down" in each.message for each in second.client.status().alarms))
        for _ in range(3):  # a node counts as lost after two listings
            second.client.find_leftovers("lab")
        assert second.client.get_lease(lease.id).state == "active"

        machine.start()
        (machine.nodes / lease.node.instance_id / "work/go").touch()
        assert second.client.get_job(job.id, wait=PATIENCE).status == 7
        eventually(lambda: not list(machine.nodes.iterdir()))
        second.kill()
        client = first.start(jobs.SHARED_TOKEN).client
        eventually(lambda: first.http.get("/healthz").status_code == 200)
        assert b"".join(part.data for part in client.job_logs(job.id)) == b"1\n2\n3\n4\n5\n"
        eventually(lambda: client.status().providers[0].quota["slots/small"].free == 2)
