"""The strategies `each` and `fill`: the same number of a node's members on each of several hosts.

The members for one host are a bundle. Bundles only prefer the hosts chosen here, so the solver
can still find a way where this choice finds none.
"""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field, replace
from itertools import count as counting
from itertools import islice

from nodeyard import limits
from nodeyard.placement import values
from nodeyard.placement.draft import Draft
from nodeyard.placement.grouping import Neighbourhood
from nodeyard.placement.problem import Group, Host, Level, Member, Problem, Rule, Strategy
from nodeyard.placement.stack import StackSpec


@dataclass(frozen=True, slots=True)
class Wish:
    stack: StackSpec
    models: Mapping[str, Member]
    """By entry: a member that is named for it."""
    names: Mapping[str, list[str]]
    """By entry: the members that are known so far."""
    staying: Mapping[str, str]
    fixed: bool
    """Whether those are all that there will be."""


@dataclass(slots=True)
class _Bundle:
    host: Host | None
    staying: list[str] = field(default_factory=list)
    new: int = 0


def bundle(
    wish: Wish, problem: Problem, around: Neighbourhood
) -> tuple[dict[str, list[str]], list[Group], dict[str, str]]:
    """Return the members by entry, the groups that hold bundles together, and preferred hosts."""
    draft = Draft(replace(problem, groups=around.groups({each: [each] for each in wish.models})))
    hosts = {host.name: host for host in problem.hosts}
    entries = [_Entry(wish, entry, hosts, draft) for entry in wish.models]
    # What each node must have comes before "all that can", which might leave it no room.
    for entry in entries:
        entry.choose_needed()
    if not wish.fixed and all(each.host for entry in entries for each in entry.bundles):
        total = sum(entry.members() for entry in entries)
        for entry in entries:
            total -= entry.members()
            entry.choose_all()
            total += entry.members()
            values.at_most(total, limits.STACK_MEMBERS, "members", ("nodes", entry.name, "count"))
    names: dict[str, list[str]] = {}
    groups: list[Group] = []
    preferred: dict[str, str] = {}
    for entry in entries:
        named = entry.named_bundles()
        names[entry.name] = [name for members, _ in named for name in members]
        preferred |= {name: host.name for members, host in named if host for name in members}
        groups += _groups(entry.name, [members for members, _ in named])
    return names, groups, preferred


class _Entry:
    def __init__(self, wish: Wish, name: str, hosts: Mapping[str, Host], draft: Draft) -> None:
        node = wish.stack.nodes[name]
        self.name = name
        self.bundles: list[_Bundle] = []
        self._wish, self._hosts, self._draft = wish, hosts, draft
        self._model = wish.models[name]
        self._size = 1 if node.count is None else node.count
        self._host_count = node.host_count
        self._absent = [each for each in wish.names[name] if each not in wish.staying]
        self._sheds = wish.stack.strategy is Strategy.EACH and not wish.fixed
        held: dict[str, list[str]] = {}
        for member in wish.names[name]:
            if member in wish.staying:
                held.setdefault(wish.staying[member], []).append(member)
        self._held = [
            _Bundle(hosts[host], members[: self._size] if self._sheds else members)
            for host, members in held.items()
        ]
        self._held.sort(key=lambda each: -len(each.staying))
        if self._sheds and self._host_count and self._full(self._held) >= self._host_count:
            del self._held[self._host_count :]
        for each in self._held:
            assert each.host is not None
            draft.note(self._model, each.host, len(each.staying))

    def members(self) -> int:
        return sum(len(each.staying) + each.new for each in self.bundles)

    def choose_needed(self) -> None:
        """Top up the hosts that have the most, then take the roomiest of the rest."""
        if not self._size:
            return
        fixed, wanted = self._wish.fixed, self._host_count
        absent, full = len(self._absent), self._full(self._held)
        for each in self._held:
            lacking = self._size - len(each.staying)
            if fixed:
                lacking = min(lacking, absent)
            elif wanted and full >= wanted:
                lacking = 0
            if lacking > 0 and each.host and self._draft.add(self._model, each.host, lacking):
                each.new, absent, full = lacking, absent - lacking, full + 1
            if not (self._sheds and wanted) or self._full([each]):
                self.bundles.append(each)
        if fixed:
            sizes = [min(self._size, absent - done) for done in range(0, absent, self._size)]
        else:
            sizes = [self._size] * ((wanted or 1) - full)
        roomiest = self._roomiest()
        for size in sizes:
            host = next((it for it in roomiest if self._draft.add(self._model, it, size)), None)
            self.bundles.append(_Bundle(host, new=size))

    def choose_all(self) -> None:
        """With no `host-count`, take every other host that can, short of crowding a quorum."""
        if self._host_count or not self._size:
            return
        draft, model = self._draft, self._model
        taken = [host for host in self._roomiest() if draft.add(model, host, self._size)]
        while taken:
            # The roomiest are at the front, and go last.
            crowded = next((host for host in reversed(taken) if draft.crowding(model, host)), None)
            if crowded is None:
                break
            taken.remove(crowded)
            draft.withdraw(model, crowded, self._size)
        self.bundles += [_Bundle(host, new=self._size) for host in taken]

    def named_bundles(self) -> list[tuple[list[str], Host | None]]:
        numbered = (f"{self.name}-{index}" for index in counting())
        unused = (name for name in numbered if name not in self._wish.staying)
        names = iter(self._absent) if self._wish.fixed else unused
        return [([*each.staying, *islice(names, each.new)], each.host) for each in self.bundles]

    def _full(self, bundles: list[_Bundle]) -> int:
        return sum(len(each.staying) + each.new >= self._size for each in bundles)

    def _roomiest(self) -> Iterator[Host]:
        """Go through the hosts that have none of its members."""
        used = {each.host.name for each in (*self._held, *self.bundles) if each.host}
        others = (host for name, host in self._hosts.items() if name not in used)
        yield from sorted(others, key=lambda host: -self._draft.room(self._model, host))


def _groups(entry: str, bundles: list[list[str]]) -> list[Group]:
    """No name in a stack has a space, so these cannot clash."""
    together = [
        Group(
            name=f"{entry} (its {len(members)} from {members[0]})",
            rule=Rule.AFFINITY,
            level=Level.HOST,
            members=tuple(members),
        )
        for members in bundles
        if len(members) > 1
    ]
    if len(bundles) < 2:
        return together
    apart = Group(
        name=f"{entry} (on {len(bundles)} hosts)",
        rule=Rule.DIVERSITY,
        level=Level.HOST,
        members=tuple(members[0] for members in bundles if len(members) == 1),
        groups=tuple(group.name for group in together),
    )
    return [*together, apart]
