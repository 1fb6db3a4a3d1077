"""The keeper: the process that runs a local node's commands, and outlives the server.

As a child subreaper it inherits every orphan, so a daemon cannot escape from the node. It holds the
lock on the node's record file, and ends the node if that file is removed.

For each command the server connects and sends a length with the three standard descriptors, then
that many bytes of JSON, then one byte for each signal. The keeper answers with the exit status in
one byte, unless the node's removal ended the command. Closing the connection kills the command.
"""

import ctypes
import json
import os
import resource
import select
import signal
import socket
import stat
import sys
import time
from contextlib import suppress
from typing import NoReturn

from nodeyard_local import procfs

_PR_SET_CHILD_SUBREAPER = 36
_BUSY_SECONDS, _IDLE_SECONDS = 0.25, 2.0


class Keeper:
    def __init__(self, record: int, listener: socket.socket, memory: int, overcommit: bool) -> None:
        self._record = record
        self._listener = listener
        self._memory = memory
        self._overcommit = overcommit
        self._commands: dict[int, socket.socket] = {}
        self._has_children = False
        self._measure_at = 0.0

    def serve(self) -> None:
        signals, wakeup = os.pipe()
        os.set_blocking(wakeup, False)
        signal.set_wakeup_fd(wakeup, warn_on_full_buffer=False)
        for number in (signal.SIGCHLD, signal.SIGTERM):
            signal.signal(number, lambda *_: None)
        while os.fstat(self._record).st_nlink:
            poll = select.poll()
            peers = {peer.fileno(): pid for pid, peer in self._commands.items()}
            for descriptor in (signals, self._listener.fileno(), *peers):
                poll.register(descriptor, select.POLLIN)
            seconds = _BUSY_SECONDS if self._has_children else _IDLE_SECONDS
            for descriptor, _ in poll.poll(seconds * 1000):
                if descriptor in peers:
                    self._pass_signals(peers[descriptor])
                elif descriptor != signals:
                    self._accept()
                elif signal.SIGTERM in os.read(signals, 4096):
                    return
            self._reap()
            self._enforce_memory()

    def end_all(self) -> None:
        # Report no status for these commands: one could exit with 0 if its child is killed first.
        while self._commands:
            self._commands.popitem()[1].close()
        while self._has_children:
            procfs.kill(procfs.descendants([os.getpid()]))
            time.sleep(0.01)
            self._reap()

    def _accept(self) -> None:
        peer, _ = self._listener.accept()
        streams: list[int] = []
        try:
            header, streams, _, _ = socket.recv_fds(peer, 4, 3)
            request = json.loads(peer.recv(int.from_bytes(header), socket.MSG_WAITALL))
            for descriptor in streams:
                os.set_inheritable(descriptor, False)
            # Block signals until the child has reset its handlers, so that it loses none.
            signal.pthread_sigmask(signal.SIG_BLOCK, signal.valid_signals())
            if (pid := os.fork()) == 0:
                self._exec_command(request["argv"], request["env"], streams)
            if not os.isatty(streams[0]):  # the leader of a group cannot start a session
                with suppress(OSError):  # the child has already set its group
                    os.setpgid(pid, pid)
            self._commands[pid], self._has_children = peer, True
        except (OSError, ValueError):
            peer.close()
        finally:
            signal.pthread_sigmask(signal.SIG_SETMASK, ())
            for descriptor in streams:
                os.close(descriptor)

    def _exec_command(self, argv: list[str], env: dict[str, str], streams: list[int]) -> NoReturn:
        status = 126
        try:
            if os.isatty(streams[0]):
                os.login_tty(streams[0])
            else:
                os.setpgid(0, 0)
                for target, descriptor in enumerate(streams):
                    os.dup2(descriptor, target)
            signal.set_wakeup_fd(-1)
            for number in signal.valid_signals() - {signal.SIGKILL, signal.SIGSTOP}:
                signal.signal(number, signal.SIG_DFL)
            signal.pthread_sigmask(signal.SIG_SETMASK, ())
            hard = resource.getrlimit(resource.RLIMIT_DATA)[1]
            cap = self._memory if hard == resource.RLIM_INFINITY else min(self._memory, hard)
            if not self._overcommit:
                resource.setrlimit(resource.RLIMIT_DATA, (cap, cap))
            os.execvpe(argv[0], argv, env)
        except Exception as error:
            # Use a shell's statuses: 127 for "not found" and 126 for "cannot run".
            status = 127 if isinstance(error, FileNotFoundError) else 126
            cause = getattr(error, "strerror", None) or error
            os.write(2, os.fsencode(f"nodeyard: cannot run {argv[0]!r}: {cause}\n"))
        finally:
            os._exit(status)

    def _pass_signals(self, pid: int) -> None:
        numbers = b""
        with suppress(OSError):
            numbers = self._commands[pid].recv(64)
        if not numbers:
            self._commands.pop(pid).close()
        for number in numbers or [signal.SIGKILL]:
            with suppress(OSError):
                # An interactive shell moves to a group of its own.
                (os.killpg if os.getpgid(pid) == pid else os.kill)(pid, number)

    def _reap(self) -> None:
        while True:
            try:
                pid, status = os.waitpid(-1, os.WNOHANG)
            except ChildProcessError:
                self._has_children = False
                return
            if pid == 0:
                return
            if peer := self._commands.pop(pid, None):
                code = os.waitstatus_to_exitcode(status)
                with peer, suppress(OSError):
                    peer.send(bytes([code if code >= 0 else 128 - code]))

    def _enforce_memory(self) -> None:
        """Kill the largest processes while the node exceeds its memory. rlimits are per process."""
        if not self._has_children or time.monotonic() < self._measure_at:
            return
        self._measure_at = time.monotonic() + _BUSY_SECONDS
        pids = procfs.descendants([os.getpid()])
        if sum(map(procfs.resident_memory, pids)) <= self._memory:
            return
        sizes = sorted((procfs.own_memory(pid), pid) for pid in pids)
        while sum(size for size, _ in sizes) > self._memory:
            _, pid = sizes.pop()
            _write_to_stderr(
                pid, f"killed process {pid}: the node passed its {self._memory >> 20}MiB of memory"
            )
            procfs.kill([pid])


def _write_to_stderr(pid: int, message: str) -> None:
    """Write to the process's stderr, if that is a pipe."""
    path = f"/proc/{pid}/fd/2"
    with suppress(OSError):
        if stat.S_ISFIFO(os.stat(path).st_mode):
            with open(os.open(path, os.O_WRONLY | os.O_NONBLOCK), "wb", buffering=0) as pipe:
                pipe.write(f"nodeyard: {message}\n".encode())


def main() -> None:
    record, listener, memory, overcommit, *cpus = map(int, sys.argv[1:])
    for descriptor in (record, listener):
        os.set_inheritable(descriptor, False)
    os.sched_setaffinity(0, cpus)
    # Fork, so that the server can wait for this process and is not the keeper's parent.
    if os.fork():
        return
    os.setsid()
    if ctypes.CDLL(None).prctl(_PR_SET_CHILD_SUBREAPER, ctypes.c_ulong(1), 0, 0, 0):
        sys.exit("the kernel would not make this process a child subreaper")
    os.dup2(0, 2)  # closing the stderr pipe tells the server that the start succeeded
    keeper = Keeper(record, socket.socket(fileno=listener), memory, bool(overcommit))
    try:
        keeper.serve()
    finally:
        keeper.end_all()


if __name__ == "__main__":
    main()
