"""A command that runs in a pod."""

import json
import secrets
import threading
from collections.abc import Iterator, Sequence
from contextlib import closing, contextmanager
from signal import Signals

from nodeyard.sdk import Command, Context, DriverError, Process, Stream, WindowSize
from nodeyard_kubernetes import wrapper
from nodeyard_kubernetes.api import Api
from nodeyard_kubernetes.channel import (
    CLOSE,
    RESIZE,
    STATUS,
    STDERR,
    STDIN,
    STDOUT,
    Channel,
    open_exec,
)

_CHUNK = 32768
_SIGNAL_SECONDS = 10.0


class PodProcess(Process):
    """A command in a pod. Its exit status comes only from the wrapper script's output.

    The `Status` with which the API server ends a session cannot be trusted: it is `Success` even
    when the pod's host died while the command ran.
    """

    def __init__(
        self,
        api: Api,
        context: Context,
        pod: str,
        command: Command,
        directories: Sequence[str],
        size: WindowSize | None = None,
    ) -> None:
        """Return once the command has started. With a `size`, it runs in a terminal.

        `directories` are as for `wrapper.argv`.
        """
        self._api = api
        self._context = context
        self._pod = pod
        self._status: int | None = None
        self._early: list[tuple[Stream, bytes]] = []
        self._input_open = True
        self._cause = "the connection to the pod was cut off"
        self._killed = False
        """Whether the pod confirmed a SIGKILL, which also kills the wrapper script."""
        self._abandoned = False
        self._signalling = threading.Lock()
        token = secrets.token_hex(12)
        streams = [Stream.STDOUT] if size else list(Stream)
        self._outputs = {stream: wrapper.Output(token) for stream in streams}
        line = wrapper.first_line(command)
        self._channel = self._open(wrapper.argv(token, directories, size), tty=bool(size))
        try:
            with self._in_time(self._channel):
                if size:
                    self.resize(size)
                    self._read_pid()  # the terminal is now in raw mode
                self.write(line)
                self._pid = self._read_pid()
        except BaseException:
            self._channel.close()
            raise

    def write(self, data: bytes) -> None:
        for start in range(0, len(data), _CHUNK):
            if not self._input_open or self._status is not None:
                return
            self._channel.send(STDIN, data[start : start + _CHUNK])

    def close_input(self) -> None:
        if self._input_open:
            self._input_open = False
            self._channel.send(CLOSE, bytes([STDIN]))

    def output(self) -> Iterator[tuple[Stream, bytes]]:
        try:
            yield from self._early
            yield from self._chunks()
        finally:
            self._channel.close()

    def wait(self) -> int:
        if self._status is not None:
            return self._status
        with self._signalling:  # the session may end before the kill is confirmed
            if self._killed:
                return 128 + Signals.SIGKILL
        raise DriverError(f"{self._cause}, so the command's result is unknown")

    def signal(self, signal: Signals) -> None:
        if self._status is not None or self._abandoned:
            return
        if signal is not Signals.SIGKILL:
            self._deliver(signal)
            return
        self._abandoned = True
        with self._signalling, closing(self._channel):
            self._killed = self._killed or self._deliver(signal)

    def resize(self, size: WindowSize) -> None:
        dimensions = {"Width": size.columns, "Height": size.rows}
        self._channel.send(RESIZE, json.dumps(dimensions).encode())

    def _deliver(self, signal: Signals) -> bool:
        try:
            with (
                self._context.deadline(_SIGNAL_SECONDS),
                closing(self._open(wrapper.kill(signal, self._pid))) as channel,
                self._in_time(channel),
            ):
                while (message := channel.receive()) and message[0] != STATUS:
                    if message[0] == STDOUT:
                        return True
        except (DriverError, TimeoutError) as error:
            # SIGKILL often fails harmlessly, since it is sent while the pod is being deleted.
            report = self._context.log.debug if self._abandoned else self._context.log.warning
            report("%s was not sent to a command in %s: %s", signal.name, self._pod, error)
        return False

    def _open(self, argv: Sequence[str], *, tty: bool = False) -> Channel:
        with self._api.throttled_session() as session:
            return open_exec(session, self._pod, argv, self._context.remaining(), tty=tty)

    @contextmanager
    def _in_time(self, channel: Channel) -> Iterator[None]:
        alarm = threading.Timer(self._context.remaining(), channel.close)
        alarm.daemon = True
        alarm.start()
        try:
            yield
        finally:
            alarm.cancel()

    def _chunks(self) -> Iterator[tuple[Stream, bytes]]:
        while self._status is None and (message := self._channel.receive()):
            number, data = message
            if number == STATUS:
                self._cause = _failure(data) or self._cause
            elif number in (STDOUT, STDERR) and Stream(number) in self._outputs:
                own = self._outputs[Stream(number)].feed(data)
                statuses = {each.status for each in self._outputs.values()}
                self._status = None if None in statuses else statuses.pop()
                if own:
                    yield Stream(number), own
        for stream, output in self._outputs.items():
            if output.held:
                yield stream, output.held

    def _read_pid(self) -> int:
        heard = dict.fromkeys(Stream, b"")
        for stream, data in self._chunks():
            heard[stream] += data
            pid, newline, rest = heard[Stream.STDOUT].partition(b"\n")
            if newline:
                heard[Stream.STDOUT] = rest
                self._early = [each for each in heard.items() if each[1]]
                # Refuse pid 1, because `kill` takes the group -1 to mean every process.
                if pid.strip().isdigit() and int(pid) > 1:
                    return int(pid)
                heard[Stream.STDOUT] = pid + newline + rest
                break
        self._context.remaining()  # raises TimeoutError if the deadline closed the channel
        said = b"".join(heard.values()).decode(errors="replace").strip()[-500:]
        raise DriverError(f"the pod's `sh` did not start the command: {said or self._cause}")


def _failure(content: bytes) -> str | None:
    """Return the error in the `Status` that ends a session, if it has one."""
    status = json.loads(content)
    for cause in status.get("details", {}).get("causes", ()):
        if cause.get("reason") == "ExitCode":
            return f"the shell that ran the command ended with status {cause['message']}"
    message = status.get("message")
    return f"the session with the pod failed ({message})" if message else None
