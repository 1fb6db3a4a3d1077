"""Real `nodeyard` processes, for the functional tests."""

import json
import os
import signal
import socket
import subprocess
import sys
import time
from pathlib import Path

import httpx

from nodeyard.client import Client
from nodeyard.util import state_files

ROOT = Path(__file__).parents[2]
NODEYARD = [sys.executable, "-m", "nodeyard"]
# Generous, so that only a fault reaches it. No test asserts on time.
PATIENCE = 60


def eventually(look, patience=PATIENCE):
    """Return the first true thing that `look` returns."""
    deadline = time.monotonic() + patience
    while not (found := look()):
        assert time.monotonic() < deadline, "it never happened"
        time.sleep(0.02)
    return found


def nodeyard(*arguments, status=0, env=None, input=b"", timeout=PATIENCE, **how):
    """Run the command to its end, and check its exit status. Output comes back as text."""
    done = subprocess.run(
        [*NODEYARD, *map(str, arguments)],
        input=input,
        capture_output=True,
        env=os.environ | (env or {}),
        timeout=timeout,
        check=False,
        **how,
    )
    done.raw = done.stdout
    done.stdout, done.stderr = (text.decode(errors="replace") for text in (done.raw, done.stderr))
    assert done.returncode == status, done.stderr
    assert "Traceback" not in done.stderr
    return done


def is_running(pid):
    try:
        return Path(f"/proc/{pid}/stat").read_text().rpartition(")")[2].split()[0] != "Z"
    except (FileNotFoundError, ProcessLookupError):
        return False


def memory_of(pid):
    """Return a process's resident memory, in bytes."""
    return int(Path(f"/proc/{pid}/statm").read_text().split()[1]) * os.sysconf("SC_PAGE_SIZE")


def reserve_port(port=0):
    """Return a bound socket. Nobody else is given its port, but a server can still listen on it."""
    holder = socket.socket()
    holder.setsockopt(socket.SOL_SOCKET, socket.SO_REUSEADDR, 1)
    holder.bind(("127.0.0.1", port))
    return holder


class Yard:
    """A directory with a config, and the processes that a test starts for it."""

    def __init__(self, directory):
        self.directory = directory
        self.config = directory / "nodeyard.yaml"
        self.state_dir = directory / "state"
        self.server = None
        self.listen = "127.0.0.1:0"
        self._log = directory / "server.log"
        self._closers = []

    def configure(self, providers, **sections):
        settings = {"state-dir": "state", "listen": self.listen, "providers": providers}
        self.config.write_text(json.dumps(settings | sections, indent=1))
        return self

    def fake(self, pools=None, options=None, **settings):
        section = {
            "driver": "fake",
            "idle-poll-interval": "0.2s",
            "options": {"directory": "cloud"} | (options or {}),
            "labels": {"small": {}, "large": {"cores": 4}},
        }
        return self.configure({"sandbox": section | settings}, labels=pools or {})

    def local(self, **label):
        labels = {"small": {"cores": 1, "memory": "256MiB"} | label}
        return self.configure(
            {"here": {"driver": "local", "idle-poll-interval": "0.2s", "labels": labels}}
        )

    def start(self, env=None, **how):
        with self._log.open("a") as log:
            self.server = self.spawn("serve", stdout=log, stderr=log, env=env, **how)

        def ready():
            assert self.server.poll() is None, self.log
            return state_files.find_server(self.state_dir)

        notice = eventually(ready)
        self.url = notice.url
        self.token = (env or {}).get("NODEYARD_TOKEN") or state_files.read_token(self.state_dir)
        self.client = Client(self.url, self.token, ca=notice.cert)
        self.http = httpx.Client(
            base_url=self.url,
            headers={"Authorization": f"Bearer {self.token}"},
            timeout=PATIENCE,
            trust_env=False,
            verify=False,
        )
        self._closers += [self.client.close, self.http.close]
        return self

    def new_token(self, name, **terms):
        reply = self.http.post("/v1/tokens", json={"name": name, **terms})
        assert reply.status_code == 201, reply.text
        return reply.json()["token"]

    def kill(self):
        self.server.kill()
        self.server.wait()
        self._reserve_port()

    def _reserve_port(self):
        """Keep other tests from being given the port while the server is down."""
        self._closers.append(reserve_port(self.port).close)

    def restart(self):
        """Start a server again on the same port, so that clients find it."""
        self._reserve_port()
        self.listen = self.url.partition("://")[2]
        self.config.write_text(
            json.dumps(json.loads(self.config.read_text()) | {"listen": self.listen})
        )
        return self.start()

    def reload(self):
        """Send SIGHUP, and return the event that tells how it went."""
        last = next(self.client.events(newest_first=True), None)

        def outcome():
            events = (event for event in self.client.events() if not last or event.id > last.id)
            told = (e for e in events if e.kind == "config.reloaded" or "not reloaded" in e.message)
            return next((event for event in told if event.kind != "alarm.cleared"), None)

        self.server.send_signal(signal.SIGHUP)
        return eventually(outcome)

    def cli(self, *arguments, **how):
        return nodeyard("-c", self.config, *arguments, **how)

    def json(self, *arguments, **how):
        return json.loads(self.cli(*arguments, "--json", **how).stdout)

    def spawn(self, *arguments, env=None, **how):
        """Start a command in the background. It is killed when the test ends."""
        pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "stderr": subprocess.PIPE}
        process = subprocess.Popen(
            [*NODEYARD, "-c", str(self.config), *map(str, arguments)],
            env=os.environ | (env or {}),
            # A shell that starts the tests in the background has them ignore some signals.
            preexec_fn=how.pop("preexec_fn", _default_signals),  # noqa: PLW1509
            **pipes | how,
        )

        def end():
            with process:
                process.kill()

        self._closers.append(end)
        return process

    @property
    def port(self):
        return int(self.url.rpartition(":")[2])

    @property
    def log(self):
        return self._log.read_text()

    def instances(self):
        """The files of the fake cloud's live instances."""
        return sorted(self.directory.glob("cloud/instances/*"))

    def local_files(self):
        return self._of_local_drivers("*/*")

    def _of_local_drivers(self, pattern):
        """`boxes` is the variant of the local driver that the tests of runners use."""
        roots = (self.state_dir / "drivers" / name for name in ("local", "boxes"))
        return sorted(path for root in roots for path in root.glob(pattern))

    def close(self):
        for close in reversed(self._closers):
            close()
        # A keeper ends its node when the record goes.
        for record in self._of_local_drivers("instances/*.json"):
            record.unlink()
        assert not self._log.exists() or "Traceback" not in self.log, self.log


def _default_signals():
    for number in (signal.SIGINT, signal.SIGQUIT, signal.SIGHUP):
        signal.signal(number, signal.SIG_DFL)
