"""A command, a terminal or a TCP connection that an OpenSSH client carries."""

import os
import re
import secrets
import shlex
import threading
import time
from collections.abc import Callable, Generator, Iterator
from contextlib import closing
from signal import Signals

from nodeyard.sdk.errors import DriverError, Rejected
from nodeyard.sdk.process import Command, Process, Stream, WindowSize, watchdog
from nodeyard.sdk.ssh_login import Client, Login
from nodeyard.util.marks import MarkedStream

GREETING = "nodeyard: the session has begun"

Open = Callable[[str, float], Client]
"""Runs a command line within a time-out, and returns once that has printed GREETING."""

_VARIABLE = re.compile(r"[A-Za-z_][A-Za-z0-9_]*")
_SIGNAL_SECONDS = 30.0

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

# A terminal has one stream. It must neither echo nor edit the script, so it starts in raw mode.
_RAW_MODE = "nodeyard_modes=$(stty -g) && stty raw -echo || exit; "
_TERMINAL_WRAPPER = """\
trap : INT QUIT ABRT ALRM TERM USR1 USR2 PIPE TSTP
stty "$nodeyard_modes"
stty rows {size.rows} cols {size.columns}
exec 3>&2 2>/dev/null
printf '\\001{token} %s %s\\n' $$ "$(tty)"
({exports}exec 2>&3 3>&-; exec {command})
printf '\\001{token} %s\\n' $?
"""


class Output:
    """Parses one stream of the wrapper: login noise, a mark, the command's output and a mark."""

    def __init__(self, token: str) -> None:
        self.noise = b""
        self.marks: list[str] = []
        self._stream = MarkedStream(token)

    def feed(self, data: bytes) -> bytes:
        """Return the part of `data` that is certain to be the command's own output."""
        own = b""
        for part in self._stream.feed(data):
            if isinstance(part, str):
                self.marks.append(part)
            elif not self.marks:
                self.noise = (self.noise + part)[-4096:]
            elif len(self.marks) == 1:
                own += part
        return own


class SSHProcess(Process):
    def __init__(
        self,
        login: Login,
        open_session: Open,
        command: Command,
        timeout: float,
        size: WindowSize | None = None,
    ) -> None:
        """With a `size`, `open_session` must ask for a terminal."""
        token, deadline = secrets.token_hex(12), time.monotonic() + timeout
        script = os.fsencode(_script(command, token, size))
        self._login = login
        self._killed = False
        """Whether the machine confirmed a SIGKILL, which also kills the wrapper script."""
        self._signalling = threading.Lock()
        self._streams = {stream: Output(token) for stream in Stream}
        self._marked = [self._streams[Stream.STDOUT]] if size else list(self._streams.values())
        self._early: list[tuple[Stream, bytes]] = []
        read = f'eval "$(dd bs=1 count={len(script)} 2>/dev/null)"'
        reader = f"exec sh -c '{_RAW_MODE if size else ''}echo {GREETING}; {read}'"
        self._client = open_session(reader, timeout)
        self._chunks = self._read()
        with watchdog(deadline - time.monotonic(), self._client.kill) as late:
            self.write(script)
            for stream, data in self._chunks:
                self._early.append((stream, data))
                if self._has_marks(1):
                    pid, _, self._terminal = self._marked[0].marks[0].partition(" ")
                    self._pid = int(pid)
                    return
        if late.is_set() or time.monotonic() >= deadline:
            raise TimeoutError(f"no SSH login to {login.where} in time")
        noise = b"\n".join(output.noise for output in self._streams.values())
        log = self._client.log.replace(GREETING, "")
        raise DriverError(login.failure(log + noise.decode(errors="replace")))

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
            return int(self._marked[0].marks[1])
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
        # sshd gives each session a process group, which the wrapper leads.
        kill = f"kill -s {signal.name.removeprefix('SIG')} -- -{self._pid}"
        if signal is not Signals.SIGKILL:
            self._run_beside(kill)
            return
        with self._signalling:
            self._killed = self._killed or self._run_beside(kill)
            self._client.kill()

    def resize(self, size: WindowSize) -> None:
        if re.fullmatch(r"/dev/[\w/]+", self._terminal) and not self._has_marks(2):
            self._run_beside(f"stty rows {size.rows} cols {size.columns} <{self._terminal}")

    def _run_beside(self, script: str) -> bool:
        """Run a script through a second login, for what the OpenSSH client cannot send."""
        deadline = time.monotonic() + _SIGNAL_SECONDS
        try:
            client = self._login.open(f"exec sh -c '{script}'", _SIGNAL_SECONDS, urgent=True)
        except (DriverError, TimeoutError):
            return False
        with closing(client), watchdog(deadline - time.monotonic(), client.kill):
            client.pipes.close_input()
            for _ in client.chunks:
                pass
            return client.process.wait() == 0

    def _has_marks(self, count: int) -> bool:
        return all(len(output.marks) >= count for output in self._marked)

    def _read(self) -> Generator[tuple[Stream, bytes], None, None]:
        with closing(self._client):
            for stream, data in self._client.chunks:
                yield stream, self._streams[stream].feed(data)
                if self._has_marks(2):
                    return


class Tunnel(Process):
    """A TCP connection that sshd makes, as for `ssh -W`."""

    def __init__(self, client: Client) -> None:
        self._client = client
        self._status: int | None = None

    def write(self, data: bytes) -> None:
        self._client.pipes.write(data)

    def close_input(self) -> None:
        self._client.pipes.close_input()

    def output(self) -> Iterator[tuple[Stream, bytes]]:
        with closing(self._client) as client:
            if client.early_output:
                yield Stream.STDOUT, client.early_output
            yield from (chunk for chunk in client.chunks if chunk[0] is Stream.STDOUT)
            self._status = client.process.wait()

    def wait(self) -> int:
        if self._status != 0:
            raise DriverError("the connection was cut off")
        return 0

    def signal(self, signal: Signals) -> None:
        self._client.kill()


def _script(command: Command, token: str, size: WindowSize | None) -> str:
    for name in command.env:
        if not _VARIABLE.fullmatch(name):
            raise Rejected(f"over SSH, {name!r} cannot be the name of a variable")
    exports = "".join(f"export {name}={shlex.quote(text)}; " for name, text in command.env.items())
    wrapper = _TERMINAL_WRAPPER if size else _WRAPPER
    return wrapper.format(token=token, exports=exports, command=shlex.join(command.argv), size=size)
