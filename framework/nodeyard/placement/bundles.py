"""The strategies `each` and `fill`, which put the same number of members on several hosts.

An entry's members on one host are a bundle. The hosts chosen here are only preferences, so the
solver can still find a plan if this choice fails.
"""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import partial
from itertools import combinations_with_replacement, islice
from itertools import count as counting

from nodeyard.placement import fields
from nodeyard.placement.estimator import Caps, Estimator
from nodeyard.placement.nested_groups import parents, reached
from nodeyard.placement.problem import Group, Host, Level, Problem, Rule, Strategy
from nodeyard.placement.problem_inputs import PresearchResult, ProblemInputs, Search
from nodeyard.placement.solver import Budget, solve
from nodeyard.sdk import lowest
from nodeyard.util import limits

_SEARCH = Budget(steps=20_000, polish=False)
_MOST_SEARCHES = 24


@dataclass(slots=True)
class _Bundle:
    host: Host | None
    staying: list[str] = field(default_factory=list)
    new: int = 0


def bundled(inputs: ProblemInputs, search: Search | None = None) -> Problem:
    # Required bundles go first, since entries that take every host could leave no capacity.
    estimator, entries = _needed(inputs)
    if inputs.fixed or not any(entry.open_ended for entry in entries):
        return _problem(inputs, entries)
    if not _settled(estimator, entries):
        # What else fits depends on where the required bundles go, and that takes a search.
        in_quorums = [entry.name for entry in entries if entry.may_need_more()]
        task = partial(_presearch, inputs, in_quorums)
        if (found := search(task) if search else task()) is None:
            return _problem(inputs, entries)
        estimator, entries = _needed(inputs, found.more, found.hosts)
    while _settled(estimator, entries) and _extend(estimator, entries):
        pass
    return _problem(inputs, entries)


def _needed(
    inputs: ProblemInputs,
    more: Sequence[str] = (),
    given: Mapping[str, Sequence[str]] | None = None,
) -> tuple[Estimator, list["_Entry"]]:
    """Make the required bundles, and an extra one for each entry name in `more`."""
    groups = inputs.around.groups({entry: [entry] for entry in inputs.models})
    estimator = Estimator(replace(inputs.base, groups=groups))
    hosts = {host.name: host for host in inputs.base.hosts}
    entries = [_Entry(inputs, entry, hosts, estimator) for entry in inputs.models]
    for entry in entries:
        entry.top_up()
    for entry in entries:
        entry.choose_needed(more.count(entry.name), given[entry.name] if given else None)
    return estimator, entries


def _settled(estimator: Estimator, entries: list["_Entry"]) -> bool:
    return all(each.host for entry in entries for each in entry.bundles) and not estimator.crowded()


def _presearch(inputs: ProblemInputs, in_quorums: list[str]) -> PresearchResult | None:
    """Find hosts for the required bundles, adding bundles if a quorum group needs more."""
    sizes = range(min(len(inputs.base.hosts) * len(in_quorums), _MOST_SEARCHES) + 1)
    attempts = (more for size in sizes for more in combinations_with_replacement(in_quorums, size))
    for more in islice(attempts, _MOST_SEARCHES):
        _, entries = _needed(inputs, more)
        problem = _problem(inputs, entries)
        if found := solve(problem, _SEARCH).placements:
            return PresearchResult(more, {entry.name: entry.hosts_in(found) for entry in entries})
        if in_quorums and not more and not solve(_without_quorums(problem), _SEARCH).placements:
            break  # the quorums are not the obstacle, so more members will not help
    return None


def _without_quorums(problem: Problem) -> Problem:
    """Drop the quorum groups and the groups that contain them. This only relaxes the problem."""
    outer = parents({group.name: group.groups for group in problem.groups})
    gone = set(reached((each.name for each in problem.groups if each.rule is Rule.QUORUM), outer))
    return replace(problem, groups=[each for each in problem.groups if each.name not in gone])


def _extend(estimator: Estimator, entries: list["_Entry"]) -> bool:
    """Add bundles wherever they fit without breaking a quorum. Return whether to try again."""
    caps: Caps = {}
    while True:
        taken, total = [], sum(entry.members() for entry in entries)
        for entry in entries:
            total -= entry.members()
            taken.append(entry.take_all(caps))
            total += entry.members()
            fields.at_most(total, limits.STACK_MEMBERS, "members", ("nodes", entry.name, "count"))
        if not (crowded := estimator.crowded()):
            return bool(caps) and any(taken)
        for entry, count in zip(entries[::-1], taken[::-1], strict=True):
            entry.give_back(count)
        if all(cap >= caps.get(name, cap + 1) for name, cap in crowded.items()):
            return False
        caps = lowest(caps, crowded)


def _problem(inputs: ProblemInputs, entries: list["_Entry"]) -> Problem:
    names: dict[str, list[str]] = {}
    groups: list[Group] = []
    preferred: dict[str, str] = {}
    for entry in entries:
        named = entry.named_bundles()
        names[entry.name] = [name for members, _ in named for name in members]
        preferred |= {name: host.name for members, host in named if host for name in members}
        groups += _groups(entry.name, [members for members, _ in named])
    return inputs.problem(names, groups, preferred)


class _Entry:
    def __init__(
        self, inputs: ProblemInputs, name: str, hosts: Mapping[str, Host], estimator: Estimator
    ) -> None:
        node = inputs.stack.nodes[name]
        self.name = name
        self.bundles: list[_Bundle] = []
        self._inputs, self._hosts, self._estimator = inputs, hosts, estimator
        self._model = inputs.models[name]
        self._size = 1 if node.count is None else node.count
        self._host_count = node.host_count
        self.open_ended = self._size > 0 and node.host_count is None
        self._absent = [each for each in inputs.names[name] if each not in inputs.staying]
        self._sheds = inputs.stack.strategy is Strategy.EACH and not inputs.fixed
        held: dict[str, list[str]] = {}
        for member in inputs.names[name]:
            if member in inputs.staying:
                held.setdefault(inputs.staying[member], []).append(member)
        self._held = [
            _Bundle(hosts[host], members[: self._size] if self._sheds else members)
            for host, members in held.items()
        ]
        self._held.sort(key=lambda each: -len(each.staying))
        if self._sheds and self._host_count and self._full(self._held) >= self._host_count:
            del self._held[self._host_count :]
        for each in self._held:
            assert each.host is not None
            estimator.note(self._model, each.host, len(each.staying))

    def members(self) -> int:
        return sum(len(each.staying) + each.new for each in self.bundles)

    def top_up(self) -> None:
        """Fill up the bundles on hosts that already have members, the fullest first."""
        wanted = self._host_count
        absent, full = len(self._absent), self._full(self._held)
        for each in self._held:
            lacking = self._size - len(each.staying)
            if self._inputs.fixed:
                lacking = min(lacking, absent)
            elif wanted and full >= wanted:
                lacking = 0
            if lacking > 0 and each.host and self._estimator.add(self._model, each.host, lacking):
                each.new, absent, full = lacking, absent - lacking, full + 1
            if not (self._sheds and wanted) or self._full([each]):
                self.bundles.append(each)

    def choose_needed(self, more: int, given: Sequence[str] | None) -> None:
        """Add the missing bundles, on the `given` hosts or else on the emptiest ones."""
        if not self._size:
            return
        if self._inputs.fixed:
            absent = len(self._absent) - sum(each.new for each in self.bundles)
            sizes = [min(self._size, absent - done) for done in range(0, absent, self._size)]
        else:
            lacking = max((self._host_count or 1) - self._full(self.bundles), 0)
            sizes = [self._size] * (lacking + more)
        hosts = self._emptiest() if given is None else filter(None, map(self._hosts.get, given))
        for size in sizes:
            host = next((it for it in hosts if self._estimator.add(self._model, it, size)), None)
            self.bundles.append(_Bundle(host, new=size))

    def hosts_in(self, placements: Mapping[str, str]) -> list[str]:
        """Return the hosts on which a plan puts the bundles that are entirely new."""
        firsts = (members[0] for members, _ in self.named_bundles())
        return [placements[name] for name in firsts if name in placements]

    def may_need_more(self) -> bool:
        return self.open_ended and self._estimator.in_quorum(self._model)

    def take_all(self, caps: Caps) -> int:
        """Without a `host-count`, add a bundle to every host that fits one. Return how many."""
        hosts = self._emptiest() if self.open_ended else ()
        able = [host for host in hosts if self._estimator.add(self._model, host, self._size, caps)]
        self.bundles += [_Bundle(host, new=self._size) for host in able]
        return len(able)

    def give_back(self, count: int) -> None:
        for _ in range(count):
            host = self.bundles.pop().host
            assert host is not None
            self._estimator.withdraw(self._model, host, self._size)

    def named_bundles(self) -> list[tuple[list[str], Host | None]]:
        numbered = (f"{self.name}-{index}" for index in counting())
        unused = (name for name in numbered if name not in self._inputs.staying)
        names = iter(self._absent) if self._inputs.fixed else unused
        return [([*each.staying, *islice(names, each.new)], each.host) for each in self.bundles]

    def _full(self, bundles: list[_Bundle]) -> int:
        return sum(len(each.staying) + each.new >= self._size for each in bundles)

    def _emptiest(self) -> Iterator[Host]:
        """Yield the hosts that have no member of this entry, the emptiest first."""
        used = {each.host.name for each in (*self._held, *self.bundles) if each.host}
        others = (host for name, host in self._hosts.items() if name not in used)
        yield from sorted(others, key=lambda host: -self._estimator.free_slots(self._model, host))


def _groups(entry: str, bundles: list[list[str]]) -> list[Group]:
    """Group each bundle, and keep bundles apart. The spaces in the names prevent clashes."""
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
