"""The lock that `serve` holds on its config file, so that clients wait for a starting server.

The state directory cannot be used for this, because it is created only after the config is checked.
"""

import fcntl
import os
import time
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path


@contextmanager
def claiming(config: Path) -> Iterator[None]:
    with ExitStack() as held:
        # Retry briefly, since `is_claimed` holds the lock for an instant. Then start without it.
        for _ in range(3):
            with suppress(OSError):
                held.enter_context(_locked(config, fcntl.LOCK_SH))
                break
            time.sleep(0.01)
        yield


def is_claimed(config: Path) -> bool:
    try:
        with _locked(config, fcntl.LOCK_EX):
            return False
    except OSError as error:
        return isinstance(error, BlockingIOError)


@contextmanager
def _locked(path: Path, kind: int) -> Iterator[None]:
    if not path.is_file():  # opening a named pipe would disturb its writer
        raise FileNotFoundError(path)
    descriptor = os.open(path, os.O_RDONLY)
    try:
        fcntl.flock(descriptor, kind | fcntl.LOCK_NB)
        yield
    finally:
        os.close(descriptor)
