"""Reports a cloud's hypervisors as hosts. It needs an admin's account."""

from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping
from contextlib import contextmanager, suppress

from nodeyard.sdk import (
    Amounts,
    Host,
    HostInventory,
    Instance,
    LaunchSpec,
    Listing,
    NotFound,
    Rejected,
    add,
)
from nodeyard_openstack import services
from nodeyard_openstack.api import NOVA, Record
from nodeyard_openstack.base import OpenStackBase
from nodeyard_openstack.errors import Forbidden
from nodeyard_openstack.host_requirements import HostRequirements, as_amounts
from nodeyard_openstack.options import OpenStackLabel
from nodeyard_openstack.placement import Placement, Summary

_ENDED = ("completed", "confirmed", "done", "reverted", "cancelled", "error", "failed")


class OpenStackInventory(HostInventory):
    driver: OpenStackBase

    def __init__(self, driver: OpenStackBase) -> None:
        super().__init__(driver)
        self._placement = Placement(driver.api)
        self._needs: dict[str, HostRequirements] = {}
        self._asked_to_move: dict[str, float] = {}
        """For each server asked to migrate, until when a listing may not show the migration."""
        self._migrations: dict[str, Record] = {}
        """The migration record of each of Nodeyard's moving servers, by server id."""

    def enabled(self) -> bool:
        return self.driver.options.inventory

    def list_hosts(self, listing: Listing) -> Iterable[Host]:
        self.demands()
        with _as_admin():
            return list(self._hosts(listing))

    def demand(self, label: str, options: OpenStackLabel) -> Amounts:
        flavor = self.driver.catalog.plan(options).flavor
        needs = self._needs[label] = HostRequirements.of(
            flavor, boots_from_volume=bool(options.boot_volume)
        )
        return needs.amounts

    def migrate(self, spec: LaunchSpec, instance: Instance) -> None:
        """Start a live migration. Nova marks the server as migrating before it schedules it."""
        self.driver.claims.note(instance.id, spec.host)
        self._migrations.pop(instance.id, None)
        until = self.context.clock.monotonic() + self.context.call_timeout
        self._asked_to_move[instance.id] = until
        body = {"os-migrateLive": {"host": spec.host, "block_migration": "auto"}}
        with _as_admin():
            self.driver.api.call(NOVA, "POST", f"/servers/{instance.id}/action", body)

    def _hosts(self, listing: Listing) -> Iterator[Host]:
        catalog, placement = self.driver.catalog, self._placement
        by_host, metadata = services.by_host(self.driver.api), _metadata(catalog.aggregates())
        # Leave out Ironic: its machines share one compute service and are not sized by flavor.
        hypervisors = [
            each
            for each in catalog.hypervisors()
            if each.get("hypervisor_type") != "ironic" and each["service"]["host"] in by_host
        ]
        summaries, claims = placement.summaries(), self._claims(listing)
        held: dict[str, Mapping[str, Amounts]] = {}
        for hypervisor in hypervisors:
            key, name = hypervisor["id"], hypervisor["service"]["host"]
            with suppress(NotFound):  # Placement does not know it yet, or no longer does
                summary = summaries[key] = summaries.get(key) or placement.summary_of_full(key)
                held[key] = (
                    placement.allocations(key, summary, claims[name])
                    if name in claims
                    else {"others": summary.used}
                )
        # Read the claims again, to include servers that were launched or moved meanwhile.
        ours = set[str]().union(*self._claims(listing).values())
        ours.difference_update(each.id for each in listing.foreign)
        for hypervisor in hypervisors:
            key, name = hypervisor["id"], hypervisor["service"]["host"]
            if key in held:
                used = add(*(held[key][consumer] for consumer in held[key].keys() - ours))
                with suppress(NotFound):
                    yield self._host(
                        hypervisor, by_host[name], metadata[name], summaries[key], used
                    )

    def _host(
        self,
        hypervisor: Record,
        service: Record,
        metadata: Mapping[str, set[str]],
        summary: Summary,
        used: Amounts,
    ) -> Host:
        options = self.driver.options
        parts = self._placement.inventory(hypervisor["id"], summary).items()
        largest = as_amounts({name: part["max_unit"] for name, part in parts})
        ratios = {name: part["allocation_ratio"] for name, part in parts}
        attributes = {key: ",".join(sorted(values)) for key, values in metadata.items()}
        is_open = not options.zones or service.get("zone") in options.zones
        needs = dict(self._needs)
        return Host(
            id=hypervisor["id"],
            name=service["host"],
            addresses=tuple(filter(None, [hypervisor.get("host_ip")])),
            capacity=as_amounts({name: part["total"] - part["reserved"] for name, part in parts}),
            overcommit=as_amounts(ratios, scaled=False),
            usage=as_amounts(used),
            alive=services.is_up(service),
            cordoned=service["status"] == "disabled",
            zone=service.get("zone") or None,
            rack=attributes.get(options.rack_key) or None,
            attributes=attributes | dict.fromkeys(sorted(summary.traits), "true"),
            labels=frozenset(
                label
                for label in self.driver.labels
                if is_open
                and (label not in needs or needs[label].are_met(largest, summary.traits, metadata))
            ),
        )

    def _claims(self, listing: Listing) -> dict[str, set[str]]:
        """Return Nodeyard's consumer ids by host. A migration holds its server's old allocation."""
        claims, now = self.driver.claims, self.context.clock.monotonic()
        earlier, self._migrations = self._migrations, {}
        for key, until in list(self._asked_to_move.items()):
            if until < now:
                self._asked_to_move.pop(key, None)
        for instance in listing.ours:
            claims.note(instance.id, instance.host)
            if instance.moving:
                self._asked_to_move.pop(instance.id, None)
            elif instance.id not in self._asked_to_move:
                continue
            if migration := earlier.get(instance.id) or self._migration_of(instance):
                claims.note(migration["uuid"], migration["source_compute"] or instance.host)
                claims.note(instance.id, migration["dest_compute"])
                if migration["dest_compute"]:
                    self._migrations[instance.id] = migration
        return claims.by_host()

    def _migration_of(self, instance: Instance) -> Record | None:
        found = self.driver.api.listing(
            NOVA, "/os-migrations", "migrations", instance_uuid=instance.id
        )
        return next((each for each in found if each["status"] not in _ENDED), None)


def _metadata(aggregates: Iterable[Record]) -> Mapping[str, Mapping[str, set[str]]]:
    """Return each host's metadata. A key can have several values, from several aggregates."""
    found: dict[str, dict[str, set[str]]] = defaultdict(dict)
    for aggregate in aggregates:
        for host in aggregate["hosts"] or ():
            for key, text in (aggregate["metadata"] or {}).items():
                values = (value.strip() for value in (text or "").split(","))
                found[host].setdefault(key, set()).update(values)
    return found


@contextmanager
def _as_admin() -> Iterator[None]:
    try:
        yield
    except Forbidden as error:
        raise Rejected(f"the option `inventory` needs an admin's account; {error}") from None
