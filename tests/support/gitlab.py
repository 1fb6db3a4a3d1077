"""A stand-in for GitLab Runner. It calls the stages as the docs' config.toml has them."""

import json
import os
import signal
import subprocess
import tempfile
import tomllib
from pathlib import Path

from tests.support.docs import blocks_of
from tests.support.processes import NODEYARD, PATIENCE

# Not the real runner's 1 and 2, so that neither can be met by chance.
BUILD_FAILURE, SYSTEM_FAILURE = 41, 42
JOB_TOKEN = "glcbt-64_the-token-of-the-job"
(_RUNNER,) = tomllib.loads(blocks_of("docs/using/gitlab.md", "toml")[0])["runners"]


class Try:
    """One try at a job. As with the real runner, each has a directory of its own."""

    def __init__(self, directory, env, site="gitlab.example.com", **variables):
        self.directory = Path(tempfile.mkdtemp(dir=directory))
        self.response = self.directory / "response.json"
        self.exit_code = self.directory / "build_exit_code"
        repository = f"https://gitlab-ci-token:{JOB_TOKEN}@{site}/shop/web.git"
        job = {"id": 7, "token": JOB_TOKEN, "job_info": {"name": "unit"}}
        self.response.write_text(json.dumps(job | {"git_info": {"repo_url": repository}}))
        self.env = {
            **os.environ,
            **env,
            "BUILD_FAILURE_EXIT_CODE": str(BUILD_FAILURE),
            "SYSTEM_FAILURE_EXIT_CODE": str(SYSTEM_FAILURE),
            "BUILD_EXIT_CODE_FILE": str(self.exit_code),
            "JOB_RESPONSE_FILE": str(self.response),
            "TMPDIR": str(self.directory),
            **{f"CUSTOM_ENV_{name}": value for name, value in variables.items()},
        }

    def start(self, stage, *more):
        assert _RUNNER["custom"][f"{stage}_exec"] == "nodeyard"
        return subprocess.Popen(
            [*NODEYARD, *_RUNNER["custom"][f"{stage}_args"], *map(str, more)],
            env=self.env,
            cwd=self.directory,
            stdin=subprocess.DEVNULL,
            stdout=subprocess.PIPE,
            stderr=subprocess.STDOUT,
            text=True,
            process_group=0,
        )

    def call(self, stage, *more, status=0):
        return finish(self.start(stage, *more), status)

    def script(self, text):
        """Write a script of the runner's form, which closes its own input."""
        path = Path(tempfile.mkdtemp(dir=self.directory), "script")
        path.write_text(f"#!/usr/bin/env bash\nset -o errexit\n(\n{text}\n) < /dev/null\nexit 0\n")
        return path

    def run(self, text, *options, stage="build_script", status=0):
        return self.call("run", *options, self.script(text), stage, status=status)


def finish(process, status):
    """Return what a stage adds to the job's log."""
    log, _ = process.communicate(timeout=PATIENCE)
    assert process.returncode == status, log
    assert "Traceback" not in log
    assert JOB_TOKEN not in log
    return log


def cancel(process, number=signal.SIGTERM):
    os.killpg(process.pid, number)
