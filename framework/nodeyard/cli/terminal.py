"""Connecting a command on a node to this process's standard streams and signals."""

import errno
import os
import queue
import select
import signal
import sys
import threading
import time
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager, nullcontext
from functools import partial
from types import FrameType
from typing import Annotated, Any

import typer
from typer.core import TyperCommand

from nodeyard.cli import tty
from nodeyard.cli.failures import BadInput, Failure, Interrupted
from nodeyard.cli.output import remark
from nodeyard.client import Client, RemoteProcess
from nodeyard.util.text import printable, quote
from nodeyard.wire import exec_channel

_STOPPING = (signal.SIGHUP, signal.SIGINT, signal.SIGQUIT, signal.SIGTERM)
_PASSED_ON = (*_STOPPING, signal.SIGUSR1, signal.SIGUSR2)
_FORCING_SIGNALS = 3
_GRACE_SECONDS = 2.0
_ORDER = "put Nodeyard's options first, then --, then the command"

CommandArgument = Annotated[
    list[str], typer.Argument(metavar="COMMAND", help="The program and its arguments.")
]
EnvOption = Annotated[
    list[str] | None,
    typer.Option(
        "--env", "-e", metavar="NAME[=VALUE]", help="Set a variable, or pass on one from here."
    ),
]
TtyOption = Annotated[
    bool,
    typer.Option("--tty", "-t", help="Give it a terminal. It then ends if its connection breaks."),
]


class TakesCommand(TyperCommand):
    def collect_usage_pieces(self, ctx: Any) -> list[str]:
        *before, _ = (piece.strip("{}") for piece in super().collect_usage_pieces(ctx))
        return [*before, "-- COMMAND..."]

    def parse_args(self, ctx: Any, args: list[str]) -> list[str]:
        has_separator = "--" in args
        try:
            return super().parse_args(ctx, args)
        except Exception as error:
            # Detect "no such option" by a field, since its class depends on Typer's version.
            refusal: Any = error
            if hasattr(error, "possibilities") and not has_separator:
                ctx.fail(
                    f"{refusal.format_message()}\nIf the option belongs to the command, {_ORDER}."
                )
            raise


def check_complete(command: Sequence[str]) -> None:
    """Refuse a command that lost an option to Nodeyard's parser, as `grep -q` does without `--`."""
    if command and sys.argv[-len(command) :] != list(command):
        raise BadInput(_ORDER)


def environment(items: list[str] | None) -> dict[str, str]:
    env = {}
    for item in items or ():
        name, equals, value = item.partition("=")
        if not name:
            raise BadInput("--env takes NAME=VALUE, or the NAME of a variable that is set here")
        if not equals and name not in os.environ:
            raise BadInput(f"--env {quote(name)}: there is no such variable here to pass on")
        env[name] = value if equals else os.environ[name]
    return env


class Attachment:
    """Runs a command on a node as if it were a local child process."""

    def __init__(
        self,
        *,
        tty: bool = False,
        timeout: str | None = None,
        on_start: Callable[[RemoteProcess], object] = lambda _: None,
        stdin: Iterable[bytes] | None = None,
    ) -> None:
        self._stdin = read_input() if stdin is None else stdin
        self._tty, self._timeout, self._on_start = tty, timeout, on_start
        self._process: RemoteProcess | None = None
        self.stopped = False
        """Whether a local signal or a closed pipe stopped the command."""
        self._signals: queue.SimpleQueue[int | None] = queue.SimpleQueue()
        self._stops: list[int] = []
        self._writing_since: float | None = None
        self._broken_since: dict[int, float] = {}

    def run(self, client: Client, node_id: str, argv: Sequence[str], env: Mapping[str, str]) -> int:
        """Return the exit status. Raises Interrupted if the command cannot be waited for."""
        # Catch signals first, because the command may start before the server says so.
        with self._catching_signals(), self._start(client, node_id, argv, env) as process:
            self._process = process
            self._on_start(process)
            threading.Thread(target=self._pass_on, args=(process,), daemon=True).start()
            with tty.raw() if self._tty else nullcontext():
                writers = partial(self._write, 1), partial(self._write, 2)
                status = process.communicate(self._stdin, *writers)
        if process.stop_reason:
            remark(f"job {process.job} was stopped: {process.stop_reason}")
        return status

    def _start(
        self, client: Client, node_id: str, argv: Sequence[str], env: Mapping[str, str]
    ) -> RemoteProcess:
        if not self._tty:
            # Where both streams go to one place, their order matters more than telling them apart.
            merge = os.path.sameopenfile(1, 2)
            return client.start(node_id, argv, env=env, timeout=self._timeout, merge=merge)
        env = {"TERM": os.environ.get("TERM") or "xterm", **env}
        return client.start(
            node_id, argv, env=env, timeout=self._timeout, terminal=tty.size(), on_notice=_interject
        )

    @contextmanager
    def _catching_signals(self) -> Iterator[None]:
        before = {
            number: signal.signal(number, self._on_signal)
            for number in (*_PASSED_ON, *[signal.SIGWINCH] * self._tty)
            if signal.getsignal(number) is not signal.SIG_IGN
        }
        before[signal.SIGALRM] = signal.signal(signal.SIGALRM, self._on_alarm)
        try:
            yield
        finally:
            signal.setitimer(signal.ITIMER_REAL, 0)
            self._signals.put(None)
            for number, handler in before.items():
                signal.signal(number, handler)

    def _on_signal(self, number: int, _: FrameType | None) -> None:
        # Only queue the signal, because this handler may have interrupted a send on the socket.
        if self._tty and number in _STOPPING:
            raise Interrupted(number)  # an interactive shell would ignore it, so hang up
        self._signals.put(number)
        if number in _STOPPING:
            self.stopped = True
            self._stops.append(number)
            if len(self._stops) >= _FORCING_SIGNALS:
                raise Interrupted(number)
            signal.setitimer(signal.ITIMER_REAL, _GRACE_SECONDS, _GRACE_SECONDS)

    def _on_alarm(self, _: int, __: FrameType | None) -> None:
        """After a stop signal, give up on a server that is away, or on output that nobody reads."""
        since = self._writing_since
        if self._stops and not (self._process and self._process.connected):
            raise Interrupted(self._stops[-1])
        if self._stops and since is not None and time.monotonic() - since >= _GRACE_SECONDS:
            raise Interrupted(self._stops[-1])

    def _pass_on(self, process: RemoteProcess) -> None:
        while (number := self._signals.get()) is not None:
            if number == signal.SIGWINCH:
                process.resize(*tty.size())
            else:
                process.signal(number)

    def _write(self, descriptor: int, data: bytes) -> None:
        self._writing_since = now = time.monotonic()
        try:
            write_all(descriptor, data)
        except BrokenPipeError:
            self.stopped = True
            # The remote pipe stays open, so give up on a command that ignores SIGPIPE.
            if now - self._broken_since.setdefault(descriptor, now) > _GRACE_SECONDS:
                raise Interrupted(signal.SIGPIPE) from None
            self._signals.put(signal.SIGPIPE)
        finally:
            self._writing_since = None


def _interject(notice: str) -> None:
    """Print on a line of its own, in a terminal that may be in raw mode."""
    write_all(2, f"\r\nnodeyard: {printable(notice)}\r\n".encode())


def read_input() -> Iterator[bytes]:
    is_terminal = os.isatty(0)
    while True:
        # SIGTTIN would stop a background job that reads its terminal, and so its renewals. It is
        # blocked for each read, because another thread may take over.
        signal.pthread_sigmask(signal.SIG_BLOCK, [signal.SIGTTIN])
        try:
            # Avoid sys.stdin: Python aborts at exit if a daemon thread holds its lock.
            data = os.read(0, exec_channel.CHUNK_BYTES)
        except BlockingIOError:
            select.select([0], [], [])
            continue
        except OSError as error:
            if error.errno == errno.EBADF:  # it is not open for reading, as under nohup
                return
            if not is_terminal:
                raise Failure(f"the standard input cannot be read: {error.strerror}") from None
            time.sleep(0.2)  # until the job is in the foreground
            continue
        if not data:
            return
        yield data


def write_all(descriptor: int, data: bytes) -> None:
    while data:
        try:
            data = data[os.write(descriptor, data) :]
        except BlockingIOError:
            select.select([], [descriptor], [])
