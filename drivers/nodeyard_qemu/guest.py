"""Commands that the driver itself runs in a guest."""

from pathlib import Path

from nodeyard.sdk import SSH, Command, Connection, Rejected
from nodeyard_qemu.shell import complaint

_AS_ROOT = '[ "$(id -u)" = 0 ] || set -- sudo -n -- "$@"; exec "$@"'


def login(connection: Connection, key: Path) -> SSH:
    # An emulated guest that is busy can take this long to answer.
    is_emulated = connection.details["accelerator"] == "tcg"
    return SSH(connection, identity_file=key, connect_timeout=30 if is_emulated else 10)


def run_as_root(ssh: SSH, *argv: str, timeout: float) -> None:
    """Raises Rejected if the guest was reached, but the command failed there."""
    process = ssh.start(Command(argv=("sh", "-c", _AS_ROOT, "sh", *argv)), timeout)
    status, _, errors = process.collect(timeout)
    if status:
        raise Rejected(complaint(status, errors))
