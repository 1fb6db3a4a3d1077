"""A task that runs in the background, on at most one thread at a time."""

import fcntl
import threading
from collections.abc import Callable
from pathlib import Path

from nodeyard.sdk import Context


class BackgroundTask:
    def __init__(
        self,
        work: Callable[[], None],
        on_error: Callable[[Exception], None],
        lock_file: Path,
        context: Context,
    ) -> None:
        self._work = work
        self._on_error = on_error
        self._lock_file = lock_file
        self._context = context
        self._lock = threading.Lock()
        self._busy = self._again = False

    def start(self, *, again: bool = False) -> None:
        """Start the task unless it is running. If it is, `again` makes it run once more."""
        with self._lock:
            self._again |= again
            if self._busy:
                return
            self._busy = True
        self._context.spawn(self._run)

    def _run(self) -> None:
        while True:
            self._again = False
            try:
                self._lock_file.parent.mkdir(0o700, parents=True, exist_ok=True)
                with self._lock_file.open("w") as lock:
                    # After a config reload, the previous driver may still be running this task.
                    fcntl.flock(lock, fcntl.LOCK_EX)
                    self._work()
            except Exception as error:
                self._on_error(error)
            with self._lock:
                self._busy = self._again
                if not self._busy:
                    return
