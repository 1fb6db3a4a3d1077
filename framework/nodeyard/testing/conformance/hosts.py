"""Cases for a `HostInventory`, and for groups without one. Each docstring is the contract."""

from collections import Counter
from contextlib import suppress
from dataclasses import replace
from functools import partial

from nodeyard.config.plugins import capabilities
from nodeyard.runtime.hostcalls import as_read
from nodeyard.sdk import (
    Amounts,
    DriverError,
    HostGroup,
    HostInventory,
    Instance,
    LaunchSpec,
    NoCapacity,
    NotFound,
    Owner,
    State,
    Unsupported,
)
from nodeyard.testing.conformance.bench import Bench
from nodeyard.testing.conformance.calling import describe
from nodeyard.testing.conformance.instances import ready, settled
from nodeyard.testing.conformance.placing import Placer
from nodeyard.testing.conformance.room import most_at_once
from nodeyard.testing.conformance.verdicts import Breach, Skipped, require


def hosts_are_listed(bench: Bench) -> None:
    """Hosts: each has a name of its own, and each label has a demand that one could serve."""
    inventory, hosts = _inventory(bench), bench.hosts()
    for host_id, count in Counter(host.id for host in hosts).items():
        require(count == 1, f"list_hosts gave the id {host_id} to {count} hosts: make it unique")
    require(
        not bench.zones or any(host.zone in bench.zones for host in hosts),
        "no host is in any of the launcher's zones, so no lease is served: give each its `zone`",
    )
    for label, demand in bench.call("demand", inventory.demands).items():
        placer = Placer(hosts, label, demand)
        require(
            placer.could_serve(),
            f"no host could serve the label {label}, which demands {dict(placer.demand.amounts)}: "
            "use the same names and units in `demand` as in each host's `capacity`",
        )


def lands_on_its_host(bench: Bench) -> None:
    """Hosts: an instance lands on the host that its spec names, and is listed with that name."""
    _inventory(bench)
    room, first = most_at_once(bench), bench.spec()
    # The provider's own choice may be one of the two by chance.
    second = _elsewhere(bench, bench.spec(placed=False), first.host) if room > 1 else None
    for spec in filter(None, (second, first)):
        found = ready(bench, spec).host
        require(
            found == spec.host,
            f"an instance for the host {spec.host} is listed on {found}: pass `spec.host` to the "
            "provider, and give each Instance the `name` that list_hosts gives its host",
        )


def usage_is_others(bench: Bench) -> None:
    """Hosts: another installation's instance counts in its host's usage, and our own does not."""
    _inventory(bench)
    spec, amounts = bench.spec(), bench.placer().demand.amounts
    before = _usage(bench, spec.host)
    ready(bench, spec)
    ours, theirs = _usage(bench, spec.host), _usage(bench, spec.host, f"{bench.installation}x")
    # Other tenants may come and go meanwhile, so only the very amount is held against the driver.
    for name in filter(amounts.get, amounts):
        require(
            round(ours.get(name, 0) - before.get(name, 0) - amounts[name], 6),
            f"our own instance is in the usage of {name} on host {spec.host}, so it counts twice: "
            "leave `listing.ours` out",
        )
    require(
        ours != theirs,
        f"another installation's instance is not in the usage of host {spec.host}: count all "
        "that is not in `listing.ours`",
    )


def unknown_host_is_refused(bench: Bench) -> None:
    """Hosts: a launch on a host that does not exist is NoCapacity, and leaves nothing running."""
    _inventory(bench)
    spec, cure = replace(bench.spec(), host="nodeyard-no-such-host"), "so that another is tried"
    try:
        instance = settled(bench, bench.launch(spec))
    except NoCapacity:
        bench.clock.sleep(bench.policy.listing_lag)
        for each in bench.listing().values():
            require(
                Owner.of(each.tags) != Owner.of(spec.tags),
                f"launch raised NoCapacity, but made {each.id}: refuse only if nothing was made",
            )
        return
    except DriverError as error:
        raise Breach(f"{describe(error)}: raise NoCapacity, {cure}") from None
    require(
        instance.state is not State.RUNNING,
        "an instance runs although its host does not exist: pass `spec.host` to the provider",
    )
    require(
        isinstance(instance.error, NoCapacity),
        f"it failed with {instance.error!r}: make its `error` a NoCapacity, {cure}",
    )


def migration_arrives(bench: Bench) -> None:
    """Hosts: an instance that migrates is listed as moving, until it runs on the new host."""
    inventory = _inventory(bench)
    if "migration" not in capabilities(type(bench.driver)):
        raise Skipped("the driver has no `migrate`")
    spec = bench.spec()
    if (target := _elsewhere(bench, spec, spec.host)) is None:
        raise Skipped(f"it needs two hosts with room for {bench.label}")
    instance = ready(bench, spec)
    try:
        bench.call("migrate", partial(inventory.migrate, target, instance))
    except Unsupported as error:
        raise Skipped(str(error)) from None
    standstills = 0

    def look() -> Instance | None:
        nonlocal standstills
        now = bench.listed(instance.id)
        standstills = 0 if now.moving else standstills + 1
        return now if standstills >= 2 else None

    # As the engine does, it takes two listings without a move for the end of it.
    moved = bench.until(look, bench.policy.launch_timeout, "the move did not end")
    require(
        (moved.host, moved.state) == (target.host, State.RUNNING),
        f"after a move to {target.host} it is {moved.state} on {moved.host}: pass `spec.host` to "
        "the provider, and list the instance as `moving` until the move ends",
    )


def group_is_shared(bench: Bench) -> None:
    """Groups: members of a diversity group are kept apart, and share one side resource."""
    if "diversity" not in bench.launcher.group_types:
        raise Skipped("the driver keeps no diversity groups")
    if bench.inventory:
        raise Skipped("groups are for providers whose HostInventory is off")
    owner = Owner(installation=bench.installation, provider=bench.provider, node="g-check")
    group = HostGroup(name=f"nodeyard-{bench.installation}-g", tags=owner.tags(), type="diversity")
    specs = [replace(bench.spec(), group=group) for _ in range(min(most_at_once(bench), 2))]
    bench.together(bench.prepare, specs)
    bench.clock.sleep(bench.policy.listing_lag)
    hosts = [host for spec in specs if (host := _host_if_any(bench, spec))]
    made = [each for each in bench.resources() if Owner.of(each.tags) == owner]
    require(
        len(made) == 1,
        f"{len(made)} side resources carry the group's tags: make one in prepare, with "
        "`spec.group.tags`, unless it is there already, and return it from list_resources",
    )
    require(
        len(set(hosts)) == len(hosts),
        "both members are on one host: give the group to the provider with each launch",
    )
    bench.tidy()
    with suppress(NotFound):
        bench.call("delete_resource", partial(bench.deleter.delete_resource, made[0]))


def _inventory(bench: Bench) -> HostInventory:
    if bench.inventory is None:
        declared = bench.driver.inventory is not None
        raise Skipped("its HostInventory is off" if declared else "the driver has no HostInventory")
    return bench.inventory


def _elsewhere(bench: Bench, spec: LaunchSpec, host: str | None) -> LaunchSpec | None:
    booking = bench.placer().book(away_from=[host])
    return replace(spec, host=booking.host, allocation=booking.allocation) if booking else None


def _usage(bench: Bench, name: str | None, installation: str | None = None) -> Amounts:
    hosts = bench.hosts(installation)
    return next((as_read(host).usage for host in hosts if host.name == name), {})


def _host_if_any(bench: Bench, spec: LaunchSpec) -> str | None:
    """A provider with one host is right to refuse the second member."""
    try:
        instance = settled(bench, bench.launch(spec))
    except NoCapacity:
        return None
    return instance.host if instance.state is State.RUNNING else None


CASES = (
    hosts_are_listed,
    lands_on_its_host,
    usage_is_others,
    unknown_host_is_refused,
    migration_arrives,
    group_is_shared,
)
