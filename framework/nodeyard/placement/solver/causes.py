"""Reasons for a refusal that need no search. Each is a proof."""

from collections.abc import Iterator
from functools import cached_property, reduce
from operator import or_

import numpy as np

from nodeyard.placement.checker import why_barred
from nodeyard.placement.problem import Level, Member, Rule
from nodeyard.placement.solver.bounds import slots
from nodeyard.placement.solver.hostsets import HostSet, each, to_flags
from nodeyard.placement.solver.layout import Layout
from nodeyard.placement.solver.rules import Apart
from nodeyard.placement.solver.site import covering
from nodeyard.text import listed, plural
from nodeyard.units import format_amount


def plain_cause(layout: Layout, suspects: list[int]) -> str | None:
    """Return the smallest cause found. The layout is empty; the suspects found no host."""
    causes = _Causes(layout)
    return next(causes.all(suspects), None)


def _amount(resource: str, amount: float) -> str:
    return format_amount(resource, round(float(amount), 6))


class _Causes:
    def __init__(self, layout: Layout) -> None:
        self._layout, self._model, self._site = layout, layout.model, layout.site

    def all(self, suspects: list[int]) -> Iterator[str]:
        if not self._site.size:
            yield "there are no hosts"
        unlike: dict[int, int] = {}
        for item in suspects:
            unlike.setdefault(self._model.twins[item], item)
        for item in unlike.values():
            for member in self._model.items[item].members:
                yield from self._member(member)
            yield from self._block(item)
        for apart in self._model.aparts:
            yield from self._diversity(apart)
        for together in self._model.togethers:
            yield from self._affinity(
                together.group.name, together.level, self._model.takers[together]
            )
        yield from self._caps()
        yield from self._totals()

    @cached_property
    def _options(self) -> list[HostSet]:
        found: dict[int, HostSet] = {}
        for item, twin in enumerate(self._model.twins):
            if twin not in found:
                found[twin] = self._layout.options(item)
        return [found[twin] for twin in self._model.twins]

    def _anywhere(self, items: list[int]) -> HostSet:
        return reduce(or_, (self._options[item] for item in items), 0)

    def _member(self, member: Member) -> Iterator[str]:
        site, who = self._site, f"member {member.name}"
        hosts = site.admitted(member)
        if not hosts:
            reasons = [why_barred(member, h) or f"{h.name} is {h.closed}" for h in site.hosts]
            # Hosts that were never candidates tell the least.
            named = member.candidates or ()
            telling = [r for r, h in zip(reasons, site.hosts, strict=True) if h.name in named]
            yield f"{who} has no host to go to: {listed(telling or reasons, most=3)}"
        needs = np.array(site.needs(member))
        yield from self._shortage(who, needs.tolist(), hosts)
        for row, resource in enumerate(site.resources):
            if not hosts & covering(site.real[row : row + 1], needs[row : row + 1]):
                most = max(site.hosts[host].capacity.get(resource, 0) for host in each(hosts))
                yield (
                    f"{who} needs {_amount(resource, needs[row])} {resource}; overcommit aside, "
                    f"the largest host has {_amount(resource, most)}"
                )
        hosts &= covering(site.real, needs) & covering(site.room, needs)
        if not hosts:
            yield f"{who} needs {self._spelled(needs.tolist())}; no host has all of that free"
        pools = self._layout.pools
        if member.demand.requests and not any(pools.could_serve([member], h) for h in each(hosts)):
            plugins = " and ".join(member.demand.requests)
            yield f"{who} asks for {plugins} that no host with room for it can serve"

    def _spelled(self, needs: list[float]) -> str:
        pairs = zip(self._site.resources, needs, strict=True)
        return " and ".join(f"{_amount(name, need)} {name}" for name, need in pairs if need)

    def _shortage(
        self, who: str, needs: list[float], hosts: HostSet, where: str = ""
    ) -> Iterator[str]:
        site, flags = self._site, to_flags(hosts, self._site.size)
        for row, resource in enumerate(site.resources):
            best = int(np.where(flags, site.room[row], -1).argmax())
            if needs[row] > site.room[row, best]:
                among = "" if hosts == site.open else " where it may go"
                yield (
                    f"{who} needs {_amount(resource, needs[row])} {resource}{where}; the most "
                    f"free{among} is {_amount(resource, site.free[row, best])}, "
                    f"on {site.hosts[best].name}"
                )

    def _block(self, number: int) -> Iterator[str]:
        item = self._model.items[number]
        if len(item.members) == 1 or not item.allowed:
            return
        if item.allowed & self._layout.roomy(number):
            return
        names = {member.name for member in item.members}
        groups = [
            group.name
            for group in self._model.part.groups
            if (group.rule, group.level) == (Rule.AFFINITY, Level.HOST)
            and not names.isdisjoint(self._model.source.leaves(group))
        ]
        who, needs = f"group {' with '.join(groups[:8])}", self._model.needs[number].tolist()
        yield from self._shortage(who, needs, item.allowed, " on one host")
        yield f"{who} needs {self._spelled(needs)} on one host; none has all of that free"

    def _diversity(self, tally: Apart) -> Iterator[str]:
        items = self._model.takers[tally]
        units = {unit for item in items for unit in self._model.items[item].roles[tally]}
        units = units.difference(*tally.inside.values())
        if not all(self._options[item] for item in items) and not tally.inside:
            return
        hosts = self._anywhere(items)
        if len(units) <= 1 and hosts:
            return
        having = set(tally.domains.array[to_flags(hosts, self._site.size)].tolist())
        places = sum(max(tally.most - len(tally.inside.get(domain, ())), 0) for domain in having)
        if places >= len(units):
            return
        who, level = f"group {tally.group.name}", str(tally.level)
        if tally.inside and tally.most > 1:
            yield (
                f"{who} has {len(units):,} more to place, at most {tally.most} in a {level}; "
                f"there is room for {places:,}"
            )
        wanted = plural(-(-len(units) // tally.most), f"more {level}" if tally.inside else level)
        share = f", with at most {tally.most} in each" if tally.most > 1 else ""
        found = sum(domain not in tally.inside for domain in having)
        have = {0: "none has", 1: "1 has"}.get(found, f"{found:,} have")
        narrowed = any(self._model.items[item].allowed != self._site.open for item in items)
        where = (
            " among the hosts that its members may go to" if narrowed and not tally.inside else ""
        )
        yield f"{who} needs {wanted}{share}; {have} room{where}"

    def _affinity(self, name: str, level: Level, items: list[int]) -> Iterator[str]:
        site, domains = self._site, self._site.domains(level)
        flags = to_flags(self._anywhere(items), site.size)
        for row, need in enumerate(self._model.needs[items].sum(axis=0)):
            if flags.any() and need > np.bincount(domains.array, site.room[row] * flags).max() * (
                1 + 1e-12
            ):
                resource = site.resources[row]
                most = np.bincount(domains.array, site.free[row] * flags).max()
                yield (
                    f"group {name} needs {_amount(resource, need)} {resource} in one {level}; "
                    f"the most that one has for it is {_amount(resource, most)}"
                )

    def _caps(self) -> Iterator[str]:
        caps = {
            c.of: c.most
            for c in sorted(self._model.part.colocations, key=lambda c: -c.most)
            if c.of == c.beside
        }
        kinds: dict[str, list[int]] = {kind: [] for kind in caps}
        for number, item in enumerate(self._model.items if caps else ()):
            for member in item.members:
                if member.kind in caps:
                    kinds[member.kind].append(number)
        for kind, items in kinds.items():
            hosts = self._anywhere(items).bit_count()
            if hosts and len(items) > hosts * caps[kind]:
                wanted = plural(-(-len(items) // caps[kind]), "host")
                have = "1 has" if hosts == 1 else f"{hosts:,} have"
                yield f"{kind} needs {wanted}, with at most {caps[kind]} on each; {have} room"

    def _totals(self) -> Iterator[str]:
        site, model = self._site, self._model
        if not all(self._options):
            return
        scopes: dict[HostSet, list[int]] = {}
        for number, item in enumerate(model.items):
            scopes.setdefault(item.allowed, []).append(number)
        everyone = (site.open, list(range(len(model.items))))
        for hosts, items in (
            [everyone, *scopes.items()] if set(scopes) != {site.open} else [everyone]
        ):
            flags = to_flags(hosts, site.size)
            names = (member.name for item in items for member in model.items[item].members)
            whole = hosts == site.open and len(items) == len(model.items)
            who = "the members" if whole else f"members {listed(names, most=4)}"
            where = "the hosts" if whole else "the hosts that they may go to"
            for row, resource in enumerate(site.resources):
                needs, room = model.needs[items, row], site.room[row, flags]
                if needs.sum() > room.sum() * (1 + 1e-12):
                    yield (
                        f"{who} need {_amount(resource, needs.sum())} {resource} in all; {where} "
                        f"have {_amount(resource, site.free[row, flags].sum())} free"
                    )
            for row, resource in enumerate(site.resources):
                for size, wanted, offered in slots(model.needs[items, row], site.room[row, flags]):
                    if wanted > offered.sum():
                        times = plural(int(offered.sum()), "time")
                        yield (
                            f"{who} need room for {_amount(resource, size)} {resource} "
                            f"{wanted:,.0f} times; {where} have it {times}"
                        )
