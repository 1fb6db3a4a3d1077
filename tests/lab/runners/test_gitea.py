"""Runner pools on a real Gitea, with local nodes and a stand-in for the runner program."""

import json
from contextlib import closing

import pytest

from nodeyard.config.runners import RunnerSettings
from nodeyard.forges.base import RunnerBusy
from nodeyard.forges.gitea import Gitea as Forge
from tests.support.forges import pools
from tests.support.forges.gitea import Gitea
from tests.support.forges.pools import LONG, pool
from tests.support.processes import eventually

pytestmark = pytest.mark.timeout(4 * LONG)


@pytest.fixture(scope="module")
def gitea():
    with closing(Gitea()) as server:
        yield server


def test_a_matrix_of_20_runs_through_a_pool_of_5_although_the_server_is_killed(
    gitea, yard, tmp_path
):
    url, seen, gate = gitea.organization("matrix"), tmp_path / "seen", tmp_path / "gate"
    seen.mkdir()
    pools.start(pools.configure(yard, small=pool("gitea", url, gitea.token, max=5)))
    step = f"cp .runner {seen}/$NODEYARD_NODE; until test -e {gate}; do sleep 0.2; done"
    gitea.push_workflow("matrix", step, 20)
    eventually(lambda: len(pools.described_runners(yard)) == 5, LONG)
    arguments, listing = pools.all_arguments(), yard.cli("runner", "list").stdout
    assert "matrix/app" in listing
    assert f"{url}/app/actions/runs/1/jobs/" in listing
    eventually(lambda: "reached its `max` of 5" in yard.cli("explain", "small").stdout)
    assert 'nodeyard_runners{pool="small",state="busy"} 5' in yard.http.get("/metrics").text

    # The first kill comes while five jobs run, and the second while runners come and go.
    yard.kill()
    pools.start(yard)
    gate.touch()
    eventually(lambda: gitea.results("matrix").count("success") >= 8, LONG)
    yard.kill()
    pools.start(yard)

    eventually(lambda: gitea.results("matrix") == ["success"] * 20, LONG)
    pools.wait_until_empty(yard)
    assert gitea.runners("matrix") == []
    assert len(list(seen.iterdir())) == 20
    assert pools.most_leases_at_once(yard) == 5
    # A busy Gitea can fail a spare runner's registration, and that alarm lasts until the next job.
    assert {alarm.code for alarm in yard.client.status().alarms} <= {"runner-pool"}
    own = [json.loads(path.read_text())["token"] for path in seen.iterdir()]
    shared = gitea.call("POST", "orgs/matrix/actions/runners/registration-token")["token"]
    assert not any(shared in path.read_text() for path in seen.iterdir())
    pools.assert_no_secret_is_kept(yard, [gitea.token, shared, *own], arguments)


def test_a_repositorys_pool_holds_a_failed_jobs_node_and_removes_its_idle_runner(gitea, yard):
    url, token = f"{gitea.organization('failing')}/app", gitea.new_token("write:repository")
    settings = pool("gitea", url, token, hold_on_failure="1h", min_idle=1)
    pools.start(pools.configure(yard, small=settings))
    gitea.push_workflow("failing", "exit 3")

    (held,) = eventually(lambda: list(yard.client.nodes(states=["held"])), LONG)
    assert f"{url}/actions/runs/1/jobs/0" in held.hold.reason
    yard.client.delete_node(held.id)

    eventually(lambda: [each.state for each in pools.runners(yard)] == ["idle"], LONG)
    pools.configure(yard)
    assert "remove 1 runner without a job" in yard.cli("reload", "--dry-run").stdout
    yard.cli("reload")
    pools.wait_until_empty(yard)
    assert gitea.call("GET", "repos/failing/app/actions/runners")["total_count"] == 0


def test_a_wrong_token_or_a_missing_permission_raises_an_alarm_that_names_the_cure(gitea, yard):
    url = gitea.organization("locked")
    pools.start(pools.configure(yard, small=pool("gitea", url, "0123456789abcdef" * 2)))
    assert "does not know the pool's `token`" in pools.alarm(yard, "forge")

    pools.configure(yard, small=pool("gitea", url, gitea.new_token("read:organization"))).reload()
    eventually(lambda: "the scope write:organization" in pools.alarm(yard, "forge"))

    pools.configure(yard, small=pool("gitea", url, gitea.token)).reload()
    eventually(lambda: not yard.client.status().alarms)


@pytest.mark.parametrize("asks", ["before", "after"])
def test_a_runner_that_is_being_removed_either_keeps_its_job_or_gets_none(gitea, monkeypatch, asks):
    url = gitea.organization(asks)
    options = RunnerSettings(forge="gitea", url=url, token=gitea.token, label="box")
    forge = Forge("small", options, "installation", {})
    runner = forge.register("racer")
    gitea.push_workflow(asks, "true")
    eventually(lambda: forge.read(1, []).demand)
    login = {f"x-runner-{key}": json.loads(runner.credential)[key] for key in ("uuid", "token")}
    tasks = []

    def ask_for_a_job(*_):
        address = f"{gitea.root}/api/actions/runner.v1.RunnerService/FetchTask"
        reply = gitea.http.post(address, json={}, headers=login).raise_for_status()
        tasks.append(reply.json().get("task"))

    if asks == "after":
        monkeypatch.setattr("nodeyard.forges.gitea.sleep", ask_for_a_job)
        forge.remove("racer", runner.id, runner.credential)
        assert (tasks, gitea.runners(asks), gitea.results(asks)) == ([None], [], ["queued"])
    else:
        take_labels_away = forge._take_labels_away
        monkeypatch.setattr("nodeyard.forges.gitea.sleep", lambda _: None)
        monkeypatch.setattr(
            forge, "_take_labels_away", lambda own: (ask_for_a_job(), take_labels_away(own))
        )
        with pytest.raises(RunnerBusy):
            forge.remove("racer", runner.id, runner.credential)
        assert (len(gitea.runners(asks)), gitea.results(asks)) == (1, ["in_progress"])
