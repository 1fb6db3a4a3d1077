"""Keeps track of what the kit has made, and removes it even if the driver loses some of it."""

from collections.abc import Callable, Iterable
from contextlib import suppress
from typing import Any, Protocol, TypeVar

from nodeyard.engine.state.policy import ProviderPolicy
from nodeyard.sdk import (
    Clock,
    DriverError,
    Instance,
    LaunchSpec,
    NodeDeleter,
    NotFound,
    Owner,
    Resource,
    State,
)
from nodeyard.sdk.ownership import INSTALLATION_TAG
from nodeyard.testing.conformance.creations import Creation, Creations
from nodeyard.testing.conformance.outcomes import Breach
from nodeyard.testing.relay.server import Relay
from nodeyard.testing.relay.traffic import Traffic
from nodeyard.util.units import format_duration

T = TypeVar("T")

# How much longer to wait for an instance that a faulty driver lists late, such as once it runs.
_LATE_LISTING_SECONDS = 60.0


class _Harness(Protocol):
    """What the clean-up uses of the harness that owns it."""

    installation: str
    clock: Clock
    policy: ProviderPolicy
    deleter: NodeDeleter
    traffic: Traffic
    relay: Relay | None

    @property
    def is_settled(self) -> bool: ...
    def settle(self) -> None: ...
    def poll(self, look: Callable[[], T | None], seconds: float) -> T | None: ...
    def call(self, what: str, work: Callable[[Any], T], argument: Any, /) -> T: ...
    def listing(self) -> dict[str, Instance]: ...
    def all_resources(self) -> list[Resource]: ...
    def delete(self, instance: Instance) -> None: ...


class Cleanup:
    """The kit deletes only what it can show that it made: by tags, or by the reply to a launch."""

    def __init__(self, harness: _Harness) -> None:
        self._harness = harness
        self.creations = Creations(harness.traffic, harness.installation)
        self.unseen: dict[str, LaunchSpec | None] = {}
        """Ids returned by launches that no listing has yet shown with the kit's tags."""
        self.unlisted_requests: set[str] = set()
        """The names of requests that make side resources which the driver does not list."""
        self.left: dict[str, str] = {}
        """What the kit could not remove, or cannot be sure of, with the reason."""
        self.is_needed = False
        self.is_uncertain = False
        """Whether a launch since the last clean-up has an unknown outcome."""
        self._strangers: set[str] | None = None
        """The instances in the first listing, which the kit never claims."""
        self._undeleted: dict[str, Instance] = {}
        self._accounted: set[str] = set()
        self._claimed: set[str] = set()
        """What the kit is known to have made, although it lacks the tags."""
        self._owners: set[Owner | None] = set()
        self._model: Instance | None = None

    def note_listing(self, instances: Iterable[Instance]) -> None:
        found = list(instances)
        if self._strangers is None:
            self._strangers = {each.id for each in found if not self.is_tagged(each)}
        for each in filter(self.is_tagged, found):
            self.unseen.pop(each.id, None)
            self._model = each
            self._owners.add(Owner.of(each.tags))
            if each.id not in self._accounted or each.id in self._undeleted:
                self._accounted.add(each.id)
                self._undeleted[each.id] = each

    def note_delete(self, instance_id: str) -> None:
        self._accounted.add(instance_id)
        self._undeleted.pop(instance_id, None)

    def claim(self, key: str) -> None:
        """Note that the kit made something which no longer has its tags."""
        self._claimed.add(key)

    def is_tagged(self, thing: Instance | Resource) -> bool:
        return thing.tags.get(INSTALLATION_TAG, "").startswith(self._harness.installation)

    def leftovers(self) -> list[Instance | Resource]:
        """Return everything that the kit made and the provider still lists."""
        things: list[Instance | Resource] = [*self._harness.listing().values()]
        things += self._harness.all_resources()
        return [each for each in things if self.is_tagged(each) or self._is_claimed(each)]

    def run(self) -> None:
        """Remove everything. Raises Breach if something is left that was not known before."""
        if not self.is_needed:
            return
        known = set(self.left)
        if self.is_uncertain:
            self._harness.settle()
        writes = self._harness.traffic.writes
        made = {each.id: each for each in self.creations.instances(writes)}
        for key in made.keys() - self._accounted:
            if not self.creations.was_deleted(key):
                self.unseen.setdefault(key, None)
        side = self.creations.side_resources(writes)
        self._claimed |= {each.id for each in side}
        self._delete_listed(made, {each.id: each for each in side})
        for each in side:
            if each.exchange.name in self.unlisted_requests and each.id not in self._accounted:
                self.remove_unlisted(each)
        self.is_needed = self.is_uncertain = False
        if new := [key for key in self.left if key not in known]:
            raise Breach(self.report(new))

    def report(self, keys: Iterable[str]) -> str:
        return "; ".join(f"{key} {self.left[key]}" for key in keys)

    def remove_unlisted(self, creation: Creation, collection: str | None = None) -> None:
        self._accounted.add(creation.id)
        if not self._removed_directly(creation, collection):
            self.left[creation.id] = (
                f"was made by {creation.exchange.name} and the driver does not list it, so it may "
                "be left: delete it at the provider"
            )

    def _delete_listed(self, made: dict[str, Creation], side: dict[str, Creation]) -> None:
        """Delete what the driver lists, until two listings show none of it."""
        harness = self._harness
        clock, policy = harness.clock, harness.policy
        late = clock.monotonic() + policy.listing_lag + _LATE_LISTING_SECONDS
        clean_looks, left = 0, list[Instance | Resource]()

        def look() -> bool:
            nonlocal clean_looks, left
            is_settled = harness.is_settled
            if self.unseen and is_settled:
                self._claim_untagged(made)
            left = self.leftovers()
            clean_looks = 0 if left else clean_looks + 1
            self._delete_all(left)
            if (self.unseen or self._undeleted) and not is_settled:
                return False
            if self.unseen.keys() - made.keys() and clock.monotonic() < late:
                return False
            if not any(isinstance(each, Instance) for each in left):
                self._delete_hidden(made)
            return clean_looks >= 2

        timeout = policy.delete_timeout + policy.listing_lag
        is_clean = harness.poll(look, timeout)
        self._delete_hidden(made)
        if is_clean or not left:
            return
        for each in sorted(left, key=lambda thing: isinstance(thing, Resource)):
            self.note_delete(each.id)
            creation = made.get(each.id) or side.get(each.id)
            if not (creation and self._removed_directly(creation)):
                self.left[each.id] = "is still listed: make the driver delete it, or do so by hand"
        raise Breach(
            f"{', '.join(each.id for each in left)} was still listed after deletes for "
            f"{format_duration(timeout)}: make the driver delete it, and leave it out of listings "
            "once it has gone"
        )

    def _claim_untagged(self, made: dict[str, Creation]) -> None:
        for key in self._harness.listing().keys() & self.unseen.keys():
            self._accounted.add(key)
            if self._is_proven(key, self.unseen.pop(key), made):
                self._claimed.add(key)
            else:
                self.left[key] = (
                    "was returned by launch but lacks the kit's tags, so it was not deleted: "
                    "delete it at the provider if the kit created it"
                )

    def _delete_hidden(self, made: dict[str, Creation]) -> None:
        """Delete instances that were never listed, or that left the listing with no delete."""
        hidden = {key: self._as_listed(key, spec) for key, spec in self.unseen.items()}
        doubtful = {
            key for key, spec in self.unseen.items() if not self._is_proven(key, spec, made)
        }
        hidden |= self._undeleted
        self.unseen.clear()
        for key, instance in hidden.items():
            self.note_delete(key)
            if key in doubtful:
                self.left[key] = "was never listed: delete it at the provider if the kit created it"
            elif not (
                self._deleted_blindly(instance)
                or (key in made and self._removed_directly(made[key]))
            ):
                self.left[key] = (
                    "is missing from the driver's listings, so the kit cannot tell whether its "
                    "delete worked: check at the provider"
                )

    def _deleted_blindly(self, instance: Instance) -> bool:
        """Delete an instance that is not listed. Only NotFound shows that it has gone."""
        for _ in range(2):
            try:
                self._harness.call("delete", self._harness.deleter.delete, instance)
            except DriverError as error:
                return isinstance(error, NotFound)
        return False

    def _as_listed(self, key: str, spec: LaunchSpec | None) -> Instance:
        # No connection is copied from another instance, since a driver may delete by that.
        tags = spec.tags if spec else self._model.tags if self._model else {}
        return Instance(id=key, tags=tags, state=State.UNKNOWN)

    def _removed_directly(self, creation: Creation, collection: str | None = None) -> bool:
        """Delete something without the driver, if the API has it at the usual REST address."""
        harness, model = self._harness, creation.exchange
        if harness.relay is None or model.is_signed or model.action:
            return False
        relay, policy = harness.relay, harness.policy
        path = f"{(collection or model.path).rstrip('/')}/{creation.id.lstrip('/')}"
        if (found := relay.ask(model, "GET", path, policy.call_timeout)).status == 404:
            return self.creations.was_deleted(creation.id)  # or else the address may be wrong
        if creation.id not in found.answered.values() or not self._is_new(creation.id):
            return False

        def is_gone() -> bool:
            relay.ask(model, "DELETE", path, policy.call_timeout)
            return relay.ask(model, "GET", path, policy.call_timeout).status == 404

        return bool(harness.poll(is_gone, policy.delete_timeout))

    def _delete_all(self, things: list[Instance | Resource]) -> None:
        harness = self._harness
        instances = [each for each in things if isinstance(each, Instance)]
        order = harness.deleter.resource_order
        # Other cases check these errors. Here it only matters that the objects disappear.
        for instance in instances:
            with suppress(DriverError):
                harness.delete(instance)
        resources = [] if instances else [each for each in things if isinstance(each, Resource)]
        for resource in sorted(resources, key=lambda each: [*order, each.kind].index(each.kind)):
            with suppress(DriverError):
                harness.call("delete_resource", harness.deleter.delete_resource, resource)

    def _is_claimed(self, thing: Instance | Resource) -> bool:
        return thing.id in self._claimed and Owner.of(thing.tags) is None

    def _is_proven(self, key: str, spec: LaunchSpec | None, made: dict[str, Creation]) -> bool:
        """Say whether the kit made an instance that no listing has shown with its tags."""
        # If another instance has had the launch's tags, launch has returned the wrong id.
        is_its_own = spec is not None and Owner.of(spec.tags) not in self._owners
        return (key in made or is_its_own) and self._is_new(key)

    def _is_new(self, key: str) -> bool:
        return self._strangers is not None and key not in self._strangers
