"""Finds the reasons why a problem is impossible that counting can prove, without a search."""

from collections.abc import Iterator
from functools import cached_property, reduce
from operator import or_

import numpy as np

from nodeyard.placement.checker import why_barred
from nodeyard.placement.problem import Level, Member, Rule
from nodeyard.placement.solver.bounds import slots
from nodeyard.placement.solver.host_table import covering
from nodeyard.placement.solver.hostsets import HostSet, each, to_flags
from nodeyard.placement.solver.layout import Layout
from nodeyard.placement.solver.rules import Apart, Together
from nodeyard.util.text import listed, plural
from nodeyard.util.units import format_amount


def plain_cause(layout: Layout, suspects: list[int]) -> str | None:
    """Return the most specific cause. `layout` is empty, and `suspects` could not be placed."""
    return next(_Causes(layout).all(suspects), None)


def _amount(resource: str, amount: float) -> str:
    return format_amount(resource, round(float(amount), 6))


class _Causes:
    def __init__(self, layout: Layout) -> None:
        self._layout, self._model, self._table = layout, layout.model, layout.table

    def all(self, suspects: list[int]) -> Iterator[str]:
        if not self._table.size:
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
            yield from self._affinity(together)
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
        table, who = self._table, f"member {member.name}"
        hosts = table.admitted(member)
        if not hosts:
            reasons = [why_barred(member, h) or f"{h.name} is {h.closed}" for h in table.hosts]
            # Prefer reasons about the hosts that the member lists, since they are most useful.
            named = member.candidates or ()
            telling = [r for r, h in zip(reasons, table.hosts, strict=True) if h.name in named]
            yield f"{who} cannot run on any host: {listed(telling or reasons, most=3)}"
        needs = np.array(table.needs(member))
        yield from self._shortage(who, needs.tolist(), hosts)
        for row, resource in enumerate(table.resources):
            if not hosts & covering(table.real[row : row + 1], needs[row : row + 1]):
                most = max(table.hosts[host].capacity.get(resource, 0) for host in each(hosts))
                yield (
                    f"{who} needs {_amount(resource, needs[row])} {resource}; without overcommit, "
                    f"the largest host has {_amount(resource, most)}"
                )
        hosts &= covering(table.real, needs) & covering(table.free, needs)
        if not hosts:
            yield f"{who} needs {self._spelled(needs.tolist())}; no host has all of that free"
        pools = self._layout.pools
        if member.demand.requests and not any(pools.could_serve([member], h) for h in each(hosts)):
            plugins = " and ".join(member.demand.requests)
            yield f"{who} asks for {plugins} that no host with enough capacity can provide"

    def _spelled(self, needs: list[float]) -> str:
        pairs = zip(self._table.resources, needs, strict=True)
        return " and ".join(f"{_amount(name, need)} {name}" for name, need in pairs if need)

    def _shortage(
        self, who: str, needs: list[float], hosts: HostSet, where: str = ""
    ) -> Iterator[str]:
        table, flags = self._table, to_flags(hosts, self._table.size)
        for row, resource in enumerate(table.resources):
            best = int(np.where(flags, table.free[row], -1).argmax())
            if needs[row] > table.free[row, best]:
                among = "" if hosts == table.open else " on an allowed host"
                yield (
                    f"{who} needs {_amount(resource, needs[row])} {resource}{where}; the most "
                    f"free{among} is {_amount(resource, table.exact_free[row, best])}, "
                    f"on {table.hosts[best].name}"
                )

    def _block(self, number: int) -> Iterator[str]:
        item = self._model.items[number]
        if len(item.members) == 1 or not item.allowed:
            return
        if item.allowed & self._layout.fitting(number):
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
        items = self._model.items_of[tally]
        units = self._model.new_units(tally)
        if not all(self._options[item] for item in items) and not tally.inside:
            return
        hosts = self._anywhere(items)
        if len(units) <= 1 and hosts:
            return
        having = set(tally.domains.array[to_flags(hosts, self._table.size)].tolist())
        places = sum(max(tally.most - len(tally.inside.get(domain, ())), 0) for domain in having)
        if places >= len(units):
            return
        who, level = f"group {tally.group.name}", str(tally.level)
        if tally.inside and tally.most > 1:
            yield (
                f"{who} has {len(units):,} more to place, at most {tally.most} in a {level}; "
                f"there is capacity for {places:,}"
            )
        wanted = plural(-(-len(units) // tally.most), f"more {level}" if tally.inside else level)
        share = f", with at most {tally.most} in each" if tally.most > 1 else ""
        found = sum(domain not in tally.inside for domain in having)
        have = {0: "none has", 1: "1 has"}.get(found, f"{found:,} have")
        narrowed = any(self._model.items[item].allowed != self._table.open for item in items)
        where = " among its members' allowed hosts" if narrowed and not tally.inside else ""
        yield f"{who} needs {wanted}{share}; {have} capacity{where}"

    def _affinity(self, tally: Together) -> Iterator[str]:
        name, level, items = tally.group.name, tally.level, self._model.items_of[tally]
        table, domains = self._table, self._table.domains(level)
        flags = to_flags(self._anywhere(items), table.size)
        for row, need in enumerate(self._model.needs[items].sum(axis=0)):
            by_domain = np.bincount(domains.array, table.free[row] * flags)
            if flags.any() and need > by_domain.max() * (1 + 1e-12):
                resource = table.resources[row]
                most = np.bincount(domains.array, table.exact_free[row] * flags).max()
                yield (
                    f"group {name} needs {_amount(resource, need)} {resource} in one {level}; "
                    f"the most free in any {level} is {_amount(resource, most)}"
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
                yield f"{kind} needs {wanted}, with at most {caps[kind]} on each; {have} capacity"

    def _totals(self) -> Iterator[str]:
        table, model = self._table, self._model
        if not all(self._options):
            return
        scopes: dict[HostSet, list[int]] = {}
        for number, item in enumerate(model.items):
            scopes.setdefault(item.allowed, []).append(number)
        everyone = (table.open, list(range(len(model.items))))
        for hosts, items in [everyone, *(scopes.items() if set(scopes) != {table.open} else ())]:
            flags = to_flags(hosts, table.size)
            names = (member.name for item in items for member in model.items[item].members)
            whole = hosts == table.open and len(items) == len(model.items)
            who = "the members" if whole else f"members {listed(names, most=4)}"
            where = "the hosts" if whole else "their allowed hosts"
            for row, resource in enumerate(table.resources):
                needs, free = model.needs[items, row], table.free[row, flags]
                if needs.sum() > free.sum() * (1 + 1e-12):
                    yield (
                        f"{who} need {_amount(resource, needs.sum())} {resource} in total; {where} "
                        f"have {_amount(resource, table.exact_free[row, flags].sum())} free"
                    )
            for row, resource in enumerate(table.resources):
                for size, wanted, offered in slots(model.needs[items, row], table.free[row, flags]):
                    if wanted > offered.sum():
                        yield (
                            f"{who} need {wanted:,.0f} slots of {_amount(resource, size)} "
                            f"{resource} each; {where} can fit only {offered.sum():,.0f}"
                        )
