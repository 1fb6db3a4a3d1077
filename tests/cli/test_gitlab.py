"""`nodeyard gitlab`, under a stand-in for the runner, with a real server and local nodes."""

import json
import os
import select
import shutil
import signal
from contextlib import closing
from pathlib import Path

import pytest

from nodeyard.util import limits
from tests.support.gitlab import BUILD_FAILURE, JOB_TOKEN, SYSTEM_FAILURE, Try, cancel, finish
from tests.support.processes import Yard, eventually, is_running, nodeyard
from tests.support.teams import as_a_user, serve_local_nodes


@pytest.fixture(scope="module")
def team(tmp_path_factory):
    with closing(Yard(tmp_path_factory.mktemp("team"))) as yard:
        yield serve_local_nodes(yard), as_a_user(yard)


@pytest.fixture
def client(team):
    client = team[0].client
    yield client
    client.resume_provider("here")
    for lease in client.leases():
        client.release(lease.id)
    for node in client.nodes(states=["held"]):
        client.delete_node(node.id)
    eventually(lambda: not list(client.nodes()))


@pytest.fixture
def attempt(team, client, tmp_path):
    """Begin a try at the test's job."""
    yield lambda site=tmp_path, **variables: Try(tmp_path, team[1], site, **variables)
    for lease in client.leases():  # the links of the jobs that had no cleanup
        shutil.rmtree(f"/tmp/nodeyard-{lease.key.split('-')[2]}", ignore_errors=True)


def newest(client):
    return max(client.leases(), key=lambda lease: lease.created_at)


def test_a_job_runs_its_stages_on_one_node_and_leaves_nothing(attempt, client, team):
    job = attempt(site=f"gitlab.example.com:{os.getpid()}", CI_JOB_SERVICES='[{"name": "redis"}]')
    config = json.loads(job.call("config"))
    builds = Path(config["builds_dir"])
    assert (config["driver"]["name"], builds.is_absolute()) == ("nodeyard", True)
    log = job.call("prepare")
    lease = newest(client)
    assert f"node {lease.nodes[0].id} (small on here)" in log
    assert "services are not started" in log
    assert (
        lease.metadata["gitlab-job"]
        == f"https://gitlab.example.com:{os.getpid()}/shop/web/-/jobs/7"
    )

    job.run(f"mkdir {builds}/web; echo source > {builds}/web/file", stage="get_sources")
    script = f"""SECRET={JOB_TOKEN}; cat; cat builds/web/file; echo "${{BASH_VERSION:+bash}}" >&2
        cat /proc/[0-9]*/cmdline 2>/dev/null | grep -acF -f <(echo "$SECRET") || true
        grep -rlF "$SECRET" . || true; env | grep -c NODEYARD_TOKEN || true"""
    assert sorted(job.run(script).split()) == ["0", "0", "bash", "source"]

    job.call("cleanup")
    job.call("cleanup")
    assert client.get_lease(lease.id).state == "released"
    assert not builds.parent.exists()
    assert JOB_TOKEN not in team[0].log + json.dumps(lease.json)


def test_a_failed_script_is_a_build_failure_and_only_it_holds_the_node(attempt, client):
    job = attempt()
    job.call("prepare")
    (node,) = newest(client).nodes
    job.run("exit 125", status=BUILD_FAILURE)
    assert job.exit_code.read_text() == "125\n"
    job.run("false", "--hold-on-failure", stage="after_script", status=BUILD_FAILURE)
    assert client.get_node(node.id).state == "in-use"

    log = job.run("touch clue; exit 3", "--hold-on-failure", status=BUILD_FAILURE)
    assert f"{node.id} is held for 1h" in log
    job.run("true", stage="upload_artifacts_on_failure")
    job.call("cleanup")
    assert (newest(client).state, job.exit_code.read_text()) == ("released", "3\n")
    nodeyard("node", "exec", node.id, "--", "test", "-e", "clue", env=job.env)


def test_a_job_chooses_among_the_offered_labels_and_nothing_else(attempt, client):
    refused = attempt(NODEYARD_LABEL="secret")
    assert "the choices are large, small" in refused.call("prepare", status=BUILD_FAILURE)
    refused.call("cleanup")
    assert list(client.nodes()) == []

    forged = {"NODEYARD_URL": "http://127.0.0.1:1", "NODEYARD_TOKEN": "x", "CI_JOB_ID": "8"}
    attempt(NODEYARD_LABEL="large", **forged).call("prepare")
    lease = newest(client)
    assert (lease.requested, lease.key.startswith("gitlab-7-")) == ({"large": 1}, True)


def test_a_retry_takes_up_an_open_lease_and_replaces_one_that_is_over(attempt, client):
    attempt().call("prepare")
    first = newest(client)
    again = attempt()
    assert first.id in again.call("prepare")

    again.call("cleanup")
    attempt().call("prepare")
    second = newest(client)
    assert (second.id != first.id, second.state) == (True, "active")

    client.delete_node(second.nodes[0].id)
    attempt().call("prepare")
    assert client.get_lease(second.id).ended_at
    assert [lease.id for lease in client.leases(states=["active"])] == [newest(client).id]


def test_the_same_job_id_on_another_gitlab_is_another_job(attempt, client):
    client.pause_provider("here")
    stages = [attempt(site=site).start("prepare") for site in ("a.example.com", "b.example.com")]
    eventually(lambda: len(list(client.leases(states=["pending"]))) == 2)
    for stage in stages:
        cancel(stage)
        finish(stage, SYSTEM_FAILURE)
    assert list(client.leases(states=["pending"])) == []


def test_cleanup_cancels_the_lease_of_a_prepare_that_was_killed(attempt, client):
    client.pause_provider("here")
    job = attempt()
    stage = job.start("prepare")
    assert "is pending" in stage.stdout.readline()
    cancel(stage, signal.SIGKILL)
    finish(stage, -signal.SIGKILL)
    job.call("cleanup")
    assert newest(client).reason == "cancelled"


@pytest.mark.parametrize("following", ["after_script", "cleanup"])
def test_a_cancelled_script_is_told_then_killed_and_holds_nothing(attempt, client, following):
    job = attempt()
    job.call("prepare")
    polite = job.script("echo up; sleep 999")
    stage = job.start("run", "--hold-on-failure", polite, "build_script")
    assert stage.stdout.readline() == "up\n"
    cancel(stage)
    finish(stage, BUILD_FAILURE)
    assert newest(client).nodes[0].state == "in-use"

    stage = job.start("run", job.script("trap '' TERM; echo $BASHPID; sleep 999"), "build_script")
    pid = int(stage.stdout.readline())
    cancel(stage, signal.SIGKILL)
    finish(stage, -signal.SIGKILL)
    if following == "cleanup":
        job.call("cleanup")
    else:
        job.call("run", job.script("true"), following)
    eventually(lambda: not is_running(pid))


def test_a_lease_is_renewed_while_a_stage_runs_and_expires_with_no_cleanup(attempt, client):
    job = attempt()
    job.call("prepare", "--ttl", "8s")
    lease = newest(client)
    stage = job.start("run", job.script("echo up; sleep 999"), "build_script")
    while not select.select([stage.stdout], [], [], 0.2)[0]:
        client.renew(lease.id)  # however slowly the stage starts
    assert stage.stdout.readline() == "up\n"
    after_the_start = client.get_lease(lease.id).expires_at
    eventually(lambda: client.get_lease(lease.id).expires_at > after_the_start)
    cancel(stage, signal.SIGKILL)
    finish(stage, -signal.SIGKILL)
    eventually(lambda: client.get_lease(lease.id).state == "expired")


def test_a_lost_node_or_server_is_a_system_failure(attempt, client):
    job = attempt()
    assert "has no lease" in job.run("true", status=SYSTEM_FAILURE)
    job.call("prepare")
    stage = job.start("run", job.script("echo up; sleep 999"), "build_script")
    assert stage.stdout.readline() == "up\n"
    client.delete_node(newest(client).nodes[0].id)
    finish(stage, SYSTEM_FAILURE)
    assert "has failed" in job.run("true", stage="after_script", status=SYSTEM_FAILURE)
    assert not job.exit_code.exists()
    job.call("cleanup")
    assert newest(client).ended_at

    job.env["NODEYARD_URL"] = "http://127.0.0.1:1"
    assert "cannot reach" in job.call("prepare", status=SYSTEM_FAILURE)


def test_a_bad_description_of_the_job_is_named_and_not_shown(tmp_path):
    job = Try(tmp_path, {})
    job.response.write_text(job.response.read_text().replace('"id"', '"ID"'))
    assert "does not describe a job" in job.call("config", status=SYSTEM_FAILURE)
    with job.response.open("wb") as file:
        file.truncate(limits.GITLAB_JOB_BYTES + 1)
    assert "limit of 64MiB" in job.call("config", status=SYSTEM_FAILURE)
    assert "for GitLab Runner to call" in nodeyard("gitlab", "config", status=2).stderr
