"""Commands and call results waiting for a batch. A bug in one does not fail the others."""

from collections import deque
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any

from nodeyard.engine.auth import tokens
from nodeyard.engine.state import State
from nodeyard.engine.state.caller import Caller
from nodeyard.engine.state.calls import AnyCall
from nodeyard.engine.state.errors import Refused
from nodeyard.engine.state.journal import Batch
from nodeyard.engine.state.quarantine import Bug, blaming
from nodeyard.runtime.coordinator import Coordinator, Unavailable


@dataclass(eq=False, slots=True)
class Command:
    change: Callable[[State], Any]
    caller: Caller | None
    answer: Callable[[Any, Exception | None], None]
    """Called exactly once, with the result or the error."""
    is_suspect: bool = False
    """Whether it runs alone, because a batch that it was in met a bug."""


class Inbox:
    def __init__(self, coordinator: Coordinator) -> None:
        self.commands: list[Command] = []
        self.results: deque[tuple[AnyCall, object]] = deque()
        """Any thread may append to it."""
        self._coordinator = coordinator
        self._blamed_before: set[str | None] = set()

    def run(self) -> Iterator[Batch]:
        """Commit all that waits, and answer every command. Without a bug, that is one batch.

        Raises StoreError, or a Bug that nothing can be blamed for. The state is then dropped.
        """
        groups, self.commands = deque([self.commands]), []
        results = [self.results.popleft() for _ in range(len(self.results))]
        try:
            while groups:
                answers: list[Callable[[], None]] = []
                try:
                    take_in = partial(self._apply, results, groups[0], answers)
                    batch = self._coordinator.run_batch(take_in)
                except Bug as bug:
                    retries = self._isolate(bug, groups[0])
                    groups.popleft()
                    groups.extendleft(reversed(retries))
                    self._coordinator.recover()
                    continue
                groups.popleft()
                results = []
                for answer in answers:
                    answer()
                yield batch
        finally:
            self.commands[:0] = (command for group in groups for command in group)
            self.results.extendleft(reversed(results))

    def reject_all(self) -> None:
        """Fail the waiting commands and record finished calls. Used while there is no state."""
        commands, self.commands = self.commands, []
        for command in commands:
            command.answer(None, Unavailable("the change may or may not have been stored"))
        while self.results:
            self._coordinator.report(*self.results.popleft())

    def _apply(
        self,
        results: Sequence[tuple[AnyCall, object]],
        commands: Sequence[Command],
        answers: list[Callable[[], None]],
        state: State,
    ) -> None:
        for call, result in results:
            self._coordinator.report(call, result)
        for command in commands:
            state.journal.actor = command.caller.name if command.caller else None
            answers.append(partial(command.answer, *self._execute(state, command)))
        state.journal.actor = None

    def _execute(self, state: State, command: Command) -> tuple[Any, Exception | None]:
        writes = state.journal.writes
        try:
            with blaming(command):
                try:
                    if command.caller:  # the token may have been revoked since the request began
                        tokens.require_valid(state, command.caller, state.journal.wall)
                    return command.change(state), None
                except Refused as refusal:
                    return None, refusal
        except Bug as bug:
            # Reading the store again is slow, and needless if a request has changed no record.
            if command.caller is None or state.journal.writes != writes:
                raise
            self._coordinator.note_failed_request(bug)
            return None, _internal_error()

    def _isolate(self, bug: Bug, commands: list[Command]) -> list[list[Command]]:
        """Fail the command or quarantine the record at fault. Return the batches to retry."""
        key = self._coordinator.find_subject(bug)
        for command in commands:
            if command.is_suspect or any(command is each for each in bug.subjects):
                self._blamed_before.discard(key)
                self._coordinator.note_failed_request(bug)
                command.answer(None, _internal_error())
                return [[other for other in commands if other is not command]]
        if commands and key not in self._blamed_before:
            # A command may be at fault rather than the stored record, so retry each one alone.
            self._blamed_before.add(key)
            for command in commands:
                command.is_suspect = True
            return [[], *([command] for command in commands)]
        self._coordinator.quarantine(bug)
        return [commands]


def _internal_error() -> Refused:
    message = "this request hit a bug and changed nothing; the server's log has the cause"
    return Refused("internal-error", message)
