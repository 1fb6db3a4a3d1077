"""This process's own terminal, while a command on a node uses it."""

import os
import termios
import tty
from collections.abc import Iterator
from contextlib import contextmanager, suppress


def size() -> tuple[int, int]:
    """Return the rows and the columns, or the usual ones if there is no terminal."""
    for descriptor in (1, 0, 2):
        with suppress(OSError):
            columns, rows = os.get_terminal_size(descriptor)
            if rows and columns:
                return rows, columns
    return 24, 80


@contextmanager
def raw() -> Iterator[None]:
    """Pass every key on as it is, so that the node's terminal handles Ctrl-C and editing."""
    if not os.isatty(0):
        yield
        return
    before = termios.tcgetattr(0)
    tty.setraw(0, termios.TCSADRAIN)
    try:
        yield
    finally:
        with suppress(termios.error):  # the terminal has hung up
            termios.tcsetattr(0, termios.TCSADRAIN, before)
