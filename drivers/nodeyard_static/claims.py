"""The server's own record of each slot that it has claimed on a machine.

The machines hold the same facts, but a dead machine cannot report them, and its nodes must not
count as deleted. Each step is a separate file, so that no two writers ever change one file.
"""

import enum
import os
import re
from collections.abc import Iterator
from pathlib import Path
from typing import Annotated

from pydantic import BaseModel, Field

from nodeyard.sdk import Connection

# A mark is a number that identifies a node's processes. It is set as an rlimit, so must be large.
LEAST_MARK = 1 << 30
_NAME = r"^[a-z0-9][a-z0-9-]{0,62}$"


class Marker(BaseModel, frozen=True):
    """The record of a node that is kept on its machine. It is validated when it is read back."""

    name: Annotated[str, Field(pattern=_NAME)]
    tags: dict[str, str]
    mark: Annotated[int, Field(ge=LEAST_MARK, lt=2 * LEAST_MARK)]


class Place(BaseModel, frozen=True):
    """How to reach a machine. It is stored so that one removed from the config can be cleaned."""

    machine: str
    connection: Connection
    directory: str
    authorized_keys: str

    @property
    def key(self) -> tuple[object, ...]:
        """The machine's identity, which survives a change of its name, keys or jump host."""
        return (self.connection.address, self.connection.port, self.connection.user, self.directory)


class Claim(BaseModel, frozen=True):
    marker: Marker
    place: Place
    paid_for: tuple[str, ...] = ()
    """The labels for which the node's quota cost includes one slot."""

    @property
    def name(self) -> str:
        return self.marker.name


class Step(enum.StrEnum):
    TAKEN = "taken"  # the machine has the marker
    RELEASED = "released"  # it is to be cleaned


class Claims:
    def __init__(self, directory: Path) -> None:
        self.directory = directory
        self._read: dict[str, Claim | None] = {}  # a claim's file never changes

    def __iter__(self) -> Iterator[Claim]:
        try:
            files = sorted(os.listdir(self.directory))
        except FileNotFoundError:
            files = []
        names = (file.removesuffix(".json") for file in files if file.endswith(".json"))
        found = {name: self._read.get(name) or self.get(name) for name in names}
        self._read = found
        return filter(None, found.values())

    def get(self, name: str) -> Claim | None:
        if not re.fullmatch(_NAME, name):
            return None
        try:
            return Claim.model_validate_json(self._path(name, "json").read_bytes())
        except FileNotFoundError:
            return None

    def add(self, claim: Claim, *steps: Step) -> None:
        self.directory.mkdir(0o700, parents=True, exist_ok=True)
        for step in steps:
            self.note(claim, step)
        draft = self._path(claim.name, "draft")
        with draft.open("w") as file:
            print(claim.model_dump_json(), file=file, flush=True)
            os.fsync(file.fileno())
        draft.rename(self._path(claim.name, "json"))
        self._sync()

    def note(self, claim: Claim, step: Step) -> None:
        self._path(claim.name, step).touch()
        self._sync()

    def has(self, claim: Claim, step: Step) -> bool:
        return self._path(claim.name, step).exists()

    def remove(self, claim: Claim) -> None:
        for suffix in ("json", *Step):
            self._path(claim.name, suffix).unlink(missing_ok=True)

    def _sync(self) -> None:
        """Flush the directory to disk, so that a power failure loses no claim."""
        descriptor = os.open(self.directory, os.O_RDONLY)
        try:
            os.fsync(descriptor)
        finally:
            os.close(descriptor)

    def _path(self, name: str, suffix: str) -> Path:
        return self.directory / f"{name}.{suffix}"
