"""The default probe against a real sshd. The files of cloud-init are stand-ins. Needs root."""

import json
import socket
from pathlib import Path

import pytest

from nodeyard.sdk import (
    SSH,
    Connection,
    Context,
    Driver,
    DriverError,
    Instance,
    NodeLauncher,
    Options,
    Refusal,
    Rejected,
    State,
    ssh_probe,
)
from nodeyard.sdk.errors import DefaultKeysRefused
from tests.support.installing import call
from tests.support.mounts import add_user, private_mounts
from tests.support.processes import eventually
from tests.support.sshd import Sshd, make_key

RESULT, STATUS = "/run/cloud-init/result.json", "/run/cloud-init/status.json"
ENABLED, MARKER = "/run/cloud-init/enabled", "/etc/cloud/cloud-init.disabled"
SERVICE = "/lib/systemd/system/cloud-final.service"
WANTED = "/etc/systemd/system/cloud-init.target.wants/cloud-final.service"
ENDED = {"datasource": "DataSourceNoCloud", "errors": []}


class Machine:
    connect_timeout = 10

    def __init__(self, scratch):
        self.scratch, self.user, self.key = scratch, add_user(scratch), scratch / "key"
        self.sshd = Sshd(scratch / "machine", make_key(self.key), user=self.user)

    def write(self, files):
        for name, content in files.items():
            Path(name).parent.mkdir(parents=True, exist_ok=True)
            Path(name).write_text(json.dumps({"v1": content}))

    def probe(self, key="key", **link):
        class Launcher(NodeLauncher):
            launch = list_instances = None

            def ssh(_, instance):
                file, timeout = key and self.scratch / key, self.connect_timeout
                return SSH(instance.connection, identity_file=file, connect_timeout=timeout)

        link = {"port": self.sshd.port, "user": self.user.name} | link
        connection = Connection(type="ssh", address="127.0.0.1", **link)
        driver = Driver(Options(), {}, Context(provider="p", state_dir=self.scratch))
        instance = Instance(id="i", tags={}, state=State.RUNNING, connection=connection)
        return Launcher(driver).probe(instance)

    def why_waiting(self, *key, **link):
        with pytest.raises(DriverError) as caught:
            self.probe(*key, **link)
        assert type(caught.value) is DriverError
        return str(caught.value)


@pytest.fixture
def machine(monkeypatch):
    monkeypatch.delenv("SSH_AUTH_SOCK", raising=False)
    with private_mounts() as scratch:
        # Hide this machine's own cloud-init, and its user's keys.
        for number, folder in enumerate(("/etc", "/usr/lib")):
            upper, work = scratch / f"upper{number}", scratch / f"work{number}"
            upper.mkdir()
            work.mkdir()
            layers = f"lowerdir={folder},upperdir={upper},workdir={work}"
            call("mount", "-t", "overlay", "-o", layers, "scratch", folder)
        for folder in ("/run", "/etc/cloud", "/etc/systemd", "/lib/systemd"):
            Path(folder).mkdir(exist_ok=True)
            call("mount", "-t", "tmpfs", "-o", "mode=755", "scratch", folder)
        monkeypatch.setattr(ssh_probe, "_DEFAULT_KEYS", ())
        made = Machine(scratch)
        yield made
        made.sshd.stop()


@pytest.mark.parametrize(
    "files",
    [
        {},
        {ENABLED: "", STATUS: {"stage": None}, RESULT: ENDED},
        {"/run/cloud-init/disabled": ""},
        {ENABLED: "", MARKER: ""},
        {ENABLED: "", SERVICE: ""},
        {ENABLED: "", MARKER: "", STATUS: {"stage": None}},
    ],
    ids=["absent", "ended", "no data source", "disabled", "service off", "disabled in mid-boot"],
)
def test_one_login_finds_the_machine_ready(machine, files):
    machine.write(files)
    assert machine.probe(host_keys=(machine.sshd.host_key,)) is True
    assert (machine.sshd.directory / "log").read_text().count("Accepted publickey") == 1


@pytest.mark.parametrize(
    ("files", "reason"),
    [
        ({ENABLED: "", SERVICE: "", WANTED: ""}, "cloud-init has not started yet"),
        ({STATUS: {"stage": "modules-config"}}, "running, in its stage modules-config"),
        ({STATUS: {"stage": None, "init": {"errors": []}}}, "cloud-init is still running"),
        ({MARKER: "", STATUS: {"stage": "modules-final"}}, "in its stage modules-final"),
    ],
)
def test_cloud_init_is_waited_for(machine, files, reason):
    machine.write(files)
    assert machine.why_waiting().endswith(reason)
    machine.write({RESULT: ENDED})
    assert machine.probe() is True


@pytest.mark.parametrize(
    "files",
    [{RESULT: {"errors": ["runcmd broke"]}}, {STATUS: {"init": {"errors": ["runcmd broke"]}}}],
)
def test_an_error_of_cloud_init_is_final(machine, files):
    machine.write(files)
    with pytest.raises(Rejected, match="cloud-init failed: runcmd broke"):
        machine.probe()


def test_a_result_that_the_user_may_not_read_still_marks_the_end(machine):
    machine.write({STATUS: {}, RESULT: ENDED})
    Path(RESULT).chmod(0o600)
    assert machine.probe() is True


def test_a_key_that_is_not_installed_yet_is_waited_for(machine):
    late = make_key(machine.scratch / "late")
    assert "Permission denied" in machine.why_waiting("late")
    machine.sshd.authorized_keys.write_text(late)
    assert machine.probe("late") is True


@pytest.mark.parametrize("key", ["key", None])
def test_a_host_key_that_is_not_installed_yet_is_waited_for(machine, key):
    pinned = (make_key(machine.scratch / "pinned"),)
    assert "is not a pinned one" in machine.why_waiting(key, host_keys=pinned)


def test_pam_nologin_is_waited_for(machine):
    config = machine.sshd.directory / "sshd_config"
    config.write_text(config.read_text().replace("UsePAM no", "UsePAM yes"))
    Path("/etc/pam.d/sshd").write_text(
        "account required pam_nologin.so\n"
        + "".join(f"{kind} required pam_permit.so\n" for kind in ("auth", "account", "session"))
    )
    machine.sshd.stop()
    machine.sshd.start()
    Path("/run/nologin").write_text("System is booting up.\n")
    assert "no SSH login" in machine.why_waiting()
    Path("/run/nologin").unlink()
    assert machine.probe() is True


def test_an_image_that_names_another_user_is_refused_with_its_words(machine):
    advice = 'Please login as the user "debian" rather than the user "root".'
    command = f"echo '{advice}'; echo; exit 142".replace('"', '\\"')
    keys = machine.sshd.authorized_keys
    keys.write_text(f'command="{command}" {keys.read_text()}')
    with pytest.raises(Refusal, match=advice):
        machine.probe()


def test_a_login_that_runs_nothing_is_not_ready(machine):
    keys = machine.sshd.authorized_keys
    keys.write_text(f'command="echo go away" {keys.read_text()}')
    assert machine.why_waiting().endswith("go away")


def test_a_silent_port_is_given_up_long_before_a_slow_login(machine):
    machine.connect_timeout = 2
    with socket.create_server(("127.0.0.1", 0)) as silent:
        assert "banner exchange" in machine.why_waiting(port=silent.getsockname()[1])
    (machine.user.home / ".bashrc").write_text("echo a message of the day; sleep 3\n")

    def probe_once_greeted():
        try:
            return machine.probe() is True
        except DriverError as error:
            # On a busy machine, sshd itself can be silent for that long.
            if "timed out" not in str(error):
                raise
            return False

    eventually(probe_once_greeted)


def test_without_any_key_it_is_enough_that_sshd_answers(machine):
    assert machine.probe(None) is True
    assert machine.probe(None, host_keys=(machine.sshd.host_key,)) is True
    machine.sshd.stop()
    assert machine.probe(None) is False


def test_refused_default_keys_are_left_to_the_engine_except_at_a_jump_host(machine, monkeypatch):
    monkeypatch.setenv("SSH_AUTH_SOCK", str(machine.scratch / "no-agent"))
    with pytest.raises(DefaultKeysRefused):
        machine.probe(None)
    jump = {"jump_address": "127.0.0.1", "jump_port": str(machine.sshd.port)}
    jump["jump_user"] = machine.user.name
    assert "Permission denied" in machine.why_waiting(None, details=jump)
