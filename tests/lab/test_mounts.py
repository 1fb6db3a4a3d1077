"""No clean-up crosses a mount. Each test has a mount namespace of its own."""

import os
import tempfile
from contextlib import ExitStack, suppress
from pathlib import Path

import pytest

from nodeyard.client import APIError, LeaseLost
from nodeyard.client.tar_extraction import unpack
from nodeyard.runtime.images.files import ImageFiles
from nodeyard.sdk import DriverError
from nodeyard.testing import Server
from tests.support.installing import call
from tests.support.local import Local
from tests.support.mounts import add_user, private_mounts
from tests.support.processes import PATIENCE, eventually
from tests.support.static import Lab

ODD = "a b\t\\c\\040*[é]'\n"
# What a job does in its working directory, with the shared folder as $1 and ODD as $2.
JOBS = {
    "a folder": 'mkdir -p deep/data; mount --bind "$1" deep/data',
    "odd characters": 'mkdir -p "$2/$2"; mount --bind "$1" "$2/$2"',
    "a file": 'touch file; mount --bind "$1/file" file',
    "the workspace itself": 'mount --bind "$1" "$PWD"',
    "one over another": 'mkdir -p a/b; mount --bind "$1" a/b; mount --bind "$1" a',
    "with the mounts below it": 'mkdir a; mount --rbind "$1" a',
}


class Shared:
    """A folder on the same file system as the nodes, with another mounted below it."""

    def __init__(self, path, uid=0):
        self.path = path
        for name in ("locked", "below", "work"):
            (path / name).mkdir(parents=True)
        # As systemd has it: what is unmounted in a copy of this mount is unmounted here too.
        call("mount", "--bind", "--make-shared", path, path)
        call("mount", "-t", "tmpfs", "below", path / "below")
        for name in ("file", "marks", "locked/file", "below/file", "work/file"):
            (path / name).write_text("precious")
        call("chown", "-R", uid, path)
        (path / "locked").chmod(0o500)
        self._before = self._contents()

    def is_intact(self):
        return self._contents() == self._before

    def _contents(self):
        return {each: each.stat().st_mode for each in self.path.rglob("*")}


@pytest.fixture
def scratch():
    with private_mounts() as directory:
        yield directory


@pytest.fixture
def lab(scratch, yard):
    with ExitStack() as opened:
        yield Lab(yard, opened)


@pytest.mark.parametrize("job", JOBS)
def test_a_local_node_goes_and_what_was_mounted_in_it_stays(scratch, job):
    (scratch / ODD).mkdir()
    (scratch / "link").symlink_to(ODD)
    shared, local = Shared(scratch / "shared"), Local(scratch / "link")
    node = local.launch()
    assert local.run(node, "sh", "-ec", JOBS[job], "sh", str(shared.path), ODD)[0] == 0
    try:
        local.deleter.delete(node)
    finally:
        assert shared.is_intact()
    assert list((scratch / ODD).glob("*/*")) == []


def test_a_local_node_with_a_mount_that_cannot_be_detached_is_an_alarm_until_it_can(scratch):
    user = add_user(scratch)
    shared, local = Shared(scratch / "shared", user.uid), Local(user.home)
    node = local.launch()
    script = "mkdir -p data locked/in; touch secret locked/in/file; chmod 0 locked/in locked"
    keeper = local.run(node, "sh", "-ec", f"{script}; echo $PPID")[1]
    call("kill", keeper)  # it is root's
    eventually(lambda: local.launcher.list_instances()[0].state != "running")
    call("chown", "-R", user.uid, f"{user.home}/")
    work = Path(node.connection.details["directory"])
    call("mount", "--bind", shared.path, work / "data")

    with user.acting(), pytest.raises(DriverError):
        local.deleter.delete(node)
    assert (shared.is_intact(), os.listdir(work)) == (True, ["data"])
    (alarm,) = local.driver.alarms()
    assert alarm.endswith(f"something is still mounted on {work}/data")

    call("umount", work / "data")
    with user.acting():
        local.deleter.delete(node)
    assert (local.launcher.list_instances(), local.driver.alarms()) == ([], [])


def test_a_static_node_goes_and_what_was_mounted_in_it_stays(lab, scratch):
    shared, machine = Shared(scratch / "shared"), lab.sshd()
    (scratch / ODD).mkdir()
    machine.nodes.parent.symlink_to(scratch / ODD)
    client = lab.configure({"m1": machine.machine()}).start().client
    node_directory = 'cd -P ..; d=$(pwd -P); cd /; test -e "$d/marker"'
    jobs = JOBS | {
        "its home": 'test "${HOME%/*}" -ef ..; mount --bind "$1" "$HOME"',
        "the node's directory": f'{node_directory}; mount --bind "$1" "$d"',
        "a link for the node's directory": f'{node_directory}; rm -r "$d"; ln -s "$1" "$d"',
    }
    for name, job in jobs.items():
        # A job that replaces its node's directory takes its own spool away, and so is lost.
        lost = [APIError, LeaseLost] if node_directory in job else []
        with suppress(*lost), client.lease("small", queue_timeout=PATIENCE) as lease:
            assert lease.run(["sh", "-ec", job, "sh", str(shared.path), ODD]).status == 0, name
        eventually(lambda: not list(machine.nodes.iterdir()) or not shared.is_intact())
        assert shared.is_intact(), name


def test_a_static_machine_is_quarantined_while_a_mount_cannot_be_detached(lab, scratch):
    user = add_user(scratch, home=ODD)
    shared, machine = Shared(scratch / "shared", user.uid), lab.sshd(user=user)
    client = lab.configure({"m1": machine.machine()}).start().client
    with client.lease("small") as lease:
        lease.run(["mkdir", "my data"])
        (point,) = machine.nodes.glob("*/work/my data")
        call("mount", "--bind", shared.path, point)  # as the job might, with sudo

    alarm = lab.alarm("machine m1 is quarantined")
    assert shared.is_intact()
    assert "something is still mounted on" in alarm
    assert "/work/my data" in alarm
    waiting = client.create_lease("small", wait=1)
    assert waiting.state == "pending"

    call("umount", point)
    assert client.get_lease(waiting.id, wait=PATIENCE).state == "active"
    assert shared.is_intact()


def test_a_builds_folder_is_emptied_but_for_its_mounts(scratch, caplog):
    shared, files = Shared(scratch / "shared"), ImageFiles(scratch)
    image = files.path(files.new_folder())
    image.touch()
    (point := image.with_name("chroot")).mkdir()
    call("mount", "--bind", shared.path, point)

    files.discard_all_but(())
    assert (shared.is_intact(), image.exists()) == (True, False)
    assert f"something is still mounted on {point}" in caplog.text

    call("umount", point)
    files.discard_all_but(())
    assert not image.parent.exists()


def test_a_server_for_tests_leaves_what_is_mounted_in_its_state(scratch, monkeypatch):
    monkeypatch.setattr(tempfile, "tempdir", str(scratch))
    shared, server = Shared(scratch / "shared"), Server()
    (point := server.driver("sandbox").context.state_dir / "data").mkdir(parents=True)
    call("mount", "--bind", shared.path, point)
    with pytest.raises(OSError, match="something is still mounted on"):
        server.close()
    assert shared.is_intact()


def test_a_builds_image_goes_although_the_build_left_files_that_only_root_can_remove(scratch):
    user = add_user(scratch)
    files = ImageFiles(user.home)
    with user.acting():
        image = files.path(folder := files.new_folder())
    for name in ("a", image.name, "z"):
        image.with_name(name).touch()
        image.with_name(f"{name}.d").mkdir()
        (image.with_name(f"{name}.d") / "manifest").touch()
    with user.acting():
        files.discard(folder)
    assert sorted(os.listdir(image.parent)) == ["a.d", f"{image.name}.d", "z.d"]


def test_read_only_directories_are_copied_again_and_again_without_root(lab, scratch):
    user = add_user(scratch)
    source = scratch / "tree"
    (source / "locked/inner").mkdir(parents=True)
    (source / "locked/inner/file").write_text("text")
    call("chmod", "-R", "a-w", source)
    call("tar", "-cf", scratch / "archive", "-C", source, ".")
    client = lab.configure({"m1": lab.sshd(user=user).machine()}).start().client
    with client.lease("small") as lease:
        for _ in range(2):
            client.copy_in(lease.node.id, str(source), ".")
            with user.acting(), open(scratch / "archive", "rb") as archive:
                unpack(archive, user.home / "copy")
        look = ["stat", "-c", "%a", "locked", "locked/inner", "locked/inner/file"]
        on_node = lease.run(["sh", "-c", 'cd tree && "$@"', "sh", *look]).stdout.decode()
    assert on_node == call(*look, cwd=user.home / "copy") == "555\n555\n444\n"
