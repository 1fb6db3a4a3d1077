"""`nodeyard node ssh`: running the user's own OpenSSH client against a node."""

import shlex
import subprocess
import tempfile
from collections.abc import Sequence
from pathlib import Path

from nodeyard.cli.failures import BadInput, Failure, interrupt_on_signals
from nodeyard.client import Client
from nodeyard.util import openssh


def make_key(path: Path) -> str:
    """Make a key pair, and return its public half."""
    path.unlink(missing_ok=True)
    argv = ["ssh-keygen", "-q", "-t", "ed25519", "-N", "", "-C", "", "-f", str(path)]
    if subprocess.run(argv, stdin=subprocess.DEVNULL, check=False).returncode:
        raise Failure("ssh-keygen could not make a key")
    return path.with_suffix(".pub").read_text()


def open_shell(
    client: Client, node_id: str, command: Sequence[str], identities: Sequence[Path]
) -> int:
    """Return the exit status of ssh."""
    for path in identities:
        if not path.is_file():
            raise BadInput(f"--identity: there is no file {path}")
    connection = client.get_node(node_id).connection
    if connection is None or connection.type != "ssh":
        raise Failure(f"node {node_id} has no SSH; try `nodeyard node shell {node_id}`")
    interrupt_on_signals()
    with tempfile.TemporaryDirectory(prefix="nodeyard-") as directory:
        key = Path(directory, "key")
        for_jump = [
            word for path in identities for word in openssh.identity_option(path.absolute())
        ]
        # Offer only the new key. On a shared machine, another key might log in outside the node.
        only_this_key = ["-o", "IdentitiesOnly=yes", "-o", "IdentityAgent=none"]
        for_node = [*openssh.identity_option(key), *only_this_key]
        try:
            line = openssh.Hop.of(connection).command_line(for_node, for_jump)
        except ValueError as error:
            raise Failure(f"the connection of node {node_id} cannot be used: {error}") from None
        client.add_ssh_keys(node_id, [make_key(key)])
        status = subprocess.run([*line, *([shlex.join(command)] if command else [])], check=False)
    return status.returncode if status.returncode >= 0 else 128 - status.returncode
