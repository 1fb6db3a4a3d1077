"""Cases for a `HostInventory`, and for host groups. Each docstring states a contract."""

from collections import Counter
from contextlib import suppress
from dataclasses import replace

from nodeyard.config.plugins import capabilities
from nodeyard.runtime.drivers.host_calls import as_read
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
from nodeyard.testing.conformance.capacity import most_at_once
from nodeyard.testing.conformance.driver_calls import describe
from nodeyard.testing.conformance.harness import Harness
from nodeyard.testing.conformance.instances import ready, settled
from nodeyard.testing.conformance.outcomes import Breach, Skipped, require
from nodeyard.testing.conformance.placer import Placer


def hosts_are_listed(harness: Harness) -> None:
    """Hosts: each has a unique name, and every label fits on at least one of them."""
    inventory, hosts = _inventory(harness), harness.hosts()
    for host_id, count in Counter(host.id for host in hosts).items():
        require(count == 1, f"list_hosts gave the id {host_id} to {count} hosts: make it unique")
    require(
        not harness.zones or any(host.zone in harness.zones for host in hosts),
        "no host is in any of the launcher's zones, so no lease is served: give each its `zone`",
    )
    for label, demand in harness.call("demand", inventory.demands).items():
        placer = Placer(hosts, label, demand)
        require(
            placer.could_serve(),
            f"no host could serve the label {label}, which demands {dict(placer.demand.amounts)}: "
            "use the same names and units in `demand` as in each host's `capacity`",
        )


def lands_on_its_host(harness: Harness) -> None:
    """Hosts: an instance lands on the host that its spec names, and is listed with that name."""
    _inventory(harness)
    capacity, first = most_at_once(harness), harness.spec()
    # Try two hosts, because a provider that ignores `spec.host` may pick one of them by chance.
    second = _elsewhere(harness, harness.spec(placed=False), first.host) if capacity > 1 else None
    for spec in filter(None, (second, first)):
        found = ready(harness, spec).host
        require(
            found == spec.host,
            f"an instance for the host {spec.host} is listed on {found}: pass `spec.host` to the "
            "provider, and give each Instance the `name` that list_hosts gives its host",
        )


def usage_is_others(harness: Harness) -> None:
    """Hosts: only other installations' instances count in a host's usage."""
    _inventory(harness)
    spec, amounts = harness.spec(), harness.placer().demand.amounts
    before = _usage(harness, spec.host)
    ready(harness, spec)
    ours = _usage(harness, spec.host)
    theirs = _usage(harness, spec.host, f"{harness.installation}x")
    # Other users' usage may change meanwhile, so only an exact match fails the case.
    for name in filter(amounts.get, amounts):
        require(
            round(ours.get(name, 0) - before.get(name, 0) - amounts[name], 6),
            f"the kit's own instance is in the usage of {name} on host {spec.host}, so it counts "
            "twice: leave `listing.ours` out",
        )
    require(
        ours != theirs,
        f"another installation's instance is not in the usage of host {spec.host}: count all "
        "that is not in `listing.ours`",
    )


def unknown_host_is_refused(harness: Harness) -> None:
    """Hosts: a launch on an unknown host fails with NoCapacity, and leaves nothing running."""
    _inventory(harness)
    spec, hint = replace(harness.spec(), host="nodeyard-no-such-host"), "so that another is tried"
    try:
        instance = settled(harness, harness.launch(spec))
    except NoCapacity:
        harness.clock.sleep(harness.policy.listing_lag)
        for each in harness.listing().values():
            require(
                Owner.of(each.tags) != Owner.of(spec.tags),
                f"launch raised NoCapacity, but made {each.id}: refuse only if nothing was made",
            )
        return
    except DriverError as error:
        raise Breach(f"{describe(error)}: raise NoCapacity, {hint}") from None
    require(
        instance.state is not State.RUNNING,
        "an instance runs although its host does not exist: pass `spec.host` to the provider",
    )
    require(
        isinstance(instance.error, NoCapacity),
        f"it failed with {instance.error!r}: make its `error` a NoCapacity, {hint}",
    )


def migration_arrives(harness: Harness) -> None:
    """Hosts: an instance that migrates is listed as moving, until it runs on the new host."""
    inventory = _inventory(harness)
    if "migration" not in capabilities(type(harness.driver)):
        raise Skipped("the driver has no `migrate`")
    spec = harness.spec()
    if (target := _elsewhere(harness, spec, spec.host)) is None:
        raise Skipped(f"it needs two hosts with capacity for {harness.label}")
    instance = ready(harness, spec)
    try:
        harness.call("migrate", inventory.migrate, target, instance)
    except Unsupported as error:
        raise Skipped(str(error)) from None
    standstills = 0

    def look() -> Instance | None:
        nonlocal standstills
        now = harness.listed(instance.id)
        standstills = 0 if now.moving else standstills + 1
        return now if standstills >= 2 else None

    # Like the engine, treat the move as ended after two listings that show no move.
    moved = harness.until(look, harness.policy.launch_timeout, "the move did not end")
    require(
        (moved.host, moved.state) == (target.host, State.RUNNING),
        f"after a move to {target.host} it is {moved.state} on {moved.host}: pass `spec.host` to "
        "the provider, and list the instance as `moving` until the move ends",
    )


def group_is_shared(harness: Harness) -> None:
    """Groups: members of a diversity group are kept apart, and share one side resource."""
    if "diversity" not in harness.launcher.group_types:
        raise Skipped("the driver keeps no diversity groups")
    if harness.inventory:
        raise Skipped("groups are for providers whose HostInventory is off")
    owner = Owner(installation=harness.installation, provider=harness.provider, node="g-check")
    name = f"nodeyard-{harness.installation}-g"
    group = HostGroup(name=name, tags=owner.tags(), type="diversity")
    specs = [replace(harness.spec(), group=group) for _ in range(min(most_at_once(harness), 2))]
    harness.together(harness.prepare, specs)
    harness.clock.sleep(harness.policy.listing_lag)
    hosts = [host for spec in specs if (host := _host_if_any(harness, spec))]
    made = [each for each in harness.resources() if Owner.of(each.tags) == owner]
    require(
        len(made) == 1,
        f"{len(made)} side resources carry the group's tags: make one in prepare, with "
        "`spec.group.tags`, unless it is there already, and return it from list_resources",
    )
    require(
        len(set(hosts)) == len(hosts),
        "both members are on one host: give the group to the provider with each launch",
    )
    harness.clean_up()
    with suppress(NotFound):
        harness.call("delete_resource", harness.deleter.delete_resource, made[0])


def _inventory(harness: Harness) -> HostInventory:
    if harness.inventory is None:
        declared = harness.driver.inventory is not None
        raise Skipped("its HostInventory is off" if declared else "the driver has no HostInventory")
    return harness.inventory


def _elsewhere(harness: Harness, spec: LaunchSpec, host: str | None) -> LaunchSpec | None:
    booking = harness.placer().book(away_from=[host])
    return replace(spec, host=booking.host, allocation=booking.allocation) if booking else None


def _usage(harness: Harness, name: str | None, installation: str | None = None) -> Amounts:
    hosts = harness.hosts(installation)
    return next((as_read(host).usage for host in hosts if host.name == name), {})


def _host_if_any(harness: Harness, spec: LaunchSpec) -> str | None:
    """Return the new instance's host, or None: a provider with one host may refuse a member."""
    try:
        instance = settled(harness, harness.launch(spec))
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
