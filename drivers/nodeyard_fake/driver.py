"""The driver for the fake cloud, written as a driver for a real one would be."""

from collections.abc import Collection, Iterable, Iterator, Mapping, Sequence
from weakref import WeakKeyDictionary

from nodeyard.sdk import (
    Amounts,
    Connection,
    Context,
    Driver,
    DriverError,
    Estimate,
    Holder,
    Instance,
    LaunchSpec,
    Listing,
    NoCapacity,
    NodeDeleter,
    NodeLauncher,
    Notice,
    Owner,
    QuotaExceeded,
    QuotaSupport,
    Resource,
    State,
    Variant,
    add,
    is_image_pattern,
    newest_image,
    subtract,
)
from nodeyard_fake.cloud import HOST_FAULT, QUOTA_FAULT, FakeCloud
from nodeyard_fake.cluster import FakeScaler
from nodeyard_fake.images import FakeUploader
from nodeyard_fake.inventory import FakeInventory
from nodeyard_fake.options import FakeLabel, FakeOptions
from nodeyard_fake.storage import GROUP, IMAGE, SERVER, Thing

_CONNECTION = Connection(type="fake")

# A config reload creates a new driver with the same context, which must keep the same cloud.
_clouds: WeakKeyDictionary[Context, FakeCloud] = WeakKeyDictionary()


def _as_variant(label: FakeLabel, name: str | None) -> FakeLabel:
    """Return the label with the keys of a variant, which is the first if none is named."""
    if not label.variants:
        return label
    variant = label.variants.get(name or next(iter(label.variants)))
    if variant is None:
        raise NoCapacity(f"the label no longer has the variant {name}")
    return label.model_copy(update=variant.model_dump(exclude_none=True))


def _server_cost(label: FakeLabel) -> Amounts:
    return {"instances": 1, "cores": label.cores, "memory": label.memory, **label.resources}


def _side_resources(label: FakeLabel) -> Iterator[tuple[str, Amounts]]:
    """Yield the kind and the cost of each side resource of a node."""
    for _ in range(label.ports):
        yield "port", {"ports": 1}
    if label.volume:
        yield "volume", {"volumes": 1, "storage": label.volume}
    if label.address:
        yield "address", {"addresses": 1}


def _full_cost(label: FakeLabel) -> Amounts:
    return add(_server_cost(label), *(cost for _, cost in _side_resources(label)))


def _variants(made: Mapping[str, FakeLabel]) -> list[Variant]:
    return [Variant(name=n, cost=_full_cost(v), price=v.list_price) for n, v in made.items()]


def _typed(fault: str) -> DriverError:
    if fault.startswith(QUOTA_FAULT):
        return QuotaExceeded(fault)
    return NoCapacity(fault) if fault.startswith(HOST_FAULT) else DriverError(fault)


class FakeLauncher(NodeLauncher):
    driver: "FakeDriver"
    group_types = ("affinity", "diversity")

    def __init__(self, driver: "FakeDriver") -> None:
        super().__init__(driver)
        self.probe_before_lease = driver.options.probe_before_lease
        self.wants_holder = driver.options.tag_holders or type(self).assign != FakeLauncher.assign

    def prepare(self, spec: LaunchSpec) -> bool:
        if (group := spec.group) and all(
            thing.name != group.name for thing in self.driver.api().list(GROUP, group.tags)
        ):
            self.driver.api().create_group(group.name, group.tags, group.type)
        self._make_side_resources(spec, ("port", "volume"))
        return True

    def finish(self, spec: LaunchSpec, instance: Instance) -> bool:
        self._make_side_resources(spec, ("address",))
        return True

    def launch(self, spec: LaunchSpec) -> Instance:
        cost = _server_cost(_as_variant(spec.options, spec.variant))
        server = self.driver.api().create(
            SERVER,
            spec.name,
            spec.tags,
            cost,
            spec.zone,
            image=spec.image_id or self._stock_image(spec.options.image),
            joins=spec.options.joins,
            host=spec.host,
            allocation=spec.allocation,
            group=spec.group.name if spec.group else None,
            variant=spec.variant,
        )
        return self._instance(server)

    def list_instances(self) -> Iterable[Instance]:
        return map(self._instance, self.driver.api().list(SERVER))

    def list_notices(self) -> Iterable[Notice]:
        for notice in self.driver.cloud.notices():
            yield Notice(instance_id=notice.parent or "", reason=notice.name, at=notice.due_at)

    def assign(self, instance: Instance, holder: Holder) -> None:
        self.driver.api().add_tags(instance.id, holder.tags())

    def zones(self) -> Sequence[str]:
        return list(self.driver.cloud.behaviour.zones)

    def console(self, instance: Instance) -> str:
        return self.driver.api().console(instance.id)

    def probe(self, instance: Instance) -> bool:
        return self.driver.cloud.probe(instance.id)

    def grant(self, instance: Instance, ssh_keys: Sequence[str]) -> None:
        self.driver.api().add_keys(instance.id, ssh_keys)

    def _stock_image(self, name: str | None) -> str | None:
        """Look up a pattern. Any other name is taken to be an image that the cloud has."""
        if not (name and is_image_pattern(name)):
            return None
        images = self.driver.cloud.things(IMAGE)
        return newest_image(name, ((each.id, each.name, each.created_at) for each in images))

    def _make_side_resources(self, spec: LaunchSpec, kinds: Collection[str]) -> None:
        for number, (kind, cost) in enumerate(_side_resources(spec.options)):
            if kind not in kinds:
                continue
            name = f"{spec.name}-{kind}-{number}"
            if all(thing.name != name for thing in self.driver.api().list(kind, spec.tags)):
                self.driver.api().create(kind, name, spec.tags, cost)

    def _instance(self, server: Thing) -> Instance:
        state, error = State.RUNNING, None
        if not server.reachable or self.driver.cloud.is_dead(server.host):
            state = State.UNKNOWN
        elif server.gone_at is not None:
            state = State.DELETING
        elif self.driver.cloud.now() < server.running_at:
            state = State.STARTING
        elif server.fault:
            state, error = State.FAILED, _typed(server.fault)
        elif server.stopped:
            state = State.STOPPED
        return Instance(
            id=server.id,
            tags=server.tags,
            state=state,
            connection=_CONNECTION,
            host=server.host,
            addresses=(server.address,) if server.address else (),
            cost=server.cost,
            incarnation=str(server.restarts),
            error=error,
            moving=server.moving_to is not None,
        )


class FakeDeleter(NodeDeleter):
    driver: "FakeDriver"
    resource_order = ("address", "port", "volume", GROUP)

    def delete(self, instance: Instance) -> None:
        self.driver.api().delete(SERVER, instance.id)

    def list_resources(self) -> Iterable[Resource]:
        for kind in self.driver.kinds_in_use():
            for thing in self.driver.api().list(kind):
                yield Resource(kind=kind, id=thing.id, tags=thing.tags, cost=thing.cost)

    def delete_resource(self, resource: Resource) -> None:
        self.driver.api().delete(resource.kind, resource.id)


class FakeQuota(QuotaSupport):
    driver: "FakeDriver"

    def limits(self) -> Amounts:
        return self.driver.api().limits()

    def cost(self, label: str, options: FakeLabel) -> Amounts:
        return _full_cost(_as_variant(options, None))

    def price(self, label: str, options: FakeLabel) -> float | None:
        return options.list_price

    def variants(self, label: str, options: FakeLabel) -> Sequence[Variant]:
        return _variants({name: _as_variant(options, name) for name in options.variants})

    def foreign_usage(self, listing: Listing) -> Amounts:
        cloud = self.driver.cloud
        things = (thing for kind in self.driver.kinds_in_use() for thing in cloud.things(kind))
        loose = (thing.cost for thing in things if not Owner.of(thing.tags))
        return add(super().foreign_usage(listing), cloud.behaviour.foreign, *loose)

    @classmethod
    def resource_names(cls, labels: Collection[FakeLabel]) -> Collection[str]:
        variants = (_as_variant(label, name) for label in labels for name in label.variants)
        return add(*map(_full_cost, (FakeLabel(), *labels, *variants)))


class FakeDriver(Driver):
    """A seeded model of a badly behaved cloud, for tests."""

    api_version = 1
    provider_options = FakeOptions
    label_options = FakeLabel
    launcher = FakeLauncher
    deleter = FakeDeleter
    quota = FakeQuota
    scaler = FakeScaler
    uploader = FakeUploader
    inventory = FakeInventory
    poll_interval = 0.02
    idle_poll_interval = 5.0

    options: FakeOptions

    def __init__(
        self, options: FakeOptions, labels: Mapping[str, FakeLabel], context: Context
    ) -> None:
        super().__init__(options, labels, context)
        self.listing_lag = options.listing_lag
        cloud = _clouds.get(context)
        if cloud is None or cloud.directory != options.directory:
            cloud = FakeCloud(
                options, seed=options.seed, clock=context.clock, directory=options.directory
            )
        self.cloud = cloud
        """The simulated cloud. A test may replace it before the first call."""
        self._reused = cloud if cloud is _clouds.get(context) else None

    @classmethod
    def estimate(cls, options: FakeOptions, labels: Mapping[str, FakeLabel]) -> Estimate:
        return Estimate(
            variants={
                name: _variants({n: _as_variant(each, n) for n in each.variants} or {name: each})
                for name, each in labels.items()
            },
            limits=subtract(options.quota, options.foreign),
            boot_time=options.boot_time if "boot_time" in options.model_fields_set else None,
            delete_time=options.delete_time,
        )

    def location(self) -> str:
        # Use only the directory's name, so that a test setup can be moved as a whole.
        return self.options.directory.name if self.options.directory else ""

    def kinds_in_use(self) -> list[str]:
        """Return the kinds of side resource to list. A cloud may forbid listing the others."""
        labelled = {kind for label in self.labels.values() for kind, _ in _side_resources(label)}
        return sorted(labelled | self.cloud.kinds_created)

    def api(self) -> FakeCloud:
        """Apply the rate limit and the call's delay, and return the cloud for one request."""
        # This is not done in the constructor, because a refused config must change nothing.
        _clouds[self.context] = self.cloud
        if self._reused is self.cloud:
            self.cloud.behaviour, self._reused = self.options, None
        self.context.throttle()
        if delay := self.cloud.behaviour.call_time:
            remaining = self.context.remaining()
            self.context.clock.sleep(min(delay, remaining))
            if delay > remaining:
                raise TimeoutError("the cloud did not answer in time")
        return self.cloud
