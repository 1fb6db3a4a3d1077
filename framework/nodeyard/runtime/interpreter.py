"""Settings of the interpreter, for a process that is a server and nothing else."""

import gc
import sys
from collections.abc import Iterator
from contextlib import contextmanager


def tune() -> None:
    # The loop waits this long after each system call while a worker reads a listing.
    sys.setswitchinterval(0.0005)
    # Small enough that collecting the young takes a few milliseconds.
    gc.set_threshold(10_000, 3, 10)


@contextmanager
def loading() -> Iterator[None]:
    """Surround making very many objects that will last, which the collector would keep visiting."""
    gc.disable()
    try:
        yield
    finally:
        gc.freeze()
        gc.unfreeze()  # which makes them all old, without a visit
        gc.enable()
