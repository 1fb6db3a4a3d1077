"""A real Gitea on loopback, installed from conda-forge at first use. It needs root."""

import base64
import fcntl
import os
import shutil
import subprocess
import tempfile
from contextlib import suppress
from pathlib import Path

import httpx

from tests.support.etcd import free_ports
from tests.support.processes import PATIENCE, eventually

# Gitea refuses to run as root, and `nobody` cannot enter root's cache.
_TOOLS = Path("/var/cache/nodeyard-gitea")
# Apart from its address and its database, these only keep it from going to the network.
_SETTINGS = """
[server]
HTTP_ADDR = 127.0.0.1
HTTP_PORT = {port}
ROOT_URL = http://127.0.0.1:{port}/
DISABLE_SSH = true
OFFLINE_MODE = true
[database]
DB_TYPE = sqlite3
[security]
INSTALL_LOCK = true
[cron.update_checker]
ENABLED = false
[mirror]
ENABLED = false
[actions]
DEFAULT_ACTIONS_URL = self
"""


def install():
    _TOOLS.mkdir(exist_ok=True)
    with (_TOOLS / "lock").open("w") as lock:
        fcntl.flock(lock, fcntl.LOCK_EX)
        if not (_TOOLS / "complete").exists():
            create = ["micromamba", "create", "-qy", "-p", _TOOLS / "env", "--override-channels"]
            subprocess.run([*create, "-c", "conda-forge", "gitea=1.25"], check=True)
            (_TOOLS / "complete").touch()
    return _TOOLS / "env/bin"


class Gitea:
    def __init__(self):
        programs, (self.port,) = install(), free_ports(1)
        self.root = f"http://127.0.0.1:{self.port}"
        self._home = home = Path(tempfile.mkdtemp(prefix="nodeyard-gitea-", dir="/tmp"))
        (home / "custom/conf").mkdir(parents=True)
        (home / "custom/conf/app.ini").write_text(_SETTINGS.format(port=self.port))
        subprocess.run(["chown", "-R", "nobody", home], check=True)
        env = {"HOME": str(home), "USER": "nobody", "GITEA_WORK_DIR": str(home)}
        env["PATH"] = f"{programs}:{os.defpath}"
        self._how = {"user": "nobody", "group": "nogroup", "env": env, "cwd": home}
        self._run("migrate")
        user = ["--username", "ci", "--email", "ci@example.com", "--must-change-password=false"]
        self._run("admin", "user", "create", "--random-password", *user)
        login = {"Authorization": f"token {self.new_token('all')}"}
        self.token = self.new_token("write:organization")
        api = f"{self.root}/api/v1"
        self.http = httpx.Client(base_url=api, headers=login, timeout=PATIENCE, trust_env=False)
        with (home / "log.txt").open("w") as log:
            self._server = subprocess.Popen(["gitea", "web"], stdout=log, stderr=log, **self._how)
        eventually(self._answers, 5 * PATIENCE)

    def close(self):
        self.http.close()
        self._server.kill()
        self._server.wait()
        shutil.rmtree(self._home, ignore_errors=True)

    def new_token(self, scope):
        about = ["--username", "ci", "--token-name", scope, "--scopes", scope, "--raw"]
        return self._run("admin", "user", "generate-access-token", *about).split()[-1]

    def organization(self, name):
        """Create an organization with the repository `app`, and return its URL."""
        self.call("POST", "orgs", username=name)
        self.call("POST", f"orgs/{name}/repos", name="app", auto_init=True)
        return f"{self.root}/{name}"

    def push_workflow(self, organization, step, count=1):
        """Queue `count` jobs that run on `small`."""
        workflow = (
            "on: push\njobs:\n  test:\n    runs-on: small\n    strategy:\n"
            f"      matrix: {{number: {list(range(count))}}}\n    steps:\n      - run: {step}\n"
        )
        path = f"repos/{organization}/app/contents/.gitea/workflows/test.yml"
        self.call("POST", path, content=base64.b64encode(workflow.encode()).decode())

    def jobs(self, organization):
        return self.call("GET", f"orgs/{organization}/actions/jobs")["jobs"] or []

    def results(self, organization):
        return [job.get("conclusion") or job["status"] for job in self.jobs(organization)]

    def runners(self, organization):
        return self.call("GET", f"orgs/{organization}/actions/runners")["runners"] or []

    def call(self, method, path, **body):
        return self.http.request(method, path, json=body or None).raise_for_status().json()

    def _answers(self):
        assert self._server.poll() is None, (self._home / "log.txt").read_text()
        with suppress(httpx.HTTPError):
            return self.call("GET", "version")
        return None

    def _run(self, *arguments):
        return subprocess.check_output(["gitea", *arguments], text=True, **self._how)
