"""Removing a node's working directory, in which a job may have left mounts or root's files."""

import os
import re
import subprocess
from contextlib import suppress
from pathlib import Path

from nodeyard.sdk import Context, DriverError, MountsRemain, remove_tree

LEFTOVERS = ".leftovers"
"""The suffix of a directory with files that the server's user could not remove."""


def remove(directory: Path, context: Context) -> None:
    try:
        while True:
            try:
                return _remove_or_set_aside(directory, context)
            except MountsRemain as error:
                # Unmounting can uncover more mounts, so repeat while it makes progress.
                if not [path for path in error.paths if _unmount(path, context)]:
                    raise
    except OSError as error:
        raise DriverError(f"cannot remove {directory}: {error}") from None


def _remove_or_set_aside(directory: Path, context: Context) -> None:
    try:
        remove_tree(directory)
    except PermissionError as error:
        # Root will be asked to remove what is left, so no mount may hide in it.
        if mounts := _mounts_in(directory):
            raise MountsRemain(mounts) from None
        # It stays in the same parent, because only its owner could move it to another.
        aside = directory.rename(directory.with_name(directory.name + LEFTOVERS))
        with suppress(PermissionError):
            aside.chmod(0)
        context.log.warning("a job left files that only root can remove in %s: %s", aside, error)


def _mounts_in(directory: Path) -> list[Path]:
    top, mounts = directory.resolve(), []
    with open("/proc/thread-self/mountinfo", "rb") as table:
        for line in table:
            # The kernel writes spaces, tabs, newlines and backslashes in octal.
            name = re.sub(rb"\\(\d{3})", lambda code: bytes([int(code[1], 8)]), line.split(b" ")[4])
            if (point := Path(os.fsdecode(name))).is_relative_to(top):
                mounts.append(point)
    return sorted(mounts)


def _unmount(path: Path, context: Context) -> bool:
    """Detach a mount, if the server's user may. The mounted files are not changed."""

    def succeeds(*argv: str) -> bool:
        with suppress(FileNotFoundError, PermissionError):  # the program is not on the PATH
            done = subprocess.run(
                [*argv, path.absolute()],
                stdin=subprocess.DEVNULL,
                capture_output=True,
                start_new_session=True,
                timeout=context.remaining(),
                check=False,
            )
            return done.returncode == 0
        return False

    # Make it private first, or the mounts below it would also be unmounted at their origin.
    if succeeds("mount", "--make-rprivate"):
        return succeeds("umount", "-l")
    return succeeds("fusermount3", "-uz") or succeeds("fusermount", "-uz")
