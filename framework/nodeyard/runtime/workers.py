"""Threads for blocking calls.

The standard executor joins its threads at exit, so one hung driver would keep the server alive.
"""

import queue
import threading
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


class Workers:
    """Starts each task at once, on an idle thread if there is one. Callers bound the tasks."""

    def __init__(self) -> None:
        self._tasks: queue.SimpleQueue[Callable[[], None]] = queue.SimpleQueue()
        self._idle = threading.Semaphore(0)

    def start(self, task: Callable[[], None]) -> None:
        if not self._idle.acquire(blocking=False):
            threading.Thread(target=self._work, name="worker", daemon=True).start()
        self._tasks.put(task)

    def _work(self) -> None:
        while True:
            try:
                task = self._tasks.get(timeout=_IDLE_SECONDS)
            except queue.Empty:
                # If this fails, a task has just been promised to us.
                if self._idle.acquire(blocking=False):
                    return
                continue
            task()
            del task
            self._idle.release()
