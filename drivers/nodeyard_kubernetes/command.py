"""A command that runs in a pod."""

import json
import secrets
import threading
from collections.abc import Iterator, Sequence
from contextlib import closing, contextmanager
from signal import Signals

from nodeyard.sdk import Command, Context, DriverError, Process, Stream
from nodeyard_kubernetes import wrapper
from nodeyard_kubernetes.api import Api
from nodeyard_kubernetes.channel import CLOSE, STATUS, STDERR, STDIN, STDOUT, Channel

_CHUNK = 32768
_SIGNAL_SECONDS = 10.0


class PodProcess(Process):
    def __init__(self, api: Api, context: Context, pod: str, command: Command) -> None:
        """Return once the command has started."""
        self._api = api
        self._context = context
        self._pod = pod
        self._status: int | None = None
        self._early: list[tuple[Stream, bytes]] = []
        self._input_open = True
        self._killed = False
        token = secrets.token_hex(12)
        self._outputs = {stream: wrapper.Output(token) for stream in Stream}
        line = wrapper.first_line(command)
        self._channel = self._open(wrapper.argv(token))
        try:
            with self._in_time(self._channel):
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
        if self._killed:
            return 128 + Signals.SIGKILL
        raise DriverError("the connection to the pod was cut off before the command ended")

    def signal(self, signal: Signals) -> None:
        if self._status is not None or self._killed:
            return
        self._killed = signal is Signals.SIGKILL
        try:
            with (
                self._context.deadline(_SIGNAL_SECONDS),
                closing(self._open(wrapper.kill(signal, self._pid))) as channel,
                self._in_time(channel),
            ):
                while (message := channel.receive()) and message[0] != STATUS:
                    pass
        except (DriverError, TimeoutError) as error:
            # A lease's end sends one while its pod is being deleted.
            report = self._context.log.debug if self._killed else self._context.log.warning
            report("%s was not sent to a command in %s: %s", signal.name, self._pod, error)
        finally:
            if self._killed:
                self._channel.close()

    def _open(self, argv: Sequence[str]) -> Channel:
        with self._api.turn() as session:
            return Channel(session, self._pod, argv, self._context.remaining())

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
            if number == STATUS:  # the shell itself has died
                self._status = _exit_status(data)
                for stream, output in self._outputs.items():
                    if output.held:
                        yield stream, output.held
            elif number in (STDOUT, STDERR):
                own = self._outputs[Stream(number)].feed(data)
                statuses = {each.status for each in self._outputs.values()}
                self._status = None if None in statuses else statuses.pop()
                if own:
                    yield Stream(number), own

    def _read_pid(self) -> int:
        heard = dict.fromkeys(Stream, b"")
        for stream, data in self._chunks():
            heard[stream] += data
            pid, newline, rest = heard[Stream.STDOUT].partition(b"\n")
            if newline:
                heard[Stream.STDOUT] = rest
                self._early = [each for each in heard.items() if each[1]]
                # To `kill`, the group -1 is every process.
                if pid.isdigit() and int(pid) > 1:
                    return int(pid)
                break
        self._context.remaining()  # raises if that is why it ended
        said = b"".join(heard.values()).decode(errors="replace").strip()[-500:]
        cause = said or f"exit status {self.wait()}"
        raise DriverError(f"the pod's `sh` did not start the command: {cause}")


def _exit_status(content: bytes) -> int:
    """Read the `Status` that ends a session. One without an exit code is a failure to run."""
    status = json.loads(content)
    if status.get("status") == "Success":
        return 0
    for cause in status.get("details", {}).get("causes", ()):
        if cause.get("reason") == "ExitCode":
            return int(cause["message"]) & 0xFF
    raise DriverError(f"the command could not be run: {status.get('message')}")
