"""What a static node's holder has, keeps and leaves behind. The machine has a throw-away user."""

import json
import os
import shutil
import subprocess
import sys
from contextlib import ExitStack, closing
from pathlib import Path

import pytest

from nodeyard.client import Client
from nodeyard.sdk import Command, Context, DriverError, LaunchSpec, Owner, State
from nodeyard_static.driver import StaticDriver
from nodeyard_static.options import StaticOptions
from tests.support.installing import call
from tests.support.mounts import add_user, private_mounts
from tests.support.processes import PATIENCE, eventually
from tests.support.sshd import make_key
from tests.support.static import Lab

PLACES = (
    '"$HOME" "${TMPDIR:-$HOME}" "${XDG_CACHE_HOME:-$HOME}" "${XDG_CONFIG_HOME:-$HOME}" '
    '"${XDG_DATA_HOME:-$HOME}" "${XDG_STATE_HOME:-$HOME}" "${XDG_RUNTIME_DIR:-$HOME}"'
)
LEAVE = f'for d in {PLACES}; do mkdir -p "$d" && echo token > "$d/secret" || exit; done'
LOOK = f'for d in {PLACES}; do cat "$d/secret" 2>/dev/null; done; true'


@pytest.fixture
def user():
    with private_mounts() as scratch:
        yield add_user(scratch)


@pytest.fixture
def lab(user, yard):
    with ExitStack() as opened:
        yield Lab(yard, opened)


@pytest.fixture
def machine(lab, user):
    return lab.sshd(user=user)


def sh(lease, script):
    done = lease.run(["sh", "-ec", script])
    assert done.status == 0, done.stderr
    return done.stdout.decode()


def files_in(home):
    """Return the login's own files, and whatever else is outside the driver's directory."""
    found = (each for each in home.rglob("*") if "nodeyard" not in str(each.relative_to(home)))
    return {each: each.is_file() and each.read_text() for each in found}


def test_nothing_in_one_tenants_home_reaches_another_and_the_operators_files_stay(lab, machine):
    (machine.home / ".gitconfig").write_text("the operator's")
    (machine.home / ".bashrc").write_text("export XDG_CACHE_HOME=$HOME/.cache\n")
    before, key = files_in(machine.home), lab.yard.directory / "key"
    yard = lab.configure({"m1": machine.machine(slots=2)}).start()
    red, blue = (Client(yard.url, yard.new_token(name, tenant=name)) for name in ("red", "blue"))
    by_hand = make_key(lab.yard.directory / "by-hand")
    with red, blue:
        with red.lease("small", ssh_keys=[make_key(key)]) as first:
            sh(first, f"{LEAVE}; mkdir -p ~/.ssh; echo '{by_hand}' >> ~/.ssh/authorized_keys")
            assert machine.login(key, LOOK).stdout == "token\n" * 7
            assert machine.login(key, "touch ~/from-a-login").returncode == 0
            with blue.lease("small") as beside:
                assert sh(beside, f"set +e; {LOOK}") == ""
        lab.until_empty()
        with blue.lease("small") as after:
            assert sh(after, f"set +e; {LOOK}") == ""
    lab.until_empty()
    assert files_in(machine.home) == before
    assert list(machine.home.rglob("secret")) == []


def test_logins_with_a_key_that_two_nodes_share_have_a_home_until_both_end(lab, machine):
    before, key = files_in(machine.home), lab.yard.directory / "key"
    client = lab.configure({"m1": machine.machine(slots=2)}).start().client
    public = make_key(key)
    first, second = (client.acquire("small", ssh_keys=[public]) for _ in range(2))
    home = machine.login(key, f"{LEAVE}; touch secret; echo $HOME").stdout.strip()

    client.release(first.id)
    eventually(lambda: len(list(client.nodes())) == 1)
    assert machine.login(key, f"cat {home}/secret").stdout == "token\n"
    client.release(second.id)
    lab.until_empty()
    assert (files_in(machine.home), list(machine.home.rglob("secret"))) == (before, [])


def test_a_home_starts_as_the_operators_skel_and_shells_find_the_operators_tools(lab, machine):
    skel, tools = machine.home / ".nodeyard/skel", machine.home / "tools"
    skel.mkdir(parents=True)
    tools.mkdir()
    (tools / "tool").write_text("#!/bin/sh\necho built\n")
    (tools / "tool").chmod(0o755)
    (skel / "tools").symlink_to(tools)
    (skel / ".gitconfig").write_text("the operator's\n")
    for name in (".bashrc", ".profile"):
        (machine.home / name).write_text("PATH=$HOME/tools:$PATH XDG_CACHE_HOME=$HOME/shared\n")
    call("chown", "-R", "throwaway", f"{machine.home}/")
    client = lab.configure({"m1": machine.machine()}).start().client
    for _ in range(2):
        with client.lease("small", queue_timeout=PATIENCE) as lease:
            script = "cat ~/.gitconfig; echo mine > ~/.gitconfig; tool; ~/tools/tool; bash -lc tool"
            assert sh(lease, script) == "the operator's\n" + "built\n" * 3
            assert sh(lease, "bash -lc 'cat ~/.gitconfig'") == "mine\n"
            assert sh(lease, """bash -lc 'echo ${XDG_CACHE_HOME#"$HOME"}'""") == "/.cache\n"
    lab.until_empty()
    assert (tools / "tool").exists()


def test_ssh_on_a_node_keeps_its_keys_and_known_hosts_in_the_nodes_home(lab, machine):
    before, key = files_in(machine.home), lab.yard.directory / "key"
    client = lab.configure({"m1": machine.machine()}).start().client
    with client.lease("small", ssh_keys=[make_key(key)]) as lease:
        script = f"""
            umask 077; mkdir -p ~/.ssh; echo '{key.read_text()}' > ~/.ssh/id_ed25519
            ssh -o StrictHostKeyChecking=accept-new -p {machine.port} 127.0.0.1 echo default
            mv ~/.ssh/id_ed25519 ~/.ssh/deploy
            printf '%s\\n' 'Host git' 'HostName 127.0.0.1' 'Port {machine.port}' \\
                'IdentityFile ~/.ssh/deploy' > ~/.ssh/config
            bash -lc 'ssh git echo named'
            echo copied > here; scp here git:there; cat there; test -s ~/.ssh/known_hosts
        """
        assert sh(lease, script) == "default\nnamed\ncopied\n"
    lab.until_empty()
    assert files_in(machine.home) == before


def test_ansible_takes_the_nodes_home_for_the_tilde(lab, machine):
    before, here = files_in(machine.home), lab.yard.directory
    yard = lab.configure({"m1": machine.machine()}).start()
    tasks = [
        {"copy": {"content": "token", "dest": "~/.netrc"}},
        {"shell": "cp ~/.netrc ~/seen", "async": PATIENCE, "poll": 1},
    ]
    play = {"hosts": "all", "gather_facts": False, "tasks": tasks}
    (here / "site.yaml").write_text(json.dumps([play]))
    with yard.client.lease("small", ssh_keys=[make_key(here / "key")]) as lease:
        (here / "inventory.yaml").write_text(
            yard.cli("ansible", "inventory", "--lease", lease.id).stdout
        )
        playbook = [Path(sys.executable).with_name("ansible-playbook"), "-i", "inventory.yaml"]
        playbook += ["--private-key", "key", "-e", "ansible_control_path=none", "site.yaml"]
        env = os.environ | {"HOME": str(here), "LC_ALL": "C.UTF-8"}
        call(*playbook, cwd=here, env=env, stdin=subprocess.DEVNULL, timeout=2 * PATIENCE)
        assert sh(lease, "cat ~/seen") == "token"
    lab.until_empty()
    assert files_in(machine.home) == before


def test_a_node_of_release_0_1_0_keeps_the_home_that_its_holder_has_been_using(lab, machine):
    client = lab.configure({"m1": machine.machine(slots=2)}).start().client
    with client.lease("small") as old:
        (directory,) = machine.nodes.iterdir()
        (directory / "own-home").unlink()  # which is all that its directory lacks
        (machine.home / "secret").write_text("token\n")
        with client.lease("small") as new:
            assert (sh(old, "cat ~/secret"), sh(new, f"set +e; {LOOK}")) == ("token\n", "")
    lab.until_empty()
    assert (machine.home / "secret").exists()


class Direct:
    """The driver without a server, and one node of it."""

    def __init__(self, lab, machine):
        given = {"machines": {"m1": machine.machine()}, "check-interval": "0.1s"}
        options = StaticOptions.model_validate(given).model_copy(
            update={"identity_file": lab.identity}
        )
        context = Context(provider="lab", state_dir=lab.yard.state_dir)
        driver = StaticDriver(options, {"small": None}, context)
        self.launcher, self.deleter = driver.launcher(driver), driver.deleter(driver)
        self.alarms, self.close = driver.alarms, driver.close
        tags = Owner(installation="test", provider="lab", node="a").tags()
        self.launcher.launch(
            LaunchSpec(name="a", tags=tags, label="small", options=None, host="m1")
        )
        self.node = self.until(State.RUNNING)

    def states(self):
        return [each.state for each in self.launcher.list_instances()]

    def until(self, state):
        listed = self.launcher.list_instances
        return eventually(lambda: [each for each in listed() if each.state is state])[0]

    def start(self, script):
        return self.launcher.execute(self.node, Command(argv=("sh", "-c", script)))

    def delete(self):
        self.deleter.delete(self.node)
        eventually(lambda: not self.launcher.list_instances())


@pytest.fixture
def direct(lab, machine):
    with closing(Direct(lab, machine)) as driver:
        yield driver
        if driver.launcher.list_instances():
            driver.delete()


def test_a_command_that_ends_with_its_node_has_no_status(direct):
    process = direct.start("echo up; sleep 1000; exit 0")
    output = process.output()
    next(output)
    direct.delete()
    list(output)
    with pytest.raises(DriverError):
        process.wait()


@pytest.mark.parametrize("damage", ["rm ../marks", "echo other > ../host", "rm ../../../enter"])
def test_a_command_that_never_began_has_no_status(direct, damage):
    assert direct.start(damage).collect(PATIENCE)[0] == 0
    with pytest.raises(DriverError):
        direct.start("true").collect(PATIENCE)


@pytest.mark.parametrize("mishap", ["a late mount", "a new machine ID"])
def test_a_node_that_a_reboot_hides_has_not_failed_and_comes_back(direct, machine, mishap):
    assert direct.start("echo result > file").collect(PATIENCE)[0] == 0
    machine.stop()
    direct.until(State.UNKNOWN)
    (host,) = machine.nodes.glob("*/host")
    hidden = machine.nodes.parent if mishap == "a late mount" else host
    os.rename(hidden, aside := machine.home / "aside")
    if hidden == host:
        host.write_text("its former ID\n")
    machine.start()
    eventually(lambda: direct.states() and not any("down" in each for each in direct.alarms()))
    assert direct.states() == [State.UNKNOWN]
    assert "or release the nodes that it held" in next(iter(direct.alarms()))

    os.rename(aside, hidden)
    direct.until(State.RUNNING)
    assert direct.start("cat file").collect(PATIENCE)[:2] == (0, b"result\n")


def test_a_machine_that_has_lost_its_directory_serves_again_once_its_nodes_are_released(
    lab, machine
):
    client = lab.configure({"m1": machine.machine()}).start().client
    with client.lease("small"):
        # In one step, since a check that saw it half removed would fail the node.
        machine.nodes.parent.rename(machine.home / "aside")
        lab.alarm("the directory .nodeyard is missing")
    with client.lease("small", queue_timeout=PATIENCE) as lease:
        assert sh(lease, "echo served") == "served\n"


def test_a_node_whose_own_directory_alone_is_gone_has_failed(direct, machine):
    shutil.rmtree(machine.nodes / "a")
    assert "its directory is gone" in str(direct.until(State.FAILED).error)
