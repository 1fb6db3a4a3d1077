"""The `nodeyard` lines of the examples for GitHub Actions and Jenkins."""

import os
import re
import subprocess

import pytest
from ruamel.yaml import YAML

from tests.support.docs import blocks_of
from tests.support.processes import PATIENCE
from tests.support.teams import as_a_user, serve_local_nodes, with_nodeyard_on_path

PAGE = "docs/using/ci.md"
MAKEFILE = """test:
\tmkdir reports && echo "$$GITHUB_SHA$$BUILD_TAG$$NODEYARD_TOKEN" > reports/unit.xml
\ttest ! -e bug
"""


def github_step():
    steps = YAML(typ="safe").load(blocks_of(PAGE, "yml")[0])["jobs"]["test"]["steps"]
    (line,) = (step["run"] for step in steps if "run" in step)
    return line


def jenkins_step():
    (line,) = re.findall(r"sh '(.*)'", blocks_of(PAGE, "groovy")[0])
    return line


@pytest.mark.parametrize(
    ("step", "variable", "held"), [(github_step, "GITHUB_SHA", 0), (jenkins_step, "BUILD_TAG", 1)]
)
def test_the_step_passes_or_fails_with_the_tests_and_brings_the_reports(yard, step, variable, held):
    env = os.environ | as_a_user(serve_local_nodes(yard)) | with_nodeyard_on_path()
    for name, status in (("feature", 0), ("bug", 2)):
        workspace = yard.directory / f"workspace of a {name}"
        workspace.mkdir()
        (workspace / "Makefile").write_text(MAKEFILE)
        (workspace / name).touch()
        done = subprocess.run(
            ["sh", "-ec", step()],
            cwd=workspace,
            env=env | {variable: name},
            input=b"",
            capture_output=True,
            timeout=PATIENCE,
            check=False,
        )
        assert done.returncode == status, done.stderr
        assert (workspace / "reports/unit.xml").read_text() == f"{name}\n"
    assert [lease.state for lease in yard.client.leases()] == ["released"] * 2
    assert len(list(yard.client.nodes(states=["held"]))) == held
