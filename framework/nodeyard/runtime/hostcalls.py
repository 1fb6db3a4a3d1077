"""Carrying out the engine's calls on a `HostInventory`, and its searches for a plan."""

from collections.abc import Collection, Sequence
from dataclasses import replace

from nodeyard.engine.calls import Call, Inventory, SeenHost, Solve, Solved
from nodeyard.placement import problem, resources
from nodeyard.placement.errors import Malformed
from nodeyard.placement.problem import Plan, Problem, Status
from nodeyard.runtime.presenting import Presenter, is_name
from nodeyard.sdk import Clock, DriverError, Host, HostInventory, Listing, Owner


def take_inventory(
    inventory: HostInventory, listing: Listing, leftovers: Collection[str], present: Presenter
) -> Inventory | DriverError:
    """`leftovers` are the node ids that have no record, and so no booking."""
    if leftovers:
        loose = {
            each.id: each
            for each in listing.ours
            if (owner := Owner.of(each.tags)) and owner.node in leftovers
        }
        ours = tuple(each for each in listing.ours if each.id not in loose)
        listing = replace(listing, ours=ours, foreign=(*listing.foreign, *loose.values()))
    try:
        found = Inventory(
            hosts=[SeenHost(host, as_read(host)) for host in inventory.hosts(listing)]
        )
    except DriverError as error:
        return present.error(error)
    for label, demand in inventory.demands().items():
        try:
            if isinstance(demand, DriverError):
                raise demand
            found.demands[label], found.labels[label] = resources.read_demand(demand), demand
        except (DriverError, Malformed) as error:
            found.unknown[label] = present.text(str(error))
    return found


def as_read(host: Host) -> problem.Host:
    """Return a driver's host as placement sees it."""
    if not is_name(host.name):
        raise DriverError(f"{host.name!r} cannot be the name of a host")
    try:
        supply = resources.read_supply(host.capacity, host.usage, host.resources)
    except Malformed as error:
        raise DriverError(f"host {host.name} is not well described: {error}") from None
    return problem.Host(
        name=host.name,
        rack=host.rack,
        zone=host.zone,
        capacity=supply.capacity,
        usage=supply.usage,
        pools=supply.pools,
        overcommit=host.overcommit,
        attributes=host.attributes,
        strangers=any(supply.usage.values()),
    )


class Planner:
    def __init__(self, clock: Clock) -> None:
        self._clock = clock
        self.steps: int | None = None
        """A bound on each search, for a clock that stands still while it runs."""

    def perform(self, call: Call) -> Solved | DriverError:
        assert isinstance(call, Solve)
        try:
            return self.search(call.problems, call.budget)
        except Exception as error:
            return DriverError(f"the search failed: {type(error).__name__}: {error}")

    def search(self, problems: Sequence[Problem | None], seconds: float) -> Solved:
        """Return a plan for each in turn, up to the first that is placed. None needs no search."""
        from nodeyard.placement.solver import Budget, solve  # and NumPy with it

        plans, end = [], self._clock.monotonic() + seconds
        for done, each in enumerate(problems):
            share = max(end - self._clock.monotonic(), 0) / min(len(problems) - done, 2)
            budget = Budget(seconds=share, clock=self._clock.monotonic, steps=self.steps)
            plans.append(solve(each, budget) if each else Plan(status=Status.PLACED))
            if plans[-1].status is Status.PLACED:
                break
        return plans
