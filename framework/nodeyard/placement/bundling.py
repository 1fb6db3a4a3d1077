"""The strategies `each` and `fill`: the same number of a node's members on each of several hosts.

The members for one host are a bundle. Bundles only prefer the hosts chosen here, so the solver
can still find a way where this choice finds none.
"""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import partial
from itertools import combinations_with_replacement, islice
from itertools import count as counting

from nodeyard import limits
from nodeyard.placement import values
from nodeyard.placement.draft import Caps, Draft
from nodeyard.placement.nesting import reached
from nodeyard.placement.problem import Group, Host, Level, Problem, Rule, Strategy
from nodeyard.placement.solver import Budget, solve
from nodeyard.placement.wish import Foothold, Search, Wish
from nodeyard.sdk import lowest

_SEARCH = Budget(steps=20_000, polish=False)
_MOST_SEARCHES = 24


@dataclass(slots=True)
class _Bundle:
    host: Host | None
    staying: list[str] = field(default_factory=list)
    new: int = 0


def bundled(wish: Wish, search: Search | None = None) -> Problem:
    # What each node must have comes before "all that can", which might leave it no room.
    draft, entries = _needed(wish)
    if wish.fixed or not any(entry.open_ended for entry in entries):
        return _problem(wish, entries)
    if not _settled(draft, entries):
        # What else fits depends on where those go, and only a search can say where.
        seek = partial(_seek, wish, [entry.name for entry in entries if entry.may_need_more()])
        if (found := search(seek) if search else seek()) is None:
            return _problem(wish, entries)
        draft, entries = _needed(wish, found.more, found.hosts)
    while _settled(draft, entries) and _extend(draft, entries):
        pass
    return _problem(wish, entries)


def _needed(
    wish: Wish, more: Sequence[str] = (), given: Mapping[str, Sequence[str]] | None = None
) -> tuple[Draft, list["_Entry"]]:
    """Make the bundles that there must be, and one for each entry in `more`."""
    groups = wish.around.groups({entry: [entry] for entry in wish.models})
    draft = Draft(replace(wish.base, groups=groups))
    hosts = {host.name: host for host in wish.base.hosts}
    entries = [_Entry(wish, entry, hosts, draft) for entry in wish.models]
    for entry in entries:
        entry.top_up()
    for entry in entries:
        entry.choose_needed(more.count(entry.name), given[entry.name] if given else None)
    return draft, entries


def _settled(draft: Draft, entries: list["_Entry"]) -> bool:
    return all(each.host for entry in entries for each in entry.bundles) and not draft.crowded()


def _seek(wish: Wish, in_quorums: list[str]) -> Foothold | None:
    """A quorum that few members cannot keep may hold with more, so those are tried too."""
    sizes = range(min(len(wish.base.hosts) * len(in_quorums), _MOST_SEARCHES) + 1)
    attempts = (more for size in sizes for more in combinations_with_replacement(in_quorums, size))
    for more in islice(attempts, _MOST_SEARCHES):
        _, entries = _needed(wish, more)
        problem = _problem(wish, entries)
        if found := solve(problem, _SEARCH).placements:
            return Foothold(more, {entry.name: entry.hosts_in(found) for entry in entries})
        if in_quorums and not more and not solve(_without_quorums(problem), _SEARCH).placements:
            break  # something else is in the way, and more members will not mend it
    return None


def _without_quorums(problem: Problem) -> Problem:
    """Leave the quorums out, and the groups around them, which only makes it easier."""
    outer: dict[str, list[str]] = {}
    for group in problem.groups:
        for name in group.groups:
            outer.setdefault(name, []).append(group.name)
    gone = set(reached((each.name for each in problem.groups if each.rule is Rule.QUORUM), outer))
    return replace(problem, groups=[each for each in problem.groups if each.name not in gone])


def _extend(draft: Draft, entries: list["_Entry"]) -> bool:
    """Take every host that can, short of crowding a quorum. Say whether to try once more."""
    caps: Caps = {}
    while True:
        taken, total = [], sum(entry.members() for entry in entries)
        for entry in entries:
            total -= entry.members()
            taken.append(entry.take_all(caps))
            total += entry.members()
            values.at_most(total, limits.STACK_MEMBERS, "members", ("nodes", entry.name, "count"))
        if not (crowded := draft.crowded()):
            return bool(caps) and any(taken)
        for entry, count in zip(entries[::-1], taken[::-1], strict=True):
            entry.give_back(count)
        if all(cap >= caps.get(name, cap + 1) for name, cap in crowded.items()):
            return False
        caps = lowest(caps, crowded)


def _problem(wish: Wish, entries: list["_Entry"]) -> Problem:
    names: dict[str, list[str]] = {}
    groups: list[Group] = []
    preferred: dict[str, str] = {}
    for entry in entries:
        named = entry.named_bundles()
        names[entry.name] = [name for members, _ in named for name in members]
        preferred |= {name: host.name for members, host in named if host for name in members}
        groups += _groups(entry.name, [members for members, _ in named])
    return wish.problem(names, groups, preferred)


class _Entry:
    def __init__(self, wish: Wish, name: str, hosts: Mapping[str, Host], draft: Draft) -> None:
        node = wish.stack.nodes[name]
        self.name = name
        self.bundles: list[_Bundle] = []
        self._wish, self._hosts, self._draft = wish, hosts, draft
        self._model = wish.models[name]
        self._size = 1 if node.count is None else node.count
        self._host_count = node.host_count
        self.open_ended = self._size > 0 and node.host_count is None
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

    def top_up(self) -> None:
        """Go through the hosts that have some already, those with the most first."""
        wanted = self._host_count
        absent, full = len(self._absent), self._full(self._held)
        for each in self._held:
            lacking = self._size - len(each.staying)
            if self._wish.fixed:
                lacking = min(lacking, absent)
            elif wanted and full >= wanted:
                lacking = 0
            if lacking > 0 and each.host and self._draft.add(self._model, each.host, lacking):
                each.new, absent, full = lacking, absent - lacking, full + 1
            if not (self._sheds and wanted) or self._full([each]):
                self.bundles.append(each)

    def choose_needed(self, more: int, given: Sequence[str] | None) -> None:
        """Add the bundles that it lacks: on the hosts `given`, or else on the roomiest."""
        if not self._size:
            return
        if self._wish.fixed:
            absent = len(self._absent) - sum(each.new for each in self.bundles)
            sizes = [min(self._size, absent - done) for done in range(0, absent, self._size)]
        else:
            lacking = max((self._host_count or 1) - self._full(self.bundles), 0)
            sizes = [self._size] * (lacking + more)
        hosts = self._roomiest() if given is None else filter(None, map(self._hosts.get, given))
        for size in sizes:
            host = next((it for it in hosts if self._draft.add(self._model, it, size)), None)
            self.bundles.append(_Bundle(host, new=size))

    def hosts_in(self, placements: Mapping[str, str]) -> list[str]:
        """Return where a plan has the bundles that are wholly new."""
        firsts = (members[0] for members, _ in self.named_bundles())
        return [placements[name] for name in firsts if name in placements]

    def may_need_more(self) -> bool:
        return self.open_ended and self._draft.in_quorum(self._model)

    def take_all(self, caps: Caps) -> int:
        """With no `host-count`, add a bundle on each host that can take one. Return how many."""
        hosts = self._roomiest() if self.open_ended else ()
        able = [host for host in hosts if self._draft.add(self._model, host, self._size, caps)]
        self.bundles += [_Bundle(host, new=self._size) for host in able]
        return len(able)

    def give_back(self, count: int) -> None:
        for _ in range(count):
            host = self.bundles.pop().host
            assert host is not None
            self._draft.withdraw(self._model, host, self._size)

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
