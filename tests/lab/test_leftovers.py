"""A job leaves files that only root can remove, as a container does. Nodes have another user."""

import os
import subprocess
from contextlib import ExitStack
from pathlib import Path

import pytest

from nodeyard.sdk import DriverError
from tests.support.installing import call
from tests.support.local import Local
from tests.support.mounts import add_user, private_mounts
from tests.support.processes import PATIENCE, eventually, is_running
from tests.support.static import Lab


@pytest.fixture
def scratch():
    with private_mounts() as directory:
        yield directory


@pytest.fixture
def user(scratch):
    return add_user(scratch)


@pytest.fixture
def lab(user, yard):
    with ExitStack() as opened:
        yield Lab(yard, opened)


@pytest.fixture
def as_root(scratch):
    """A stand-in for sudo: a copy of `env` that is setuid."""
    call("install", "-m", "4755", "/usr/bin/env", scratch / "as-root")
    return scratch / "as-root"


def leave_roots_folder(directory):
    (directory / "build").mkdir()
    (directory / "build/secret").write_text("token")


def test_the_cleanup_command_removes_roots_files_and_the_machine_serves_on(lab, user, as_root):
    machine = lab.sshd(user=user)
    cleanup = f'cd / && {as_root} rm -rf "$NODEYARD_NODE_DIRECTORY"'
    client = lab.configure({"m1": machine.machine()}, cleanup=cleanup).start().client
    for _ in range(2):
        with client.lease("small", queue_timeout=PATIENCE) as lease:
            assert lease.run([str(as_root), "mkdir", "-p", "build/secret"]).status == 0
            assert lease.run(["sh", "-c", f"{as_root} mkdir -p ~/build/secret"]).status == 0
    lab.until_empty()
    assert list(machine.home.rglob("secret")) == []
    assert "quarantined" not in lab.yard.log
    assert "leftovers" not in lab.yard.log


def test_without_a_cleanup_command_roots_files_are_locked_away_and_reported(lab, user):
    machine = lab.sshd(user=user)
    client = lab.configure({"m1": machine.machine()}).start().client
    with client.lease("small") as lease:
        lease.run(["touch", "own"])
        leave_roots_folder(next(machine.nodes.glob("*/work")))
    assert "remove .nodeyard/leftovers there as root" in lab.alarm("jobs on machine m1 left files")

    with client.lease("small", queue_timeout=PATIENCE) as lease:
        assert lease.run(["find", f"{machine.home}/", "-name", "secret"]).stdout == b""
    lab.until_empty()
    leftovers = machine.nodes.with_name("leftovers")
    assert [each.name for each in leftovers.rglob("*") if each.is_file()] == ["secret"]
    assert "quarantined" not in lab.yard.log
    call("rm", "-r", leftovers)
    eventually(lambda: not client.status().alarms)


def test_the_cleanup_command_is_told_the_directory_only_once_no_mount_is_in_it(
    lab, user, scratch, as_root
):
    machine, shared, go_on = lab.sshd(user=user), scratch / "shared", scratch / "go-on"
    shared.mkdir()
    leave_roots_folder(shared)
    unmount = f"[ ! -e {go_on} ] || {as_root} setpriv --reuid 0 umount .nodeyard/nodes/*/work/data"
    cleanup = f'{as_root} rm -rf "$NODEYARD_NODE_DIRECTORY"; {unmount} || true'
    client = lab.configure({"m1": machine.machine()}, cleanup=cleanup).start().client
    with client.lease("small") as lease:
        lease.run([str(as_root), "mkdir", "-p", "data", "build/secret"])
        call("mount", "--bind", shared, next(machine.nodes.glob("*/work/data")))
    lab.alarm("something is still mounted on")
    go_on.touch()
    lab.until_empty()
    assert ((shared / "build/secret").exists(), list(machine.home.rglob("secret"))) == (True, [])


def local_node_of(user):
    local = Local(user.home)
    node = local.launch()
    keeper = local.run(node, "sh", "-c", "touch own; echo $PPID")[1]
    call("kill", keeper)  # it is root's
    eventually(lambda: not is_running(keeper))
    call("chown", "-R", user.uid, f"{user.home}/")
    return local, node, Path(node.connection.details["directory"])


@pytest.mark.parametrize("owner", ["the user", "root"])
def test_a_local_node_with_roots_files_frees_its_cores_and_is_reported(user, owner):
    local, node, work = local_node_of(user)
    leave_roots_folder(work)
    if owner == "root":
        os.chown(work, 0, 0)
    with user.acting():
        local.deleter.delete(node)
        assert (local.launcher.list_instances(), list(user.home.rglob("secret"))) == ([], [])
        (alarm,) = local.driver.alarms()
    assert alarm.endswith(f"remove {work.parent}/*.leftovers as root")
    subprocess.run(f"rm -r {work.parent}/*.leftovers", shell=True, check=True)
    assert (local.driver.alarms(), os.listdir(work.parent)) == ([], [])


def test_a_mount_among_roots_files_is_not_handed_to_root_to_remove(user, scratch):
    local, node, work = local_node_of(user)
    (point := work / "build/my data").mkdir(parents=True)
    call("mount", "-t", "tmpfs", "data", point)
    with user.acting(), pytest.raises(DriverError, match=r"still mounted on .*/build/my data"):
        local.deleter.delete(node)
    assert os.listdir(work.parent) == [work.name]
