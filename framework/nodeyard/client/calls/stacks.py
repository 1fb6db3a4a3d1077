"""Applying and changing stacks."""

from collections.abc import Iterable, Iterator, Mapping, Sequence
from functools import partial
from typing import Any

from nodeyard.client.answers import parse
from nodeyard.client.calls.base import Duration, _Calls, duration, joined
from nodeyard.client.types import Stack, StackChange

# A listing, and a few searches with the longest budget.
_PLANNING_SECONDS = 1_300.0


class _Stacks(_Calls):
    def apply_stack(
        self, stack: Mapping[str, Any], *, dry_run: bool = False, budget: Duration | None = None
    ) -> StackChange:
        """Create or update a stack, given as a file would have it. Its nodes come later."""
        return self._change_stack((), {"stack": dict(stack)}, dry_run, budget)

    def stacks(self, *, states: Iterable[str] = (), tenant: str | None = None) -> Iterator[Stack]:
        items = self._items("stacks", state=joined(states), tenant=tenant)
        return map(partial(parse, Stack), items)

    def get_stack(self, name: str, *, wait: float = 0) -> Stack:
        """Return a stack, after waiting up to `wait` seconds for it to stop changing."""
        query = {"wait": wait or None}
        return parse(Stack, self._request("GET", "stacks", name, query=query, slow=wait))

    def replan_stack(
        self,
        name: str,
        *,
        members: Sequence[str] = (),
        hosts: Sequence[str] | None = None,
        dry_run: bool = False,
        budget: Duration | None = None,
    ) -> StackChange:
        """Place anew what has not started. `hosts` are the candidates for `members`, or for all."""
        return self._change_stack(
            (name, "replan"), {"members": members, "hosts": hosts}, dry_run, budget
        )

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
        self._request("DELETE", "stacks", name, query={"wait": wait or None}, slow=wait)

    def _change_stack(
        self, steps: Sequence[str], body: dict[str, Any], dry_run: bool, budget: Duration | None
    ) -> StackChange:
        body |= {"dry_run": dry_run, "budget": duration(budget)}
        answer = self._request("POST", "stacks", *steps, body=body, slow=_PLANNING_SECONDS)
        return parse(StackChange, answer)
