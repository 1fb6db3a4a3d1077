"""Applying and changing stacks."""

from collections.abc import Iterable, Iterator, Mapping, Sequence
from typing import Any

from nodeyard.client.calls.base import Duration, _Calls, duration, joined
from nodeyard.client.types import Stack, StackChange

# Enough time for the server to list hosts and run a few searches with the longest budget.
_PLANNING_SECONDS = 1_300.0


class _Stacks(_Calls):
    def apply_stack(
        self, stack: Mapping[str, Any], *, dry_run: bool = False, budget: Duration | None = None
    ) -> StackChange:
        """Create or update a stack from a stack file's content, without waiting for its nodes."""
        return self._change_stack((), {"stack": dict(stack)}, dry_run, budget)

    def stacks(self, *, states: Iterable[str] = (), tenant: str | None = None) -> Iterator[Stack]:
        return self._list(Stack, "stacks", state=joined(states), tenant=tenant)

    def get_stack(self, name: str, *, wait: float = 0) -> Stack:
        """Return a stack, after waiting up to `wait` seconds for it to stop changing."""
        return self._call(Stack, "GET", "stacks", name, wait=wait)

    def replan_stack(
        self,
        name: str,
        *,
        members: Sequence[str] = (),
        hosts: Sequence[str] | None = None,
        dry_run: bool = False,
        budget: Duration | None = None,
    ) -> StackChange:
        """Place unstarted members again. `hosts` limits where `members`, or all, may go."""
        body = {"members": members, "hosts": hosts}
        return self._change_stack((name, "replan"), body, dry_run, budget)

    def migrate_member(
        self,
        name: str,
        member: str,
        *,
        excluded_hosts: Sequence[str] = (),
        replace: bool = False,
        dry_run: bool = False,
        budget: Duration | None = None,
    ) -> StackChange:
        """Begin to move a member off its host. With `replace`, it may lose its disk."""
        body = {"member": member, "excluded_hosts": excluded_hosts, "replace": replace}
        return self._change_stack((name, "migrate"), body, dry_run, budget)

    def delete_stack(self, name: str, *, wait: float = 0) -> None:
        """Delete a stack, and wait up to `wait` seconds for its nodes to go."""
        self._request("DELETE", "stacks", name, wait=wait)

    def _change_stack(
        self, steps: Sequence[str], body: dict[str, Any], dry_run: bool, budget: Duration | None
    ) -> StackChange:
        body |= {"dry_run": dry_run, "budget": duration(budget)}
        return self._call(StackChange, "POST", "stacks", *steps, body=body, slow=_PLANNING_SECONDS)
