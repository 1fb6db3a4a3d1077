"""A job on a static machine, under the stand-in for GitLab Runner."""

import json
from pathlib import Path

from tests.support.gitlab import BUILD_FAILURE, Try
from tests.support.processes import eventually
from tests.support.teams import as_a_user


def test_a_job_leaves_nothing_on_a_machine_that_outlives_it(yard, machines):
    machines()
    job = Try(yard.directory, as_a_user(yard), site=yard.directory)
    builds = Path(json.loads(job.call("config"))["builds_dir"])
    job.call("prepare")
    job.run(f"git init -q {builds}/web", stage="get_sources")
    assert len(list(yard.directory.glob("m?/yard/nodes/*/work/builds/web/.git"))) == 1
    job.run(f"cd {builds}/web; git status; exit 255", status=BUILD_FAILURE)
    assert job.exit_code.read_text() == "255\n"
    job.call("cleanup")
    assert not builds.parent.exists()
    eventually(lambda: not list(yard.directory.glob("m?/yard/nodes/*")))
