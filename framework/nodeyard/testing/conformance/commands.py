"""Cases for running commands and installing keys. Each case's docstring states its contract."""

import base64
import math
import os
import subprocess
import tempfile
import threading
from collections.abc import Callable
from contextlib import suppress
from functools import partial
from pathlib import Path
from signal import Signals

from nodeyard.config.plugins import capabilities, overrides
from nodeyard.runtime.thread_pool import Hung, within
from nodeyard.sdk import (
    SSH,
    AuthFailed,
    Command,
    DriverError,
    Instance,
    NodeLauncher,
    Process,
    Stream,
    WindowSize,
)
from nodeyard.sdk.process import watchdog
from nodeyard.testing.conformance.capabilities import if_supported
from nodeyard.testing.conformance.harness import Harness
from nodeyard.testing.conformance.instances import destroy, probe, ready
from nodeyard.testing.conformance.outcomes import Breach, Skipped, require
from nodeyard.util.text import quote

_HANG_UP_SECONDS = 3.0


def commands_run(harness: Harness) -> None:
    """Commands: streams and exit status are passed on, and no shell alters the arguments."""
    start = _starter(harness, ready(harness))
    text, data = "a 'b' \"c\" $(d) `e` \\ * ;\n-f", os.urandom(300_000)

    process = start(
        "sh", "-c", 'printf "%s|" "$@" "$V"; printf no >&2; exit 255', "sh", text, "", V=text
    )
    result = _finish(harness, process)
    require(
        result[1] == f"{text}||{text}|".encode(),
        f"the arguments and the variable arrived as {quote(result[1])}: quote each for any shell",
    )
    require(
        result[2] == b"no", f"stderr was {quote(result[2])}, and not b'no': keep the streams apart"
    )
    require(result[0] == 255, f"the exit status was {result[0]!r}, and not 255")

    process = start("cat")

    def feed() -> None:
        process.write(data)
        process.close_input()

    threading.Thread(target=feed, daemon=True).start()
    echoed = _finish(harness, process)[1]
    require(
        echoed == data,
        f"{len(data)} bytes went through cat, and {len(echoed)} different bytes came back",
    )


def commands_take_signals(harness: Harness) -> None:
    """Commands: output streams while they run, signals reach them, and SIGKILL ends them."""
    start = _starter(harness, ready(harness))
    script = 'trap "exit 42" TERM; echo up; while :; do sleep 0.1; done'
    for signal, expected in ((Signals.SIGTERM, 42), (Signals.SIGKILL, 137)):
        status = _finish(harness, start("sh", "-c", script), signal)[0]
        require(
            status == expected, f"after {signal.name} the status was {status!r}, not {expected}"
        )


def lost_command_has_no_status(harness: Harness) -> None:
    """Commands: a command whose instance is deleted gets no made-up exit status."""
    instance = ready(harness)
    # The command outlasts the delete and ignores other signals, so only SIGKILL can end it.
    seconds = math.ceil(harness.policy.delete_timeout) + 3600
    script = f'trap "" HUP INT QUIT TERM PIPE; echo up; exec sleep {seconds}'
    process = _starter(harness, instance)("sh", "-c", script)
    output = process.output()

    def check_the_end() -> None:
        with suppress(DriverError):
            for _ in output:
                pass
            require(
                (status := process.wait()) == 128 + Signals.SIGKILL,
                f"the command never ended by itself, yet its status was {status!r}: raise "
                "DriverError from `wait` unless the node has reported how the command ended",
            )

    try:
        first = within(harness.policy.call_timeout, lambda: next(output, None))
        require(first is not None, "the command gave no output: yield it as it comes")
        destroy(harness, instance)
        # A dead machine may never close the connection, so kill the command as the framework would.
        with watchdog(_HANG_UP_SECONDS, partial(process.signal, Signals.SIGKILL)):
            within(_HANG_UP_SECONDS + harness.policy.call_timeout, check_the_end)
    except Hung:
        raise Breach(
            "the command's output did not come, or did not end after SIGKILL: yield it as it "
            "comes, and let SIGKILL end it even if the instance has gone"
        ) from None


def terminals_work(harness: Harness) -> None:
    """Terminals: a command has one of the given size, which can be typed into and resized."""
    instance = ready(harness)
    _starter(harness, instance)
    script = """
        stty size; read -r typed
        until [ "$(stty size)" = "41 123" ]; do sleep 0.1; done
        [ -t 2 ] && echo "got $typed"; exit 7
    """
    command, size = Command(argv=("sh", "-c", script)), WindowSize(rows=30, columns=100)
    process: Process = if_supported(harness, "open_terminal", instance, command, size)

    def converse() -> tuple[int, bytes]:
        shown = b""
        for _, data in process.output():
            if b"\n" not in shown and b"\n" in data:
                process.resize(WindowSize(rows=41, columns=123))
                process.write(b"this\r")
            shown += data
        return process.wait(), shown

    try:
        status, shown = within(harness.policy.call_timeout, converse)
    except Hung:
        process.signal(Signals.SIGKILL)
        raise Breach("the command did not end: pass on its input and each new size") from None
    require(
        (status, shown.split()) == (7, b"30 100 this got this".split()),
        f"it showed {quote(shown)} and exited with {status!r}: attach all three streams to a "
        "terminal of 30 rows and 100 columns, with the usual modes",
    )


def keys_are_granted(harness: Harness) -> None:
    """SSH keys: a lease's keys let their holder log in, and installing them can be repeated."""
    instance = ready(harness)
    if not overrides(type(harness.launcher), NodeLauncher, "grant") and not _runs_commands(
        harness, instance
    ):
        raise Skipped("the driver has no way to install keys")
    link = instance.connection
    # The new key is not authorized on a jump host, so it can only be tried directly.
    reachable = link and link.type == "ssh" and "jump_address" not in link.details
    with tempfile.TemporaryDirectory() as directory:
        key = Path(directory, "key")
        public = _make_key(key) if reachable else _key_that_nobody_has()
        for _ in range(2):
            if_supported(harness, "grant", instance, [public])
        if not link or not reachable:
            raise Skipped("grant raised nothing, twice, but there is no direct SSH to try the key")
        try:
            login = partial(SSH(link, identity_file=key).start, Command(argv=("true",)))
            login(harness.policy.call_timeout).collect(harness.policy.call_timeout)
        except AuthFailed as error:
            raise Breach(
                f"{error}: make grant install the keys for the connection's user"
            ) from None


def _make_key(path: Path) -> str:
    subprocess.run(["ssh-keygen", "-q", "-t", "ed25519", "-N", "", "-f", path], check=True)
    return path.with_suffix(".pub").read_text().strip()


def _key_that_nobody_has() -> str:
    blob = b"\0\0\0\x0bssh-ed25519\0\0\0\x20" + os.urandom(32)
    return f"ssh-ed25519 {base64.b64encode(blob).decode()}"


def _runs_commands(harness: Harness, instance: Instance) -> bool:
    over_ssh = instance.connection is not None and instance.connection.type == "ssh"
    if over_ssh and harness.settings.ready_check == "none" and probe(harness, instance) is not True:
        raise Skipped("`ready-check` is none, and the instance does not answer SSH")
    return over_ssh or "commands" in capabilities(type(harness.driver))


def _starter(harness: Harness, instance: Instance) -> Callable[..., Process]:
    if not _runs_commands(harness, instance):
        raise Skipped("the driver has no `execute`, and its instances have no SSH")

    def start(*argv: str, **env: str) -> Process:
        process: Process = if_supported(harness, "execute", instance, Command(argv=argv, env=env))
        return process

    return start


def _finish(
    harness: Harness, process: Process, signal: Signals | None = None
) -> tuple[int, bytes, bytes]:
    """Read to the end, sending `signal` at the first output. Return the status and the streams."""

    def read() -> tuple[int, bytes, bytes]:
        streams = dict.fromkeys(Stream, b"")
        for stream, data in process.output():
            if signal and stream is Stream.STDOUT and not streams[stream]:
                process.signal(signal)
            streams[stream] += data
        return process.wait(), streams[Stream.STDOUT], streams[Stream.STDERR]

    try:
        return within(harness.policy.call_timeout, read)
    except Hung:
        after = f"after its first output and {signal.name}" if signal else "by itself"
        raise Breach(
            f"the command did not end {after}: yield output as it comes, pass on signals and the "
            "end of the input, and end `output` when the command ends"
        ) from None


CASES = (
    commands_run,
    commands_take_signals,
    lost_command_has_no_status,
    terminals_work,
    keys_are_granted,
)
