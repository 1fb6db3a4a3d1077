"""Creates, lists and removes the local nodes under one directory.

`instances/NAME.json` is a node's record. It is created first, removed last, and locked while the
node's keeper process lives. `instances/NAME.sock` is the keeper's socket, which exists from the
node's start until its removal begins. `nodes/NAME/` is the working directory. It becomes
`nodes/NAME.leftovers/` if the server's user cannot remove all of its files. `spools/NAME/` holds
the input and output of the node's jobs.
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
from signal import SIGSTOP
from typing import IO

from nodeyard.sdk import Context, DriverError, NoCapacity, NotFound, shortfall, subtract
from nodeyard_local import hardware, procfs, workspace

# These environment variables identify a node's processes, even after its keeper is killed.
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
    """The memory that is reserved for the node, in bytes."""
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
    """Return this machine's name. After a rename, keep the old one so that nodes are not lost."""
    return records[0].host if records else os.uname().nodename


class Machine:
    def __init__(self, directory: Path, context: Context) -> None:
        self._records = directory / "instances"
        self._homes = directory / "nodes"
        self._spools = directory / "spools"
        self._context = context
        self.unclean: dict[str, str] = {}
        """The nodes whose removal failed, each with the cause."""

    def home(self, name: str) -> Path:
        return self._homes / name

    def spool(self, name: str) -> Path:
        return self._spools / name

    def leftovers(self) -> list[Path]:
        return sorted(self._homes.glob(f"*{workspace.LEFTOVERS}"))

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

    def is_usable(self, name: str) -> bool:
        """Say whether a node has been started, and is not being removed."""
        return (self._records / f"{name}.sock").exists()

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
            self._require_capacity(record)
            draft = self._records / "draft"
            with draft.open("w") as file:
                print(json.dumps(asdict(record)), file=file, flush=True)
                os.fsync(file.fileno())
                fcntl.flock(file, fcntl.LOCK_EX)
                draft.rename(self._records / f"{name}.json")
                fcntl.flock(records, fcntl.LOCK_UN)
                os.fsync(records)  # otherwise a power failure could lose the node's record
                self._start(record, file, records)

    def revive(self, name: str) -> None:
        """Start a new keeper for a node, if a job or a reboot has killed the old one."""
        with self._records_descriptor() as records:
            fcntl.flock(records, fcntl.LOCK_EX)
            record, alive = self.read(name)
            if not alive and self.is_usable(name):
                with (self._records / f"{name}.json").open() as file:
                    fcntl.flock(file, fcntl.LOCK_EX)
                    self._start(record, file, records)

    def connect(self, name: str) -> socket.socket:
        keeper = socket.socket(socket.AF_UNIX)
        try:
            keeper.settimeout(self._context.remaining())
            with self._records_descriptor() as records:
                keeper.connect(_socket_path(records, f"{name}.sock"))
        except OSError as error:
            keeper.close()
            raise DriverError(f"the keeper of {name} does not answer: {error}") from None
        return keeper

    def destroy(self, name: str) -> None:
        record, _ = self.read(name)
        with self._records_descriptor() as records:
            fcntl.flock(records, fcntl.LOCK_EX)  # keeps `revive` from restarting the node
            for suffix in ("sock", "new"):
                (self._records / f"{name}.{suffix}").unlink(missing_ok=True)
        try:
            self._end_processes(record)
            for directory in (self.spool(name), self.home(name)):
                workspace.remove(directory, self._context)
        except DriverError as error:
            self.unclean[name] = str(error)
            raise
        (self._records / f"{name}.json").unlink(missing_ok=True)
        self.unclean.pop(name, None)

    def _require_capacity(self, record: Record) -> None:
        others = [other for other, _ in self.nodes()]
        if record.host != host_name(others):
            raise NoCapacity(f"there is no host {record.host}; this is {host_name(others)}")
        cores = dict.fromkeys(record.cpu_map, 0) | hardware.cpu_map()
        if taken := shortfall(record.cpu_map, subtract(cores, *(each.cpu_map for each in others))):
            raise NoCapacity(f"core {next(iter(taken))} is not free")

    def _start(self, record: Record, locked: IO[str], records: int) -> None:
        self.home(record.name).mkdir(0o700, exist_ok=True)
        draft = self._records / f"{record.name}.new"
        draft.unlink(missing_ok=True)
        with socket.socket(socket.AF_UNIX) as listener:
            listener.bind(_socket_path(records, draft.name))
            listener.listen(socket.SOMAXCONN)
            self._start_keeper(record, locked.fileno(), listener.fileno())
        draft.rename(draft.with_suffix(".sock"))
        os.fsync(records)

    def _start_keeper(self, record: Record, lock: int, listener: int) -> None:
        bounds = (record.memory_cap, int(record.overcommit), *record.cpus)
        numbers = map(str, (lock, listener, *bounds))
        package_root = str(Path(__file__).parent.parent)
        inherited = {k: v for k, v in os.environ.items() if k in ("LD_LIBRARY_PATH", "PYTHONHOME")}
        started = subprocess.run(
            # -S skips `site`, so that the keeper starts sooner and uses less memory.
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
            cause = started.stderr.decode(errors="replace").strip().rpartition("\n")[2]
            raise DriverError(f"the keeper did not start: {cause or started.returncode}")

    def _end_processes(self, record: Record) -> None:
        while True:
            keepers = procfs.started_with(KEEPER_MARK, record.mark)
            marked = procfs.started_with(COMMAND_MARK, record.mark)
            rest = set(filter(procfs.is_alive, marked | procfs.descendants(keepers | marked)))
            if not rest and not keepers:
                return
            # Stop the keeper first, so that it cannot report an exit status that this kill caused.
            procfs.kill(keepers, SIGSTOP)
            # Kill the keeper last, because it adopts orphans that would otherwise escape.
            procfs.kill(rest or keepers)
            try:
                self._context.clock.sleep(min(self._context.remaining(), 0.005))
            except TimeoutError:
                raise DriverError(
                    f"these processes could not be killed: {sorted(rest or keepers)}"
                ) from None

    @contextmanager
    def _records_descriptor(self) -> Iterator[int]:
        descriptor = os.open(self._records, os.O_RDONLY | os.O_DIRECTORY)
        try:
            yield descriptor
        finally:
            os.close(descriptor)


def _socket_path(records: int, name: str) -> str:
    # Go through the descriptor, because a socket's path is limited to 107 bytes.
    return f"/proc/self/fd/{records}/{name}"


def _is_locked(file: IO[str]) -> bool:
    try:
        fcntl.flock(file, fcntl.LOCK_SH | fcntl.LOCK_NB)
    except BlockingIOError:
        return True
    return False
