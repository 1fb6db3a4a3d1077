"""Placement problems for tests: short builders, a random maker, and a brute force."""

import itertools
from dataclasses import dataclass

from nodeyard.placement.checker import check
from nodeyard.placement.problem import (
    Colocation,
    Demand,
    Group,
    Host,
    Level,
    Member,
    Plan,
    Pool,
    Problem,
    Rule,
    Status,
)

LEVELS = list(Level)


def host(name, cores=8, memory=None, **fields):
    capacity = {"cores": cores} | ({} if memory is None else {"memory": memory})
    return Host(name=name, capacity=capacity, **fields)


def hosts(count, cores=8, memory=None, per_rack=1):
    return [host(f"h{n}", cores, memory, rack=f"r{n // per_rack}") for n in range(count)]


def member(name, cores=1, memory=None, requests=None, **fields):
    amounts = {"cores": cores} | ({} if memory is None else {"memory": memory})
    demand = Demand(amounts=amounts, requests=requests or {})
    return Member(name=name, demand=demand, **{"kind": name.split("-")[0]} | fields)


def members(kind, count, cores=1, **fields):
    return [member(f"{kind}-{n}", cores, **fields) for n in range(count)]


def group(name, rule, level, inside, groups=()):
    names = inside.split() if isinstance(inside, str) else [each.name for each in inside]
    return Group(
        name=name, rule=Rule(rule), level=Level(level), members=tuple(names), groups=tuple(groups)
    )


def placed(placements, **fields):
    return Plan(status=Status.PLACED, placements=placements, **fields)


@dataclass(frozen=True)
class Disks(Pool):
    """Gives a request the first disk that fits, so the order of requests matters."""

    free: tuple

    def allocate(self, request):
        fitting = (disk for disk, free in enumerate(self.free) if free >= request["size"])
        return next(({"disk": disk, "size": request["size"]} for disk in fitting), None)

    def take(self, allocation):
        free = list(self.free)
        free[allocation["disk"]] -= allocation["size"]
        return Disks(tuple(free))

    def why_not(self, request, allocation):
        if allocation["size"] != request["size"]:
            return "it is of another size"
        return "the disk is full" if self.free[allocation["disk"]] < request["size"] else None


def random_problem(random, most_hosts=4, most_new=5):
    """Return a small problem in which any rule may appear. About half can be placed."""

    def rarely(value, otherwise=None, chance=0.1):
        return value if random.random() < chance else otherwise

    alike = random.random() < 0.4  # which is when the search prunes by symmetry
    odd = 0 if alike else 0.12
    machines = [
        host(
            f"h{n}",
            cores=6 if alike else random.choice([4, 6, 8]),
            memory=6 if alike else random.choice([4, 6, 8]),
            rack=f"r{n // 2}" if alike else random.choice(["r0", "r1", None]),
            zone=f"z{n // 4}" if alike else random.choice(["z0", "z1"]),
            usage=rarely({"cores": random.randint(1, 7)}, {}, 2 * odd),
            overcommit=rarely({"cores": 2}, {}, odd),
            standby=rarely(0.25, 0, odd),
            attributes=rarely({}, {"disk": "ssd"}, 2 * odd),
            closed=rarely("disabled", None, odd / 2),
            strangers=rarely(True, False, odd),
        )
        for n in range(random.randint(2, most_hosts))
    ]
    names = [each.name for each in machines]
    sizes = {kind: (random.randint(0, 4), random.randint(0, 4)) for kind in "abc"}
    people = []
    for n in range(random.randint(2, most_new)):
        kind = random.choice("abc")
        wishes = {
            "candidates": rarely(frozenset(random.sample(names, 2)), None, odd),
            "excluded": rarely(frozenset(random.sample(names, 1)), frozenset(), odd),
            "zone": rarely("z0", None, odd / 2),
            "attributes": rarely({"disk": "ssd"}, {}, odd),
        }
        people.append(member(f"{kind}-{n}", *sizes[kind], **wishes))
    for n in range(random.choice([0, 0, 1, 2, 3])):
        name, home = f"{random.choice('abc')}-old{n}", random.choice(names)
        people.append(member(name, host=home, excused=random.random() < 0.7))

    groups = []
    for n in range(random.randint(0, 3)):
        rule, level = random.choice(list(Rule)), random.choice([Level.HOST, *LEVELS[:2], *LEVELS])
        nestable = [
            inner.name
            for inner in groups
            if LEVELS.index(inner.level) <= LEVELS.index(level)
            and Rule.AFFINITY in (rule, inner.rule)
        ]
        nested = [name for name in nestable if random.random() < 0.6]
        most = len(people) if rule is Rule.QUORUM else min(3, len(people))
        inside = random.sample(people, random.randint(0 if nested else 2, most))
        groups.append(group(f"g{n}", rule, level, inside, nested))
    limits = [
        Colocation(beside=random.choice("abc"), of=random.choice("abc"), most=random.randint(0, 2))
        for _ in range(random.choice([0, 0, 1, 2]))
    ]
    return Problem(hosts=machines, members=people, groups=groups, colocations=limits)


def tight_problem(random, count=None, per_host=3):
    """Cut full hosts into members, and keep some apart that came from different hosts."""

    def cut(whole):
        marks = [0, *sorted(random.sample(range(1, whole), per_host - 1)), whole]
        return [end - start for start, end in itertools.pairwise(marks)]

    machines = hosts(count or random.randint(3, 6), cores=64, memory=256)
    pieces = [
        [member(f"m{n}x{k}", *size) for k, size in enumerate(zip(cut(64), cut(256), strict=True))]
        for n in range(len(machines))
    ]
    groups = [
        group(f"g{n}", "diversity", "host", map(random.choice, random.sample(pieces, 3)))
        for n in range(random.randint(1, len(machines)))
    ]
    people = [each for piece in pieces for each in piece]
    random.shuffle(people)
    return Problem(hosts=machines, members=people, groups=groups)


def valid_placements(problem):
    """Try every way to place the new members."""
    new = [each.name for each in problem.members if each.host is None]
    for choice in itertools.product([each.name for each in problem.hosts], repeat=len(new)):
        placements = dict(zip(new, choice, strict=True))
        if not check(problem, placed(placements)):
            yield placements


def opened(problem, placements):
    """Count the idle hosts that the placements take."""
    busy = {each.name for each in problem.hosts if each.usage or each.strangers}
    return len(set(placements.values()) - busy - {each.host for each in problem.members})
