"""A job's spool: the directory on its node that holds its input and its undelivered output.

The node needs only `sh` and a few standard programs. supervisor.sh runs the job and writes its
output to files. The server polls for them through session.sh, and has them removed once they have
been delivered. A job can tamper with all of this, so nothing that the node says is trusted.
"""

import hashlib
import re
from collections import deque
from collections.abc import Awaitable, Callable, Mapping, Sequence
from dataclasses import dataclass, field

from nodeyard.model.job_records import Job
from nodeyard.runtime.jobs import scripts
from nodeyard.runtime.jobs.shell import Part, Shell, ShellFailed
from nodeyard.runtime.loop import EngineLoop
from nodeyard.sdk import Command, DriverError, Process, Stream
from nodeyard.util import limits
from nodeyard.util.marks import MarkedStream

_MOST_SEGMENTS = 64

Sink = Callable[[Stream, int, bytes], Awaitable[None]]
"""Takes some of a stream's output, with its offset."""


class CannotKeep(Exception):
    """The node cannot keep a job. The job has not been started."""


class SpoolGone(Exception):
    """The job's directory is no longer on the node."""


@dataclass(frozen=True, slots=True)
class Report:
    """The result of a poll."""

    size: int
    """How many bytes of output it brought."""
    status: int | None
    ended_ago: float
    """How many seconds ago the command ended, or 0 if the node cannot tell."""
    is_complete: bool
    """Whether all of the output has been read, up to the marks that end it."""
    is_over: bool
    """Whether nothing more will come, even if the output is not complete."""
    was_stopped: bool
    is_damaged: bool
    unread_input: int
    """How many pieces of input the command has yet to read."""


@dataclass(slots=True)
class _Position:
    marks: MarkedStream
    offset: int = 0
    status: int | None = None
    segments: deque[int] = field(default_factory=deque)


class Spool:
    def __init__(
        self,
        engine: EngineLoop,
        process: Process,
        job: Job,
        sink: Sink,
        on_over: Callable[[], None],
    ) -> None:
        """`process` runs `shell.COMMAND` on the job's node."""
        self._shell = Shell(engine, process, self._take, self._note_over)
        self._sink, self._on_over = sink, on_over
        # Not the job's id, so that a store from a backup finds the directory of a repeated request.
        self._name = hashlib.sha256(f"{job.node} {job.key}".encode()).hexdigest()[:24]
        self._positions: dict[Stream, _Position] = {}
        self._current: Stream | None = None
        self._size = 0
        self._is_over = False
        self.input_size = 0
        """How many bytes of input the node has stored."""

    @property
    def sizes(self) -> dict[Stream, int]:
        return {stream: position.offset for stream, position in self._positions.items()}

    async def prepare(self, parents: Sequence[str]) -> str:
        """Create the job's directory, and return its path. Raises CannotKeep."""
        try:
            answer, _, detail = (await self._shell.call("prepare", self._name, *parents)).partition(
                " "
            )
        except ShellFailed as error:
            raise CannotKeep(str(error)) from None
        if answer != "ready" or not (detail.isprintable() and detail.endswith(self._name)):
            raise CannotKeep(detail)
        return detail

    async def enter(self, directory: str) -> bool:
        """Go back to the oldest output. Return whether the job has started, or raise SpoolGone."""
        return self._entered(await self._shell.call("enter", directory))

    async def start(self, command: Command, *, merge: bool) -> None:
        """Start the job, unless another session has done so since `enter`."""
        files = scripts.script("supervisor.sh"), scripts.command_file(command, merge=merge)
        answer = await self._shell.call("start", *files, self._name, limits.SPOOL_BYTES)
        if not self._entered(answer):
            raise DriverError(f"the job did not start: {answer.partition(' ')[2]}")

    async def poll(self, keep_from: Mapping[Stream, int], *, thorough: bool) -> Report:
        """Give new output to the sink. The node may drop what lies before `keep_from`."""
        removed = []
        for stream, position in self._positions.items():
            while len(position.segments) > 1 and position.segments[1] <= keep_from[stream]:
                removed.append(f"{stream:d}.{position.segments.popleft()}")
        is_over, self._size = self._is_over, 0
        how = "thorough" if thorough or is_over else "quick"
        facts = (await self._shell.call("poll", how, *removed)).split()
        self._current = None
        statuses = [_status(fact[7:]) for fact in facts if fact.startswith("status.")]
        statuses += [each.status for each in self._positions.values() if each.status is not None]
        # The status is written before the marks, so without it no mark has begun.
        for stream, position in self._positions.items() if not statuses else ():
            await self._pass_on(stream, position, position.marks.flush())
        return Report(
            size=self._size,
            status=next(iter(statuses), None),
            ended_ago=_ended_ago(facts),
            is_complete=all(each.status is not None for each in self._positions.values()),
            is_over=is_over,
            was_stopped="stopped" in facts,
            is_damaged="damaged" in facts,
            unread_input=facts.count("unread"),
        )

    async def write(self, data: bytes) -> None:
        """Return once the node has stored `data` as the job's next input."""
        await self._shell.call("store", self.input_size, self.input_size + len(data))
        await self._shell.send(data)
        self.input_size += len(data)

    async def close_input(self) -> None:
        await self._shell.call("end_input", self.input_size)

    async def remove(self, directory: str) -> None:
        """Kill the job if it still runs, and remove its directory."""
        await self._shell.call("remove", directory)

    def close(self) -> None:
        self._shell.close()

    def _entered(self, answer: str) -> bool:
        self._positions = {stream: _Position(MarkedStream(self._name)) for stream in Stream}
        match answer.split():
            case ["gone"]:
                raise SpoolGone
            case ["claimed", size]:
                self.input_size = _number(size)
                return True
        return False

    def _note_over(self) -> None:
        self._is_over = True
        self._on_over()

    async def _take(self, parts: list[Part]) -> None:
        run: list[bytes] = []
        for part in parts:
            if isinstance(part, bytes):
                run.append(part)
            else:
                await self._read(b"".join(run))
                run.clear()
                self._follow_mark(part)
        await self._read(b"".join(run))

    def _follow_mark(self, mark: str) -> None:
        match mark.split():
            case ["data", "1" | "2" as number]:
                self._current = Stream(int(number))
            case ["segment", "1" | "2" as number, offset]:
                self._current, position = None, self._positions[Stream(int(number))]
                if len(position.segments) >= _MOST_SEGMENTS:
                    raise DriverError("its spool has too many files")
                if not position.segments:
                    position.offset = _number(offset)
                position.segments.append(_number(offset))

    async def _read(self, data: bytes) -> None:
        """Pass on a stream's output, up to the mark that ends it."""
        if self._current is None:
            return
        position = self._positions[self._current]
        for part in position.marks.feed(data):
            if position.status is not None:
                return
            if isinstance(part, str):
                position.status = _status(part)
            else:
                await self._pass_on(self._current, position, part)

    async def _pass_on(self, stream: Stream, position: _Position, data: bytes) -> None:
        if data:
            offset, position.offset = position.offset, position.offset + len(data)
            self._size += len(data)
            await self._sink(stream, offset, data)


def _number(text: str) -> int:
    if not (text.isascii() and text.isdigit() and len(text) < 19):
        raise DriverError("its spool is damaged")
    return int(text)


def _ended_ago(facts: list[str]) -> float:
    """Compare two uptimes of the node, since its clock may differ from the server's."""
    for fact in facts:
        if found := re.fullmatch(r"uptimes:([0-9]{1,12}\.[0-9]+):([0-9]{1,12}\.[0-9]+)", fact):
            return max(float(found[2]) - float(found[1]), 0.0)
    return 0.0


def _status(text: str) -> int:
    return min(_number(text), 255)
