"""Joining a command on a node to this process's streams and signals."""

import os
import queue
import select
import signal
import threading
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from typing import Annotated

import typer

from nodeyard import channel
from nodeyard.cli.failures import BadInput
from nodeyard.client import Client, RemoteProcess
from nodeyard.text import quote

_PASSED_ON = (
    signal.SIGHUP,
    signal.SIGINT,
    signal.SIGQUIT,
    signal.SIGTERM,
    signal.SIGUSR1,
    signal.SIGUSR2,
)

CommandArgument = Annotated[
    list[str], typer.Argument(metavar="COMMAND", help="After --, the program and its arguments.")
]
EnvOption = Annotated[
    list[str] | None,
    typer.Option(
        "--env", "-e", metavar="NAME[=VALUE]", help="Set a variable, or pass on one from here."
    ),
]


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


def attach(client: Client, node_id: str, argv: Sequence[str], env: Mapping[str, str]) -> int:
    """Run the command as if it ran here, and return its exit status."""
    # From before the start: the command may be running before we hear so.
    with _catching_signals() as signals, client.start(node_id, argv, env=env) as process:
        threading.Thread(target=_pass_on, args=(signals, process), daemon=True).start()

        def write(descriptor: int, data: bytes) -> None:
            try:
                _write_all(descriptor, data)
            except BrokenPipeError:
                process.signal(signal.SIGPIPE)

        return process.communicate(
            _input(), lambda data: write(1, data), lambda data: write(2, data)
        )


@contextmanager
def _catching_signals() -> Iterator[queue.SimpleQueue[int | None]]:
    # A handler may interrupt the very code that sends, so it only queues.
    caught: queue.SimpleQueue[int | None] = queue.SimpleQueue()
    before = {
        number: signal.signal(number, lambda number, _: caught.put(number))
        for number in _PASSED_ON
        if signal.getsignal(number) is not signal.SIG_IGN
    }
    try:
        yield caught
    finally:
        caught.put(None)
        for number, handler in before.items():
            signal.signal(number, handler)


def _pass_on(signals: queue.SimpleQueue[int | None], process: RemoteProcess) -> None:
    while (number := signals.get()) is not None:
        process.signal(number)


def _input() -> Iterator[bytes]:
    # Not sys.stdin: a daemon thread that holds its lock at exit aborts the interpreter.
    while True:
        try:
            data = os.read(0, channel.CHUNK_BYTES)
        except BlockingIOError:
            select.select([0], [], [])
            continue
        except OSError:  # it is not open for reading, as under nohup
            return
        if not data:
            return
        yield data


def _write_all(descriptor: int, data: bytes) -> None:
    while data:
        try:
            data = data[os.write(descriptor, data) :]
        except BlockingIOError:
            select.select([], [descriptor], [])
