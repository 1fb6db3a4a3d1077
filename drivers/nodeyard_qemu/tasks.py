"""Work that takes longer than a driver's call may, such as copying an image."""

import threading
from collections.abc import Callable, Hashable
from concurrent.futures import Future

from nodeyard.sdk import Context

# The drivers before and after a config reload share these, so that no work runs twice at once.
_tasks: dict[Hashable, Future[None]] = {}
_lock = threading.Lock()


def poll(context: Context, key: Hashable, work: Callable[[], None]) -> None:
    """Start `work` in the background, unless it is running. Raise its error, once, if it failed."""

    def run() -> None:
        try:
            work()
        except Exception as error:
            task.set_exception(error)
        else:
            del _tasks[key]

    with _lock:
        if earlier := _tasks.get(key):
            if earlier.done():
                _tasks.pop(key).result()
            return
        task = _tasks[key] = Future()
    context.spawn(run)
