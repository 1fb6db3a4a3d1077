"""How a client tells a server that is slow to start from none: `serve` locks its config file.

The state directory cannot say so, since it is made only once the config has proved good.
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
        # A client's look takes the lock for an instant. Nothing else is worth waiting for.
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
    if not path.is_file():  # to open a pipe would disturb its writer
        raise FileNotFoundError(path)
    descriptor = os.open(path, os.O_RDONLY)
    try:
        fcntl.flock(descriptor, kind | fcntl.LOCK_NB)
        yield
    finally:
        os.close(descriptor)
