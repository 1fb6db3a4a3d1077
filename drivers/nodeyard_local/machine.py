"""The local nodes under one directory.

`instances/NAME.json` is a node's record: made first, removed last, and locked while its keeper
lives. `instances/NAME.sock` leads to the keeper, and `nodes/NAME/` is the working directory.
"""

import fcntl
import json
import os
import secrets
import socket
import subprocess
import sys
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import asdict, dataclass, field
from pathlib import Path
from typing import IO

from nodeyard.sdk import Context, DriverError, NoCapacity, NotFound, shortfall, subtract
from nodeyard_local import hardware, procfs

# These find a node's processes, even when its keeper has been killed.
KEEPER_MARK = "NODEYARD_LOCAL_KEEPER"
COMMAND_MARK = "NODEYARD_LOCAL_MARK"


@dataclass(frozen=True, kw_only=True, slots=True)
class Record:
    name: str
    tags: Mapping[str, str]
    host: str
    cpu_map: Mapping[str, int]
    numa_node: str
    memory: int
    """What is booked for it."""
    memory_cap: int
    overcommit: bool
    mark: str = field(default_factory=lambda: secrets.token_hex(16))

    @property
    def cpus(self) -> list[int]:
        return sorted(map(int, self.cpu_map))

    @property
    def cost(self) -> dict[str, float]:
        return {"cores": sum(self.cpu_map.values()) / hardware.SHARES, "memory": self.memory}


def host_name(records: Sequence[Record]) -> str:
    """A machine that is renamed keeps its old name while it has nodes, or they would seem lost."""
    return records[0].host if records else os.uname().nodename


class Machine:
    def __init__(self, directory: Path, context: Context) -> None:
        self._records = directory / "instances"
        self._homes = directory / "nodes"
        self._context = context

    def home(self, name: str) -> Path:
        return self._homes / name

    def read(self, name: str) -> tuple[Record, bool]:
        """Return a node's record, and whether its keeper lives."""
        path = self._records / f"{name}.json"
        try:
            with path.open() as file:
                return Record(**json.load(file)), _is_locked(file)
        except FileNotFoundError:
            raise NotFound(f"there is no local node {name}") from None
        except (ValueError, TypeError) as error:
            raise DriverError(f"{path} is damaged: {error}") from None

    def nodes(self) -> Iterator[tuple[Record, bool]]:
        try:
            names = os.listdir(self._records)
        except FileNotFoundError:
            return
        for name in sorted(names):
            if name.endswith(".json"):
                try:
                    yield self.read(name.removesuffix(".json"))
                except NotFound:
                    continue

    def create(self, record: Record) -> None:
        name = record.name
        for directory in (self._records, self._homes):
            directory.mkdir(0o700, parents=True, exist_ok=True)
        with self._records_descriptor() as records:
            # Several providers, and several servers, may share the directory.
            fcntl.flock(records, fcntl.LOCK_EX)
            self._require_room(record)
            draft = self._records / "draft"
            with draft.open("w") as file, socket.socket(socket.AF_UNIX) as listener:
                print(json.dumps(asdict(record)), file=file, flush=True)
                os.fsync(file.fileno())
                fcntl.flock(file, fcntl.LOCK_EX)
                draft.rename(self._records / f"{name}.json")
                fcntl.flock(records, fcntl.LOCK_UN)
                self.home(name).mkdir(0o700)
                listener.bind(_socket_path(records, name))
                listener.listen(socket.SOMAXCONN)
                self._start_keeper(record, file.fileno(), listener.fileno())

    def connect(self, name: str) -> socket.socket:
        keeper = socket.socket(socket.AF_UNIX)
        try:
            keeper.settimeout(self._context.remaining())
            with self._records_descriptor() as records:
                keeper.connect(_socket_path(records, name))
        except OSError as error:
            keeper.close()
            raise DriverError(f"the keeper of {name} does not answer: {error}") from None
        return keeper

    def destroy(self, name: str) -> None:
        record, _ = self.read(name)
        self._end_processes(record)
        self._remove_home(name)
        for suffix in ("sock", "json"):
            (self._records / f"{name}.{suffix}").unlink(missing_ok=True)

    def _require_room(self, record: Record) -> None:
        others = [other for other, _ in self.nodes()]
        if record.host != host_name(others):
            raise NoCapacity(f"there is no host {record.host}; this is {host_name(others)}")
        cores = dict.fromkeys(record.cpu_map, 0) | hardware.cpu_map()
        if taken := shortfall(record.cpu_map, subtract(cores, *(each.cpu_map for each in others))):
            raise NoCapacity(f"core {next(iter(taken))} is not free")

    def _start_keeper(self, record: Record, lock: int, listener: int) -> None:
        bounds = (record.memory_cap, int(record.overcommit), *record.cpus)
        numbers = map(str, (lock, listener, *bounds))
        package_root = str(Path(__file__).parent.parent)
        inherited = {k: v for k, v in os.environ.items() if k in ("LD_LIBRARY_PATH", "PYTHONHOME")}
        started = subprocess.run(
            # Without `site` it starts sooner and is smaller.
            [sys.executable, "-P", "-S", "-X", "utf8", "-m", "nodeyard_local.keeper", *numbers],
            env=inherited | {"PYTHONPATH": package_root, KEEPER_MARK: record.mark},
            cwd=self.home(record.name),
            stdin=subprocess.DEVNULL,
            stdout=subprocess.DEVNULL,
            stderr=subprocess.PIPE,
            pass_fds=(lock, listener),
            start_new_session=True,
            timeout=self._context.remaining(),
            check=False,
        )
        if started.returncode or started.stderr:
            complaint = started.stderr.decode(errors="replace").strip().rpartition("\n")[2]
            raise DriverError(f"the keeper did not start: {complaint or started.returncode}")

    def _end_processes(self, record: Record) -> None:
        while True:
            keepers = procfs.started_with(KEEPER_MARK, record.mark)
            marked = procfs.started_with(COMMAND_MARK, record.mark)
            rest = set(filter(procfs.is_alive, marked | procfs.descendants(keepers | marked)))
            if not rest and not keepers:
                return
            # The keeper goes last: while it lives, no orphan can slip out of its tree.
            procfs.kill(rest or keepers)
            try:
                self._context.clock.sleep(min(self._context.remaining(), 0.005))
            except TimeoutError:
                raise DriverError(
                    f"these processes do not end: {sorted(rest or keepers)}"
                ) from None

    def _remove_home(self, name: str) -> None:
        # These programs cope with any depth, and follow no symbolic link.
        home = str(self.home(name))
        remove = ["rm", "-rf", "--", home]
        unlock = ["find", home, "-type", "d", "!", "-perm", "-700"]
        if self._run(remove):
            self._run([*unlock, "-exec", "chmod", "u+rwx", "{}", ";"])
            if complaint := self._run(remove):
                raise DriverError(f"cannot remove {home}: {complaint}")

    def _run(self, argv: list[str]) -> str | None:
        """Return the program's complaint, if it fails."""
        done = subprocess.run(
            argv,
            stdin=subprocess.DEVNULL,
            capture_output=True,
            start_new_session=True,
            timeout=self._context.remaining(),
            check=False,
        )
        return (done.stderr.decode(errors="replace") or "it failed") if done.returncode else None

    @contextmanager
    def _records_descriptor(self) -> Iterator[int]:
        descriptor = os.open(self._records, os.O_RDONLY | os.O_DIRECTORY)
        try:
            yield descriptor
        finally:
            os.close(descriptor)


def _socket_path(records: int, name: str) -> str:
    # A socket's path is limited to 107 bytes, and the state directory's is not.
    return f"/proc/self/fd/{records}/{name}.sock"


def _is_locked(file: IO[str]) -> bool:
    try:
        fcntl.flock(file, fcntl.LOCK_SH | fcntl.LOCK_NB)
    except BlockingIOError:
        return True
    return False
