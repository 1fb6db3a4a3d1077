"""`nodeyard runner`."""

from nodeyard.cli import output
from nodeyard.cli.options import AsJson, group
from nodeyard.client import Client, Runner, RunnerPool

app = group()


@app.remote_command("list")
def list_runners(client: Client, as_json: AsJson = False) -> None:
    """List the runner pools with their demand, and each runner with its job."""
    pools = list(client.runner_pools())
    output.listing(pools, _pool_row, "No runner pools.", as_json, optional=("TENANT", "REASON"))
    if not as_json and (runners := [runner for pool in pools for runner in pool.runners]):
        output.say()
        output.listing(runners, _runner_row, optional=("REPOSITORY", "JOB", "LINK"))


def _pool_row(pool: RunnerPool) -> output.Row:
    return {
        "POOL": pool.name,
        "STATE": pool.state,
        "DEMAND": pool.demand,
        "RUNNERS": len(pool.runners),
        "MAX": pool.max,
        "LABEL": pool.label,
        "TENANT": pool.tenant,
        "URL": pool.url,
        "REASON": pool.reason,
    }


def _runner_row(runner: Runner) -> output.Row:
    job = runner.workflow_job
    return {
        "RUNNER": runner.name,
        "STATE": runner.state,
        "AGE": output.age(runner.created_at),
        "NODE": runner.node,
        "REPOSITORY": job and job.repository,
        "JOB": job and job.name,
        "LINK": job and job.url,
    }
