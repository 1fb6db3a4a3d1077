"""Finding processes in /proc. Any of them may end at any moment."""

import os
import signal
from collections import defaultdict
from collections.abc import Iterable
from contextlib import suppress

_HAS_CHILDREN_FILES = os.path.exists("/proc/thread-self/children")


def _read(path: str) -> bytes:
    try:
        with open(f"/proc/{path}", "rb") as file:
            return file.read()
    except OSError:
        return b""


def _all_pids() -> list[int]:
    return [int(name) for name in os.listdir("/proc") if name.isdigit()]


def _stat(pid: int) -> list[bytes]:
    """Return the fields of /proc/PID/stat after the program's name, which may hold any text."""
    return _read(f"{pid}/stat").rpartition(b")")[2].split()


def _children(pid: int) -> list[int]:
    try:
        threads = os.listdir(f"/proc/{pid}/task")
    except OSError:
        return []
    return [
        int(child) for task in threads for child in _read(f"{pid}/task/{task}/children").split()
    ]


def descendants(roots: Iterable[int]) -> set[int]:
    by_parent = defaultdict(list)
    if not _HAS_CHILDREN_FILES:
        for pid in _all_pids():
            if fields := _stat(pid):
                by_parent[int(fields[1])].append(pid)
    found, unvisited = set(), list(roots)
    while unvisited:
        parent = unvisited.pop()
        for child in _children(parent) if _HAS_CHILDREN_FILES else by_parent[parent]:
            if child not in found:
                found.add(child)
                unvisited.append(child)
    return found


def started_with(name: str, value: str) -> set[int]:
    """Return the processes that began with this environment variable."""
    entry = f"{name}={value}".encode()
    return {pid for pid in _all_pids() if entry in _read(f"{pid}/environ").split(b"\0")}


def is_alive(pid: int) -> bool:
    """Say whether a process runs. A zombie counts only if it still has other threads."""
    fields = _stat(pid)
    return bool(fields) and (fields[0] not in (b"Z", b"X") or int(fields[17]) > 1)


def resident_memory(pid: int) -> int:
    """Return bytes in memory. It is quick to read, but counts shared pages in full."""
    fields = _read(f"{pid}/statm").split()
    return int(fields[1]) * os.sysconf("SC_PAGE_SIZE") if fields else 0


def own_memory(pid: int) -> int:
    """Return the process's proportional share of anonymous, shared and swapped memory."""
    lines = _read(f"{pid}/smaps_rollup").splitlines()
    counted = (b"Pss_Anon:", b"Pss_Shmem:", b"SwapPss:")
    return sum(int(line.split()[1]) * 1024 for line in lines if line.startswith(counted))


def kill(pids: Iterable[int], number: signal.Signals = signal.SIGKILL) -> None:
    for pid in pids:
        with suppress(ProcessLookupError, PermissionError):
            os.kill(pid, number)
