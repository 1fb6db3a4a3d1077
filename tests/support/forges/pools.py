"""What the tests of runner pools on real servers share."""

import sys
from contextlib import suppress
from pathlib import Path

from tests.support.processes import PATIENCE, ROOT, eventually

RUNNER = Path(__file__).with_name("runner.py")
LONG = 5 * PATIENCE


def pool(forge, url, token, **more):
    command = [sys.executable, "-S", str(RUNNER), forge]
    settings = {"forge": forge, "url": url, "token": token, "label": "box", "command": command}
    settings |= {"allow-admins-only": True, "poll-interval": "0.3s", "idle-time": "1s"}
    return settings | {key.replace("_", "-"): value for key, value in more.items()}


def configure(yard, provider=None, **pools):
    box = {"memory": "256MiB"}
    here = {"driver": "boxes", "idle-poll-interval": "0.5s", "labels": {"box": box}}
    here |= provider or {}
    return yard.configure({"here": here}, runners=pools)


def start(yard, **env):
    """Start the server, with the driver `boxes` installed."""
    info = yard.directory / "site/boxes-1.dist-info"
    info.mkdir(parents=True, exist_ok=True)
    (info / "METADATA").write_text("Name: boxes\nVersion: 1\n")
    points = "[nodeyard.drivers]\nboxes = tests.support.forges.boxes:Boxes\n"
    (info / "entry_points.txt").write_text(points)
    return yard.start({"PYTHONPATH": f"{info.parent}:{ROOT}"} | env)


def described_runners(yard):
    """Return the busy runners whose jobs the forge has reported."""
    return [each for each in runners(yard, "busy") if each.workflow_job.url]


def runners(yard, state=None):
    found = (runner for each in yard.client.runner_pools() for runner in each.runners)
    return [runner for runner in found if state in (None, runner.state)]


def alarm(yard, code):
    def look():
        return [each.message for each in yard.client.status().alarms if each.code == code]

    return eventually(look, LONG)[0]


def wait_until_empty(yard):
    eventually(lambda: not (runners(yard) or list(yard.client.nodes()) or yard.local_files()), LONG)


def most_leases_at_once(yard):
    count = most = 0
    for event in yard.client.events():
        count += {"lease.pending": 1, "lease.released": -1}.get(event.kind, 0)
        most = max(most, count)
    return most


def all_arguments():
    """Return the command lines of all processes."""
    found = []
    for path in Path("/proc").glob("[0-9]*/cmdline"):
        with suppress(OSError):
            found.append(path.read_bytes())
    return b"\n".join(found)


def assert_no_secret_is_kept(yard, secrets, arguments):
    outputs = [yard.cli("job", "logs", job.id).raw for job in list(yard.client.jobs())[:3]]
    assert any(b"a line that held the runner's credential" in each for each in outputs)
    places = {
        "the arguments": arguments,
        "the store": b"".join(path.read_bytes() for path in yard.state_dir.glob("*.db*")),
        "the log": yard.log.encode(),
        "the events": repr(list(yard.client.events())).encode(),
        "the jobs' output": b"".join(outputs),
    }
    assert secrets
    assert b"small-l-" in places["the store"]
    for place, content in places.items():
        assert not [each for each in secrets if each.encode() in content], place
