"""Logging in with the OpenSSH client, up to the moment at which the machine accepts the key.

A stock sshd drops connections at random while ten others have yet to authenticate (its setting
`MaxStartups`). Logins therefore take turns, and one that is dropped all the same is tried again.
A login that has authenticated is never tried again, so no command can start twice.
"""

import itertools
import math
import os
import random
import re
import subprocess
import threading
import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path
from signal import Signals
from weakref import WeakValueDictionary

from nodeyard.sdk.errors import AuthFailed, DriverError, Rejected, Unsupported
from nodeyard.sdk.pipes import Pipes
from nodeyard.sdk.process import Stream, watchdog
from nodeyard.util import openssh, ssh_identity

# This leaves two of a stock sshd's ten places to holders, and to the logins that send signals.
_LOGINS_AT_ONCE = 8
_LOG_LENGTH = 1 << 20
# An old sshd drops a connection without a word, and so does the port forward of a guest that is
# still booting. Waiting helps only with the first, so the wait is short.
_SILENT_DROP_SECONDS = 3.0

# ssh runs its `LocalCommand` as soon as it has authenticated. Ours print these lines.
_ACCEPTED = "nodeyard: the machine accepted the key"
_JUMP_ACCEPTED = "nodeyard: the jump host accepted the key"
# At its usual log level, ssh shows neither why sshd dropped it nor why a forward was refused.
_LOG_GREETING = "kex.c:kex_exchange_identification():*"
_LOG_FORWARDS = "channels.c:channel_input_open_failure():*"
_LOG_OPENED = "channels.c:channel_input_open_confirmation():*"
_LOG_TAG = re.compile(r"^\w+\.c:\w+\(\):\d+( \(.*?\))?: ")
_BUSY = re.compile(r"banner line \d+: (Exceeded MaxStartups|Not allowed at this time)")
_DROPPED = re.compile(r"Connection (closed|reset) by|Broken pipe")

_turns: WeakValueDictionary[object, threading.Semaphore] = WeakValueDictionary()
_turns_lock = threading.Lock()


class Client:
    """A running ssh. Call `close` once its output has been read."""

    def __init__(self, argv: Sequence[str], on_close: Callable[[], None] | None = None) -> None:
        self._on_close = on_close
        self.pipes = Pipes()
        with self.pipes.connect() as (stdin, stdout, stderr):
            try:
                self.process = subprocess.Popen(
                    argv,
                    stdin=stdin,
                    stdout=stdout,
                    stderr=stderr,
                    env=_environment(),
                    start_new_session=True,  # Ctrl-C must reach only the remote command
                )
            except FileNotFoundError:
                message = "the program `ssh` is missing; install the OpenSSH client"
                raise Unsupported(message) from None
        self.chunks = self.pipes.output()
        self.log = ""
        """What it printed during the login, on either stream."""
        self.early_output = b""
        """The part of that which came on stdout."""

    def note(self, stream: Stream, data: bytes) -> None:
        self.log = (self.log + data.decode(errors="replace"))[-_LOG_LENGTH:]
        if stream is Stream.STDOUT and len(self.early_output) < _LOG_LENGTH:
            self.early_output += data

    def read_until(self, text: str, deadline: float) -> bool:
        """Read into the log until `text` is there. If `deadline` passes first, kill ssh."""
        with watchdog(deadline - time.monotonic(), self.kill):
            while text not in self.log and (chunk := next(self.chunks, None)):
                self.note(*chunk)
        return text in self.log

    def kill(self) -> None:
        """Kill ssh and its process group, which includes the second ssh used for a jump host."""
        if self.process.returncode is None:
            with suppress(ProcessLookupError, PermissionError):
                os.killpg(self.process.pid, Signals.SIGKILL)

    def close(self) -> None:
        self.kill()
        self.process.wait()
        self.chunks.close()
        self.pipes.close()
        on_close, self._on_close = self._on_close, None
        if on_close:
            on_close()


class Login:
    """The way to log in to one machine."""

    def __init__(
        self, hop: openssh.Hop, identity_file: Path | None, connect_timeout: float
    ) -> None:
        self.where = _where(hop)
        self.connect_timeout = connect_timeout
        self._hop = hop
        self._identity_file = identity_file
        self._options = ["-F", os.devnull]
        self._options += _options(
            "BatchMode=yes",
            f"ConnectTimeout={math.ceil(connect_timeout)}",
            "ServerAliveInterval=15",
            "ServerAliveCountMax=4",
            # With a processor's AES instructions, it takes a third of the default cipher's time.
            "Ciphers=^aes128-gcm@openssh.com",
            "PermitLocalCommand=yes",
            f"LogVerbose={_LOG_GREETING},{_LOG_FORWARDS}",
        )
        if identity_file:
            self._options += [*openssh.identity_option(identity_file), "-o", "IdentitiesOnly=yes"]

    def open(
        self, command: str, timeout: float, options: Sequence[str] = (), *, urgent: bool = False
    ) -> Client:
        """Return an ssh that has authenticated, and goes on to run `command` in the login shell.

        An `urgent` login does not wait for other logins.
        """
        own = ["-T", *options, *self._options, *_announcing(_ACCEPTED)]
        line = self._hop.command_line(own, [*self._options, *_announcing(_JUMP_ACCEPTED)])
        deadline, first_drop, busy = time.monotonic() + timeout, math.inf, None
        for attempt in itertools.count():
            client = self._attempt([*line, command] if command else line, deadline, urgent)
            if _ACCEPTED in client.log:
                return client
            now, pause = time.monotonic(), random.uniform(0.05, min(0.1 * 2**attempt, 1.0))
            if now < deadline and not all(map(_DROPPED.search, _complaints(client.log))):
                break
            first_drop, busy = min(first_drop, now), busy or _BUSY.search(client.log)
            if now + pause >= deadline or (not busy and now >= first_drop + _SILENT_DROP_SECONDS):
                break
            time.sleep(pause)
        if self._identity_file and (problem := ssh_identity.problem(self._identity_file)):
            raise Rejected(f"no SSH login to {self.where}: {problem}")
        if busy and now + pause >= deadline:
            raise TimeoutError(
                f"no SSH login to {self.where} in time: sshd kept answering {busy[1]!r}"
            )
        if now >= deadline:
            raise TimeoutError(f"no SSH login to {self.where} in time")
        raise self._refusal(client.log)

    def open_tunnel(self, address: str, port: int, timeout: float) -> Client:
        """Return an ssh whose stdin and stdout lead to a port, to which sshd has connected."""
        deadline, logged = time.monotonic() + timeout, (_LOG_GREETING, _LOG_FORWARDS, _LOG_OPENED)
        options = [*_options(f"LogVerbose={','.join(logged)}"), "-W", f"[{address}]:{port}"]
        client = self.open("", timeout, options)
        if client.read_until("open confirm", deadline):
            return client
        client.close()
        if "administratively prohibited" in client.log:
            raise Rejected("sshd forbids forwarding; see AllowTcpForwarding in its sshd_config")
        found = re.search(r"open failed: (?:connect failed: )?([^\r\n]*)", client.log)
        cause = found[1] if found else "sshd did not answer"
        raise DriverError(f"cannot connect to {address} port {port}: {cause}")

    def join(self, master: Sequence[str], command: str, on_close: Callable[[], None]) -> Client:
        """Run `command` over the shared connection that the options `master` name."""
        # If that connection is gone, ssh would log in by itself, without waiting for other logins.
        options = ["-F", os.devnull, *master, "-o", "ProxyCommand=false", "-T"]
        return Client(["ssh", *options, "--", self._hop.address, command], on_close)

    def failure(self, log: str) -> str:
        """Return the message for a login that failed, given what ssh printed."""
        cause = " ".join(" ".join(_complaints(log)).split())[-500:] or "the session ended at once"
        return f"no SSH login to {self.where}: {cause}"

    def _attempt(self, argv: Sequence[str], deadline: float, urgent: bool) -> Client:
        """Run ssh until it has authenticated or ended. Its log says which."""
        with ExitStack() as turn, ExitStack() as jump_turn:
            turn.enter_context(_turn(self._hop, deadline, urgent))
            if self._hop.jump:
                jump_turn.enter_context(_turn(self._hop.jump, deadline, urgent))
            client = Client(argv)
            with watchdog(deadline - time.monotonic(), client.kill):
                for chunk in client.chunks:
                    client.note(*chunk)
                    if _ACCEPTED in client.log:
                        return client
                    # A dead machine must not delay the others behind the same jump host.
                    if _JUMP_ACCEPTED in client.log:
                        jump_turn.close()
            client.close()
            return client

    def _refusal(self, log: str) -> DriverError:
        jump = self._hop.jump
        culprit = f"the jump host {_where(jump)}" if jump and _JUMP_ACCEPTED not in log else None
        if "Host key verification failed" in log:
            flaws = "".join(f"; {line}" for line in _complaints(log) if "Certificate " in line)
            return AuthFailed(f"the host key of {culprit or self.where} is not a pinned one{flaws}")
        if "administratively prohibited" in log:
            return Rejected(
                f"no SSH login to {self.where}: the jump host forbids forwarding to it; "
                "see AllowTcpForwarding and PermitOpen in its sshd_config"
            )
        message = self.failure(log) + (f" (at {culprit})" if culprit else "")
        if "Permission denied" not in log:
            return DriverError(message)
        if self._identity_file and (span := ssh_identity.certificate_validity(self._identity_file)):
            message += f" The key's certificate is valid {span}."
        return AuthFailed(message)


@contextmanager
def _turn(hop: openssh.Hop, deadline: float, urgent: bool) -> Iterator[None]:
    """Wait until few other logins to this sshd are under way.

    The wait takes at most a third of the time that is left, since sshd may admit more than that.
    """
    # Machines behind different jump hosts can have the same address.
    key = (hop.address, hop.port, hop.jump and (hop.jump.address, hop.jump.port))
    with _turns_lock:
        turns = _turns.setdefault(key, threading.Semaphore(_LOGINS_AT_ONCE))
    has_turn = turns.acquire(timeout=0 if urgent else max(deadline - time.monotonic(), 0) / 3)
    try:
        yield
    finally:
        if has_turn:
            turns.release()


def _complaints(log: str) -> list[str]:
    """Return the lines that say what went wrong."""
    lines = log.replace(_ACCEPTED, "").replace(_JUMP_ACCEPTED, "").splitlines()
    return [_LOG_TAG.sub("", line) for line in lines if line and not re.match(r"debug\d: ", line)]


def _where(hop: openssh.Hop) -> str:
    return f"{hop.address} port {hop.port}"


def _options(*settings: str) -> list[str]:
    return [word for setting in settings for word in ("-o", setting)]


def _announcing(line: str) -> list[str]:
    return _options(f"LocalCommand=echo {line} >&2")


def _environment() -> dict[str, str]:
    kept = {
        name: os.environ[name] for name in ("PATH", "HOME", "SSH_AUTH_SOCK") if name in os.environ
    }
    return kept | {"SHELL": "/bin/sh"}  # ssh runs its local commands through $SHELL
