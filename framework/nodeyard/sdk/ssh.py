"""Running commands over SSH, with the OpenSSH client. The other end needs a POSIX `sh`."""

import os
import re
import secrets
import shlex
import tempfile
import threading
import time
from collections.abc import Generator, Iterator, Sequence
from contextlib import closing, contextmanager, suppress
from pathlib import Path
from signal import Signals

from nodeyard.sdk.errors import DriverError, Rejected
from nodeyard.sdk.process import Command, Process, Stream, watchdog
from nodeyard.sdk.records import Connection
from nodeyard.sdk.ssh_login import Login
from nodeyard.util import openssh

_VARIABLE = re.compile(r"[A-Za-z_][A-Za-z0-9_]*")
_SIGNAL_SECONDS = 30.0
_CLOSE_SECONDS = 10.0

# This script wraps each command. It is sent over stdin, so that no login shell parses it and `ps`
# shows no variable's value. Its marks carry the pid to signal and the exit status, which differs
# from ssh's own 255. The last mark ends the output even if a leftover child keeps it open.
_WRAPPER = """\
trap : HUP INT QUIT ABRT ALRM TERM USR1 USR2 PIPE
exec 3>&2 2>/dev/null
mark() {{ printf '\\001{token} %s\\n' "$1"; printf '\\001{token} %s\\n' "$1" >&3; }}
mark $$
({exports}exec 2>&3 3>&-; exec {command})
mark $?
"""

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
    """

    def __init__(
        self,
        connection: Connection,
        *,
        identity_file: Path | None = None,
        connect_timeout: float = 10.0,
    ) -> None:
        """Raises ValueError if the address, the user or a host key is malformed."""
        self.connection = connection
        self.identity_file = identity_file
        self._login = Login(openssh.Hop.of(connection), identity_file, connect_timeout)

    def start(self, command: Command, timeout: float) -> Process:
        """Log in within `timeout` seconds and start the command, which has no time limit."""
        return _SSHProcess(self._login, command, timeout)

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
            session = _SSHProcess(self._login, keep, timeout, openssh.forward_option(local, path))
            try:
                yield local
            except BaseException as error:
                if (cause := _end_forward(session)) and isinstance(error, Exception):
                    where = self._login.where
                    raise DriverError(f"cannot reach {path} on {where}: {cause}") from error
                raise
            _end_forward(session)


def _end_forward(session: Process) -> str | None:
    """Close the session. If the machine refused a forwarded connection, return the cause."""
    with suppress(DriverError, TimeoutError):
        _, cause, log = session.collect(_CLOSE_SECONDS)
        if b"open failed" in log:
            return cause.decode(errors="replace").strip()
    return None


class _Output:
    """Parses one stream of the wrapper: login noise, a mark, the command's output and a mark."""

    def __init__(self, token: str) -> None:
        self.noise = b""
        self.marks: list[int] = []
        self._sign = b"\x01%s " % token.encode()
        self._held = b""

    def feed(self, data: bytes) -> bytes:
        """Return the part of `data` that is certain to be the command's own output."""
        data, self._held, own = self._held + data, b"", b""
        while data and len(self.marks) < 2:
            before, sign, after = data.partition(self._sign)
            number, newline, data = after.partition(b"\n")
            if not sign and (start := before.rfind(b"\x01", -len(self._sign))) >= 0:
                if self._sign.startswith(before[start:]):
                    before, self._held = before[:start], before[start:]
            elif not newline:
                self._held = sign + number
            if self.marks:
                own += before
            else:
                self.noise = (self.noise + before)[-4096:]
            if newline:
                self.marks.append(int(number))
        return own


class _SSHProcess(Process):
    def __init__(
        self, login: Login, command: Command, timeout: float, options: Sequence[str] = ()
    ) -> None:
        token, deadline = secrets.token_hex(12), time.monotonic() + timeout
        script = os.fsencode(_script(command, token))
        self._login = login
        self._killed = False
        """Whether the machine confirmed a SIGKILL, which also kills the wrapper script."""
        self._signalling = threading.Lock()
        self._streams = {stream: _Output(token) for stream in Stream}
        self._early: list[tuple[Stream, bytes]] = []
        reader = f"exec sh -c 'eval \"$(dd bs=1 count={len(script)} 2>/dev/null)\"'"
        self._client = login.open(reader, timeout, options)
        self._chunks = self._read()
        with watchdog(deadline - time.monotonic(), self._client.kill) as late:
            self.write(script)
            for stream, data in self._chunks:
                self._early.append((stream, data))
                if self._has_marks(1):
                    return
        if late.is_set():
            raise TimeoutError(f"no SSH login to {login.where} in time")
        noise = b"\n".join(output.noise for output in self._streams.values())
        raise DriverError(login.failure(self._client.log + noise.decode(errors="replace")))

    def write(self, data: bytes) -> None:
        self._client.pipes.write(data)

    def close_input(self) -> None:
        self._client.pipes.close_input()

    def output(self) -> Iterator[tuple[Stream, bytes]]:
        try:
            yield from (chunk for chunk in self._early if chunk[1])
            yield from (chunk for chunk in self._chunks if chunk[1])
        finally:
            self._chunks.close()

    def wait(self) -> int:
        if self._has_marks(2):
            return self._streams[Stream.STDOUT].marks[1]
        with self._signalling:  # the session may end before the kill is confirmed
            if self._killed:
                return 128 + Signals.SIGKILL
        raise DriverError(
            f"the SSH session with {self._login.where} was cut off, "
            "so the command's result is unknown"
        )

    def signal(self, signal: Signals) -> None:
        if self._has_marks(2) or self._client.process.returncode is not None:
            return
        if signal is not Signals.SIGKILL:
            self._deliver(signal)
            return
        with self._signalling:
            self._killed = self._killed or self._deliver(signal)
            self._client.kill()

    def _deliver(self, signal: Signals) -> bool:
        # The OpenSSH client cannot send a signal, so a second login does. sshd gives each
        # session a process group, which the wrapper leads.
        pid = self._streams[Stream.STDOUT].marks[0]
        kill = f"exec sh -c 'kill -s {signal.name.removeprefix('SIG')} -- -{pid}'"
        deadline = time.monotonic() + _SIGNAL_SECONDS
        try:
            client = self._login.open(kill, _SIGNAL_SECONDS, urgent=True)
        except (DriverError, TimeoutError):
            return False
        with closing(client), watchdog(deadline - time.monotonic(), client.kill):
            client.pipes.close_input()
            for _ in client.chunks:
                pass
            return client.process.wait() == 0

    def _has_marks(self, count: int) -> bool:
        return all(len(output.marks) >= count for output in self._streams.values())

    def _read(self) -> Generator[tuple[Stream, bytes], None, None]:
        with closing(self._client):
            for stream, data in self._client.chunks:
                yield stream, self._streams[stream].feed(data)
                if self._has_marks(2):
                    return


def _script(command: Command, token: str) -> str:
    for name in command.env:
        if not _VARIABLE.fullmatch(name):
            raise Rejected(f"over SSH, {name!r} cannot be the name of a variable")
    exports = "".join(f"export {name}={shlex.quote(text)}; " for name, text in command.env.items())
    return _WRAPPER.format(token=token, exports=exports, command=shlex.join(command.argv))
