"""Waking the main thread when a signal has not interrupted it.

Python runs a signal's handler in the main thread, between two steps of its code. If the signal
comes just before that thread blocks, or goes to another thread, the handler does not run until the
thread wakes, which can take hours.
"""

import os
import signal
import threading
import time

# Nothing else here uses it, and it is harmless once Python has removed its handlers at exit.
_WAKEUP = signal.SIGURG
_REPEAT_SECONDS = 0.05


class SignalWakeup:
    """After any signal, interrupts the main thread until it has run its handlers."""

    def __init__(self) -> None:
        self._is_awake = False

    def start(self) -> None:
        """Call this once, from the main thread."""
        reader, writer = os.pipe()
        os.set_blocking(writer, False)
        signal.signal(_WAKEUP, self._on_wakeup)
        signal.set_wakeup_fd(writer, warn_on_full_buffer=False)
        threading.Thread(
            target=self._watch, args=(reader, threading.get_ident()), daemon=True
        ).start()

    def _on_wakeup(self, *_: object) -> None:
        self._is_awake = True  # not an Event, because a handler must take no lock

    def _watch(self, reader: int, main_thread: int) -> None:
        while numbers := os.read(reader, 4096):
            self._is_awake = set(numbers) == {_WAKEUP}
            while not self._is_awake:
                signal.pthread_kill(main_thread, _WAKEUP)
                time.sleep(_REPEAT_SECONDS)
