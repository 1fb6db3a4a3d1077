"""A runner pool through a failover. GitHub and its runner are stand-ins."""

from contextlib import ExitStack, closing

from tests.support.forges import pools
from tests.support.forges.github import GitHub
from tests.support.forges.pools import LONG, pool
from tests.support.jobs import SHARED_TOKEN
from tests.support.processes import Yard, eventually


def test_a_running_job_keeps_its_node_and_the_next_leader_serves_the_pool(tmp_path, etcd_url):
    options, gate = {"directory": str(tmp_path / "nodes")}, tmp_path / "gate"
    here = {"driver": "boxes", "options": options, "labels": {"box": {"memory": "256MiB"}}}
    with ExitStack() as opened:
        github = opened.enter_context(closing(GitHub()))
        runners = {"small": pool("github", github.url, github.token, max=1)}

        def start(name):
            (tmp_path / name).mkdir()
            yard = opened.enter_context(closing(Yard(tmp_path / name)))
            yard.configure({"here": here}, store=etcd_url, runners=runners)
            return pools.start(yard, **SHARED_TOKEN)

        first = start("a")
        jobs = [github.queue("small", f"until test -e {gate}; do sleep 0.2; done") for _ in "12"]
        eventually(lambda: first.http.get("/healthz").status_code == 200)
        (busy,) = eventually(lambda: pools.described_runners(first), LONG)
        second = start("b")
        first.kill()
        eventually(lambda: second.http.get("/healthz").status_code == 200)
        eventually(lambda: [each.demand for each in second.client.runner_pools()] == [2], LONG)
        assert [each.name for each in pools.runners(second, "busy")] == [busy.name]

        gate.touch()
        eventually(lambda: [job.result for job in jobs] == ["succeeded"] * 2, LONG)
        pools.wait_until_empty(second)
        assert github.runners == {}
