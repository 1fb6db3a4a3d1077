"""Tracks the follow-up work that must be done before a batch can be committed."""

from collections.abc import Iterable
from typing import Literal


class Dirty:
    """Any module may mark work here. `control/batches.py` and the features carry it out."""

    def __init__(self) -> None:
        self._leases: dict[str, None] = {}
        self._failures: dict[str, str] = {}
        self._stacks: dict[str, None] = {}
        self._flags: set[str] = set()

    def __bool__(self) -> bool:
        return bool(self._leases or self._stacks or self._flags)

    @property
    def has_leases(self) -> bool:
        return bool(self._leases)

    @property
    def needs_allocation(self) -> bool:
        return "allocation" in self._flags

    def mark_leases(self, lease_ids: Iterable[str | None]) -> None:
        """Queue these leases for review, in this order. None is skipped."""
        self._leases.update({each: None for each in lease_ids if each})

    def mark_to_fail(self, lease_id: str, cause: str) -> None:
        """Have the lease fail at its next review, because its planned host cannot be used."""
        self._failures[lease_id] = cause

    def mark_stacks(self, names: Iterable[str]) -> None:
        self._stacks.update(dict.fromkeys(names))

    def mark_allocation(self) -> None:
        """Have the scheduler make another pass over the queue."""
        self._flags.add("allocation")

    def mark_feasibility(self) -> None:
        """Have the waiting leases checked for any that can no longer be served."""
        self._flags.add("feasibility")

    def mark_images(self) -> None:
        self._flags.add("images")

    def take_leases(self) -> Iterable[str]:
        taken, self._leases = self._leases, {}
        return taken

    def take_failure(self, lease_id: str) -> str | None:
        return self._failures.pop(lease_id, None)

    def take_stacks(self) -> Iterable[str]:
        taken, self._stacks = self._stacks, {}
        return taken

    def take(self, flag: Literal["allocation", "feasibility", "images"]) -> bool:
        """Return whether that work was marked, and clear the mark."""
        was_marked = flag in self._flags
        self._flags.discard(flag)
        return was_marked
