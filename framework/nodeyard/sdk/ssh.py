"""Running commands over SSH, with the OpenSSH client. The other end needs a POSIX `sh`."""

import math
import os
import re
import secrets
import shlex
import subprocess
import threading
from collections.abc import Generator, Iterator
from contextlib import suppress
from pathlib import Path
from signal import Signals

from nodeyard import openssh
from nodeyard.sdk.errors import AuthFailed, DriverError, Rejected, Unsupported
from nodeyard.sdk.pipes import Pipes
from nodeyard.sdk.process import Command, Process, Stream
from nodeyard.sdk.records import Connection

_VARIABLE = re.compile(r"[A-Za-z_][A-Za-z0-9_]*")
_SIGNAL_SECONDS = 10.0

# This comes over stdin, so that no login shell parses it and `ps` shows no variable's value.
# The marks give the pid to signal, tell the command's status from ssh's own 255, and end the
# output although a child that was left behind keeps it open.
_WRAPPER = """\
trap : HUP INT QUIT TERM USR1 USR2 PIPE
exec 3>&2 2>/dev/null
mark() {{ printf '\\001{token} %s\\n' "$1"; printf '\\001{token} %s\\n' "$1" >&3; }}
mark $$
({exports}exec 2>&3 3>&-; exec {command})
mark $?
"""


class SSH:
    """A way to log in to a machine.

    If `connection` has `host_keys`, the machine must show one of them; with none, any key is
    taken. `connection.details` may name a jump host: `jump_address`, `jump_port`, `jump_user`
    and `jump_host_keys`, one to a line. Without an `identity_file`, the agent and the default
    keys of the server's user are tried. No OpenSSH config file is read.
    """

    def __init__(
        self,
        connection: Connection,
        *,
        identity_file: Path | None = None,
        connect_timeout: float = 10.0,
    ) -> None:
        """Raises ValueError for an address, a user or a key that cannot be one."""
        self.connection = connection
        settings = ["BatchMode=yes", f"ConnectTimeout={math.ceil(connect_timeout)}"]
        settings += ["ServerAliveInterval=15", "ServerAliveCountMax=4"]
        options = ["-F", os.devnull, *(word for each in settings for word in ("-o", each))]
        if identity_file:
            options += [*openssh.identity_option(identity_file), "-o", "IdentitiesOnly=yes"]
        self._line = openssh.Hop.of(connection).command_line([*options, "-T"], options)

    def start(self, command: Command, timeout: float) -> Process:
        """Log in within `timeout` seconds, and start the command. It may then take any time."""
        where = f"{self.connection.address} port {self.connection.port or 22}"
        return _SSHProcess(self._line, where, command, timeout)


class _Output:
    """One stream of the wrapper: noise from logging in, a mark, the command's output, a mark."""

    def __init__(self, token: str) -> None:
        self.noise = b""
        self.marks: list[int] = []
        self._sign = b"\x01%s " % token.encode()
        self._held = b""

    def feed(self, data: bytes) -> bytes:
        """Return the part of `data` that is surely the command's."""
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
    def __init__(self, line: list[str], where: str, command: Command, timeout: float) -> None:
        token = secrets.token_hex(12)
        script = os.fsencode(_script(command, token))
        self._line = line
        self._where = where
        self._killed = False
        self._streams = {stream: _Output(token) for stream in Stream}
        self._early: list[tuple[Stream, bytes]] = []
        reader = f"exec sh -c 'eval \"$(dd bs=1 count={len(script)} 2>/dev/null)\"'"
        self._pipes = Pipes()
        self._client = _spawn([*line, reader], self._pipes)
        self._chunks = self._read()
        alarm = threading.Timer(timeout, self._give_up)
        alarm.daemon = True
        alarm.start()
        try:
            self._pipes.write(script)
            for stream, data in self._chunks:
                self._early.append((stream, data))
                if self._has_marks(1):
                    return
        finally:
            alarm.cancel()
        raise self._login_failure()

    def write(self, data: bytes) -> None:
        self._pipes.write(data)

    def close_input(self) -> None:
        self._pipes.close_input()

    def output(self) -> Iterator[tuple[Stream, bytes]]:
        try:
            yield from (chunk for chunk in self._early if chunk[1])
            yield from (chunk for chunk in self._chunks if chunk[1])
        finally:
            self._chunks.close()

    def wait(self) -> int:
        if self._has_marks(2):
            return self._streams[Stream.STDOUT].marks[1]
        if self._killed:
            return 128 + Signals.SIGKILL
        raise DriverError(f"the SSH session with {self._where} was cut off")

    def signal(self, signal: Signals) -> None:
        if self._has_marks(2) or self._client.returncode is not None:
            return
        self._killed |= signal is Signals.SIGKILL
        # The OpenSSH client cannot send a signal, so a second login does. sshd gives each
        # session a process group, which the wrapper leads.
        pid = self._streams[Stream.STDOUT].marks[0]
        kill = f"exec sh -c 'kill -s {signal.name.removeprefix('SIG')} -- -{pid}'"
        with suppress(subprocess.TimeoutExpired):
            subprocess.run(
                [*self._line, kill],
                stdin=subprocess.DEVNULL,
                capture_output=True,
                env=_environment(),
                start_new_session=True,
                timeout=_SIGNAL_SECONDS,
                check=False,
            )
        if self._killed:
            self._give_up()

    def _give_up(self) -> None:
        self._killed = True
        _kill(self._client)

    def _has_marks(self, count: int) -> bool:
        return all(len(output.marks) >= count for output in self._streams.values())

    def _read(self) -> Generator[tuple[Stream, bytes], None, None]:
        chunks = self._pipes.output()
        try:
            for stream, data in chunks:
                yield stream, self._streams[stream].feed(data)
                if self._has_marks(2):
                    return
        finally:
            _kill(self._client)
            self._client.wait()
            chunks.close()

    def _login_failure(self) -> Exception:
        where = self._where
        if self._killed:
            return TimeoutError(f"no SSH login to {where} in time")
        noise = self._streams[Stream.STDERR].noise.decode(errors="replace")
        if "Host key verification failed" in noise:
            return AuthFailed(f"the host key of {where}, or of its jump host, is not a pinned one")
        cause = " ".join(noise.split())[-500:] or "the session ended at once"
        kind = AuthFailed if "Permission denied" in noise else DriverError
        return kind(f"no SSH login to {where}: {cause}")


def _script(command: Command, token: str) -> str:
    for name in command.env:
        if not _VARIABLE.fullmatch(name):
            raise Rejected(f"over SSH, {name!r} cannot be the name of a variable")
    exports = "".join(f"export {name}={shlex.quote(text)}; " for name, text in command.env.items())
    return _WRAPPER.format(token=token, exports=exports, command=shlex.join(command.argv))


def _environment() -> dict[str, str]:
    kept = {
        name: os.environ[name] for name in ("PATH", "HOME", "SSH_AUTH_SOCK") if name in os.environ
    }
    return kept | {"SHELL": "/bin/sh"}  # ssh runs the way to a jump host through it


def _spawn(argv: list[str], pipes: Pipes) -> subprocess.Popen[bytes]:
    with pipes.connect() as (stdin, stdout, stderr):
        try:
            return subprocess.Popen(
                argv,
                stdin=stdin,
                stdout=stdout,
                stderr=stderr,
                env=_environment(),
                start_new_session=True,  # a Ctrl-C is for the command, and is passed on
            )
        except FileNotFoundError:
            raise Unsupported("the program `ssh` is missing; install the OpenSSH client") from None


def _kill(client: subprocess.Popen[bytes]) -> None:
    """Kill ssh, and the second one that leads through a jump host and shares its stderr."""
    if client.returncode is None:
        with suppress(ProcessLookupError, PermissionError):
            os.killpg(client.pid, Signals.SIGKILL)
