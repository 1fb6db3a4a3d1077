"""Threads for blocking calls.

The standard executor joins its threads at exit, so one hung driver would keep the server alive.
"""

import threading
from collections import deque
from collections.abc import Callable
from concurrent.futures import Future, wait
from typing import TypeVar

T = TypeVar("T")

_IDLE_SECONDS = 60.0


class Hung(TimeoutError):
    """Some work did not end in time, and its thread is still running."""


def within(seconds: float, work: Callable[[], T]) -> T:
    """Do `work` on a thread of its own, and give up on it after `seconds`."""
    future: Future[T] = Future()

    def run() -> None:
        try:
            future.set_result(work())
        except BaseException as error:
            future.set_exception(error)

    threading.Thread(target=run, name="bounded", daemon=True).start()
    if not wait([future], seconds).done:
        raise Hung(f"it did not return within {seconds:.3g}s")
    return future.result()


class ThreadPool:
    """Runs every task at once, on a reused thread if one is idle. Callers limit the tasks.

    Waking a thread costs more than a quick task does. So only one is woken at a time, and it wakes
    the next if tasks remain.
    """

    def __init__(self) -> None:
        self._changed = threading.Condition(threading.Lock())
        self._tasks: deque[Callable[[], None]] = deque()
        self._idle = 0
        self._waking = False

    def start(self, task: Callable[[], None]) -> None:
        with self._changed:
            if self._idle <= len(self._tasks):
                threading.Thread(target=self._work, name="worker", daemon=True).start()
                self._idle += 1
                self._waking = True
            self._tasks.append(task)
            self._wake_one()

    def _wake_one(self) -> None:
        if self._tasks and not self._waking:
            self._waking = True
            self._changed.notify()

    def _work(self) -> None:
        while task := self._take():
            task()
            del task
            with self._changed:
                self._idle += 1

    def _take(self) -> Callable[[], None] | None:
        """Return None if no task has come for a long time."""
        with self._changed:
            notified = True
            while not self._tasks and notified:
                self._waking = False
                notified = self._changed.wait(_IDLE_SECONDS)
            self._idle -= 1
            self._waking = False
            task = self._tasks.popleft() if self._tasks else None
            self._wake_one()
            return task
