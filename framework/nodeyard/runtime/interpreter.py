"""Settings of the interpreter, for a process that is a server and nothing else."""

import ctypes
import gc
import sys
from collections.abc import Iterator
from contextlib import contextmanager

_M_MMAP_THRESHOLD, _M_ARENA_MAX = -3, -8


def tune() -> None:
    # The loop waits this long after each system call while a worker reads a listing.
    sys.setswitchinterval(0.001)
    # Small enough that collecting the young takes a few milliseconds.
    gc.set_threshold(25_000, 2, 10)
    # glibc would keep the tables of a large listing, once for each thread that has made one.
    if mallopt := getattr(ctypes.CDLL(None), "mallopt", None):
        mallopt(_M_ARENA_MAX, 1)
        mallopt(_M_MMAP_THRESHOLD, 1 << 20)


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
