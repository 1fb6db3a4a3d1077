"""Runs host.sh on a host, which is either the server's own machine or reached over SSH."""

import os
import subprocess
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from functools import cache, partial
from importlib import resources
from pathlib import Path
from typing import IO

from nodeyard.sdk import SSH, Command, DriverError, Rejected
from nodeyard_qemu.records import Location

_LOGIN_SECONDS = 20.0
_REFUSED = 3


class Unreachable(DriverError):
    """No login to the host worked, so the script has read none of its input."""


@cache
def script(name: str) -> str:
    return resources.files("nodeyard_qemu").joinpath(name).read_text("utf-8")


def complaint(status: int, errors: bytes) -> str:
    return " ".join(errors.decode(errors="replace").split())[-500:] or f"exit status {status}"


class Shell:
    def __init__(self, location: Location, identity_file: Path | None, state_dir: Path) -> None:
        link = location.connection
        self._ssh = SSH(link, identity_file=identity_file) if link else None
        self._directory = location.directory or str(state_dir.absolute() / "host")

    def run(self, *arguments: str, timeout: float, stdin: IO[bytes] | None = None) -> str:
        """Return the script's output. Raise Rejected if it refused, and so changed nothing."""
        argv = ("sh", "-c", script("host.sh"), "sh", self._directory, *arguments)
        run = partial(_over_ssh, self._ssh) if self._ssh else _locally
        status, output, errors = run(argv, timeout, stdin)
        if status:
            raise (Rejected if status == _REFUSED else DriverError)(complaint(status, errors))
        return output.decode(errors="replace")

    @contextmanager
    def socket(self, vm: str, name: str, timeout: float) -> Iterator[str]:
        """Yield a path on this machine that leads to one of a running VM's Unix sockets."""
        path = f"{self.run('locate', vm, timeout=timeout).strip()}/{name}"
        if self._ssh is None:
            yield path
        else:
            with self._ssh.forward(path, timeout) as forwarded:
                yield str(forwarded)


def _locally(
    argv: Sequence[str], timeout: float, stdin: IO[bytes] | None
) -> tuple[int, bytes, bytes]:
    try:
        done = subprocess.run(
            argv,
            stdin=stdin or subprocess.DEVNULL,
            capture_output=True,
            env={"PATH": os.environ.get("PATH", os.defpath)},  # the rest may hold secrets
            start_new_session=True,  # Ctrl-C must not interrupt a change half way
            timeout=timeout,
            check=False,
        )
    except subprocess.TimeoutExpired:
        raise TimeoutError(f"the host did not answer within {timeout:.3g}s") from None
    return done.returncode, done.stdout, done.stderr


def _over_ssh(
    ssh: SSH, argv: Sequence[str], timeout: float, stdin: IO[bytes] | None
) -> tuple[int, bytes, bytes]:
    try:
        process = ssh.start(Command(argv=tuple(argv)), min(timeout, _LOGIN_SECONDS))
    except (DriverError, TimeoutError) as error:
        raise Unreachable(str(error)) from None
    while stdin and (chunk := stdin.read(1 << 20)):
        process.write(chunk)
    return process.collect(timeout)
