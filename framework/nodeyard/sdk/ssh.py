"""Running commands over SSH, with the OpenSSH client. The other end needs a POSIX `sh`."""

import tempfile
import time
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from functools import partial
from pathlib import Path

from nodeyard.sdk.errors import DriverError
from nodeyard.sdk.process import Command, Process, WindowSize
from nodeyard.sdk.records import Connection
from nodeyard.sdk.ssh_login import Client, Login
from nodeyard.sdk.ssh_process import GREETING, SSHProcess, Tunnel
from nodeyard.sdk.ssh_sharing import SharedLogin
from nodeyard.sdk.tcp import connect_tcp
from nodeyard.util import openssh

_CLOSE_SECONDS = 10.0

# This script lasts until its input is closed, so that a forward cannot outlive the server. sshd
# gives no reason when it refuses to forward to a socket, so the script then prints the likely one.
_KEEP_FORWARD = """
cat >/dev/null
if [ ! -S "$1" ]; then
    echo "there is no such socket"
elif [ ! -w "$1" ]; then
    echo "the user may not open it"
else
    grep -qF -e " $1" /proc/net/unix || printf 'nothing listens on it, or '
    echo "sshd forbids forwarding; see AllowStreamLocalForwarding and AllowTcpForwarding" \\
        "in its sshd_config, and the key's options in authorized_keys"
fi
"""


class SSH:
    """An SSH login to one machine.

    If `connection` has `host_keys`, the machine must present one; otherwise any key is accepted.
    `connection.details` may name a jump host with `jump_address`, `jump_port`, `jump_user` and
    `jump_host_keys` (one key a line). Without an `identity_file`, the SSH agent and the default
    keys of the server's user are tried. No OpenSSH config file is read.

    While sshd has too many logins under way, a login waits and tries again within its time-out.

    With `reuse`, the commands that this object starts share a login for up to ten minutes, so they
    start much sooner. A command then does not see that an earlier one has changed the user's
    groups. Call `close` when you no longer need such an object.
    """

    def __init__(
        self,
        connection: Connection,
        *,
        identity_file: Path | None = None,
        connect_timeout: float = 10.0,
        reuse: bool = False,
    ) -> None:
        """Raises ValueError if the address, the user or a host key is malformed."""
        self.connection = connection
        self.identity_file = identity_file
        self._hop = openssh.Hop.of(connection)
        self._login = Login(self._hop, identity_file, connect_timeout)
        self._shared = SharedLogin(self._login) if reuse else None

    def start(self, command: Command, timeout: float) -> Process:
        """Log in within `timeout` seconds and start the command, which has no time limit."""
        return SSHProcess(self._login, self._open, command, timeout)

    def open_terminal(self, command: Command, size: WindowSize, timeout: float) -> Process:
        """Like `start`, but the command runs in a terminal."""
        open_session = partial(self._open, options=["-tt", "-e", "none"])
        return SSHProcess(self._login, open_session, command, timeout, size)

    def connect(self, port: int, timeout: float) -> Process:
        """Log in within `timeout` seconds, and connect to a port on the machine's loopback."""
        deadline = time.monotonic() + timeout
        # Not every image can resolve the name `localhost`, and some servers listen on IPv6 only.
        try:
            return Tunnel(self._login.open_tunnel("127.0.0.1", port, timeout))
        except DriverError as error:
            if str(error).endswith("Connection refused"):
                with suppress(DriverError, TimeoutError):
                    return Tunnel(self._login.open_tunnel("::1", port, deadline - time.monotonic()))
            raise

    def connect_to_sshd(self, timeout: float) -> Process:
        """Connect to the machine's SSH server, so that another SSH client can log in."""
        hop = self._hop
        if hop.jump is None:
            return connect_tcp(hop.address, hop.port, timeout)
        jump = Login(hop.jump, self.identity_file, self._login.connect_timeout)
        return Tunnel(jump.open_tunnel(hop.address, hop.port, timeout))

    def close(self) -> None:
        """End a reused login, once the commands that use it have ended."""
        if self._shared:
            self._shared.close()

    @contextmanager
    def forward(self, path: str, timeout: float) -> Iterator[Path]:
        """Log in within `timeout` seconds, and yield a local Unix socket that leads to `path`.

        `path` is the absolute path of a Unix socket on the machine. If the machine refuses a
        connection, the local one is closed. An error that then leaves the block is replaced with
        a DriverError that gives the cause.
        """
        with tempfile.TemporaryDirectory(prefix="nodeyard-") as directory:
            local = Path(directory, "socket")
            keep = Command(argv=("sh", "-c", _KEEP_FORWARD, "sh", path))
            open_session = partial(self._open, options=openssh.forward_option(local, path))
            session = SSHProcess(self._login, open_session, keep, timeout)
            try:
                yield local
            except BaseException as error:
                if (cause := _end_forward(session)) and isinstance(error, Exception):
                    where = self._login.where
                    raise DriverError(f"cannot reach {path} on {where}: {cause}") from error
                raise
            _end_forward(session)

    def _open(self, line: str, timeout: float, options: Sequence[str] = ()) -> Client:
        deadline = time.monotonic() + timeout
        shared = None if options else self._shared
        if shared and (client := shared.open(line, GREETING, timeout)):
            return client
        client = self._login.open(line, deadline - time.monotonic(), options)
        client.read_until(GREETING, deadline)
        return client


def _end_forward(session: Process) -> str | None:
    """Close the session. If the machine refused a forwarded connection, return the cause."""
    with suppress(DriverError, TimeoutError):
        _, cause, log = session.collect(_CLOSE_SECONDS)
        if b"open failed" in log:
            return cause.decode(errors="replace").strip()
    return None
