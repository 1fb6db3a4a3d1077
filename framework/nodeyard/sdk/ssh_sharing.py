"""Many commands over one SSH login, through OpenSSH's `ControlMaster`.

The shared connection runs `cat` on the machine. It therefore ends when its input is closed and its
commands have ended, and cannot outlive the server.
"""

import tempfile
import threading
import time
from contextlib import ExitStack, closing
from pathlib import Path

from nodeyard.sdk.ssh_login import Client, Login

# A stock sshd allows ten sessions on a connection (`MaxSessions`), and `cat` is one of them.
_SESSIONS = 9
_IDLE_SECONDS = 150.0
# Only a new login sees changes to the user's groups or keys.
_LONGEST_SECONDS = 600.0
# ssh adds 17 characters, and a socket's path can have about 104.
_LONGEST_PATH = 80


class SharedLogin:
    def __init__(self, login: Login) -> None:
        self._login = login
        self._lock = threading.Lock()
        self._master: _Master | None = None
        self._works = len(tempfile.gettempdir()) < _LONGEST_PATH - 30

    def open(self, command: str, greeting: str, timeout: float) -> Client | None:
        """Return an ssh whose `command` has printed `greeting`, or None if it needs its own login.

        The command must do nothing more until it gets input, so that it is safe to try again.
        """
        deadline = time.monotonic() + timeout
        if not (self._works and self._lock.acquire(timeout=timeout / 3)):
            return None
        try:
            master, is_new = self._master, False
            if not (master and master.reserve()):
                self._retire()
                master, is_new = _Master(self._login, deadline - time.monotonic()), True
                self._master = master
        finally:
            self._lock.release()
        client = master.start(command)
        # The machine may have restarted without a word, so do not wait long for an old connection.
        patience = deadline if is_new else time.monotonic() + self._login.connect_timeout
        if client.read_until(greeting, min(deadline, patience)):
            return client
        client.close()
        master.retire()
        if is_new and "refused by peer" in client.log:
            self._works = False  # sshd allows only one session
        return None

    def close(self) -> None:
        """Stop sharing. Commands that are running go on."""
        self._works = False
        self._retire()

    def _retire(self) -> None:
        if self._master:
            self._master.retire()


class _Master:
    """One shared connection. It is created with one session reserved."""

    def __init__(self, login: Login, timeout: float) -> None:
        self._login = login
        self._changed = threading.Condition()
        self._sessions = 1
        self._is_retired = False
        with ExitStack() as opened:
            directory = opened.enter_context(tempfile.TemporaryDirectory(prefix="nodeyard-"))
            self._path = ["-S", str(Path(directory, "ssh")).replace("%", "%%")]
            master = login.open("exec cat", timeout, ["-M", *self._path])
            self._client = opened.enter_context(closing(master))
            self._opened = opened.pop_all()
        self._created = self._used = time.monotonic()
        threading.Thread(target=self._close_when_unused, name="ssh-master", daemon=True).start()

    def reserve(self) -> bool:
        with self._changed:
            is_old = time.monotonic() > self._created + _LONGEST_SECONDS
            if self._is_retired or is_old or self._sessions >= _SESSIONS:
                return False
            self._sessions += 1
            return True

    def start(self, command: str) -> Client:
        """Start a command in a reserved session."""
        return self._login.join(self._path, command, self._release)

    def retire(self) -> None:
        with self._changed:
            self._is_retired = True
            self._changed.notify()

    def _release(self) -> None:
        with self._changed:
            self._sessions, self._used = self._sessions - 1, time.monotonic()
            self._changed.notify()

    def _close_when_unused(self) -> None:
        with self._opened, self._changed:
            while self._sessions or not self._is_retired:
                left = self._used + _IDLE_SECONDS - time.monotonic()
                if self._sessions or left > 0:
                    self._changed.wait(None if self._sessions else left)
                else:
                    self._is_retired = True
