"""Namespaces for one test, so that its mounts, user and network exist nowhere else. Needs root."""

import ctypes
import os
import tempfile
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass
from pathlib import Path

from tests.support.installing import call

_CLONE_FS, _CLONE_NEWNS, _CLONE_NEWNET = 0x200, 0x20000, 0x40000000
_UID = 61234


@dataclass
class User:
    name: str
    uid: int
    home: Path

    @contextmanager
    def acting(self):
        """Give this process the user's rights, and no more."""
        os.setresuid(self.uid, self.uid, 0)
        try:
            yield
        finally:
            os.setresuid(0, 0, 0)


@contextmanager
def private_mounts():
    """Move this thread, and the processes that it starts, into a new mount namespace.

    Yields an empty directory that all users can reach, on a file system that ends with it.
    """
    libc = ctypes.CDLL(None, use_errno=True)
    with ExitStack() as undo:
        scratch = Path(tempfile.mkdtemp())
        undo.callback(scratch.rmdir)
        undo.callback(os.chdir, os.getcwd())
        original = undo.enter_context(open("/proc/thread-self/ns/mnt"))
        assert libc.unshare(_CLONE_NEWNS) == 0, "these tests need root"
        try:
            call("mount", "--make-rprivate", "/")
            call("mount", "-t", "tmpfs", "-o", "mode=755", "scratch", scratch)
            yield scratch
        finally:
            assert libc.unshare(_CLONE_FS) == libc.setns(original.fileno(), _CLONE_NEWNS) == 0


@contextmanager
def private_network():
    """Move this thread, and the processes that it starts, into a network with only loopback."""
    libc = ctypes.CDLL(None, use_errno=True)
    with open("/proc/thread-self/ns/net") as original:
        assert libc.unshare(_CLONE_NEWNET) == 0, "these tests need root"
        try:
            call("ip", "link", "set", "lo", "up")
            yield
        finally:
            assert libc.setns(original.fileno(), _CLONE_NEWNET) == 0


def open_to_all(scratch, paths):
    """Inside `private_mounts`, let every user reach these directories, as if they were in /opt.

    Whatever else is in their private parent directories is hidden.
    """
    for number, path in enumerate(paths):
        (scratch / str(number)).mkdir()
        call("mount", "--bind", path, scratch / str(number))
    for number, path in enumerate(paths):
        for parent in reversed(path.parents):
            if parent.exists() and not parent.stat().st_mode & 0o001:
                call("mount", "-t", "tmpfs", "-o", "mode=755", "cover", parent)
        path.mkdir(parents=True, exist_ok=True)
        call("mount", "--bind", scratch / str(number), path)


def add_user(scratch, home="home"):
    """Make a user inside `private_mounts`, whose home is reached through a symbolic link."""
    real = scratch / "disk" / home
    (real / ".ssh").mkdir(parents=True)
    (real / ".ssh/authorized_keys").touch()
    call("chown", "-R", f"{_UID}:{_UID}", real)
    user = User("throwaway", _UID, scratch / "login")
    user.home.symlink_to(real)
    entry = f"{user.name}:*:{_UID}:{_UID}::{user.home}:/bin/bash\n"
    (scratch / "passwd").write_text(Path("/etc/passwd").read_text() + entry)
    call("mount", "--bind", scratch / "passwd", "/etc/passwd")
    return user
