"""The driver for QEMU. An instance is a virtual machine that boots a cloud image."""

from collections.abc import Collection, Iterable, Mapping
from pathlib import Path

from nodeyard.sdk import (
    SSH,
    Amounts,
    Context,
    Driver,
    DriverError,
    Estimate,
    Holder,
    Host,
    HostInventory,
    Instance,
    LaunchSpec,
    Listing,
    NodeDeleter,
    NodeLauncher,
    QuotaSupport,
    Refusal,
    Variant,
    add,
)
from nodeyard_qemu import guest, instances, keys, launching, network, tasks
from nodeyard_qemu.hypervisors import Hypervisors
from nodeyard_qemu.images import ImageFile, QemuUploader
from nodeyard_qemu.options import QemuLabel, QemuOptions
from nodeyard_qemu.records import Flag
from nodeyard_qemu.snapshots import Saver


class QemuLauncher(NodeLauncher):
    driver: "QemuDriver"

    def prepare(self, spec: LaunchSpec) -> bool:
        return ImageFile(spec, self.context).is_on(self.driver.hosts.for_launch(spec))

    def launch(self, spec: LaunchSpec) -> str:
        host, image = self.driver.hosts.for_launch(spec), ImageFile(spec, self.context)
        launching.launch(host, spec, image.key, self._key(), self.driver.options, self.context)
        return spec.name

    def list_instances(self) -> Iterable[Instance]:
        self.driver.hosts.refresh()
        return [
            instances.instance(host, status)
            for host in self.driver.hosts.all()
            for status in host.survey.vms.values()
        ]

    def finish(self, spec: LaunchSpec, instance: Instance) -> bool:
        host, status = self.driver.hosts.find(instance.id)
        vm, flags, link = status.vm, status.flags, instances.connection(host, status)
        if vm.network == "nat" and Flag.FORWARDED not in flags:
            network.forward_ssh(host, vm, self.context)
        if vm.snapshot is None or flags & {Flag.RESUMED, Flag.SAVED}:
            return instance.connection == link  # the listing must show the VM's final host key
        saver = Saver(host, vm, link, self._key(), self.context)
        if Flag.SAVING in flags:
            tasks.poll(self.context, vm.name, saver.abandon)  # unless `save` is still running
        elif self.probe(instance):
            tasks.poll(self.context, vm.name, saver.save)
        else:
            return False
        raise DriverError("it has booted, and is being saved as a snapshot for later nodes")

    def assign(self, instance: Instance, holder: Holder) -> None:
        if holder.nodes > 1:
            host, status = self.driver.hosts.find(instance.id)
            if status.vm.network != "bridge":
                network.join_lease(host, status.vm, holder, self.ssh(instance), self.context)

    def ssh(self, instance: Instance) -> SSH:
        return guest.login(super().ssh(instance).connection, self._key())

    def console(self, instance: Instance) -> str:
        host, status = self.driver.hosts.find(instance.id)
        return host.run("console", status.vm.name)

    def _key(self) -> Path:
        return keys.login_file(self.driver.options.identity_file, self.context)


class QemuDeleter(NodeDeleter):
    driver: "QemuDriver"

    def delete(self, instance: Instance) -> None:
        host, status = self.driver.hosts.find(instance.id)
        if not host.failure:
            host.run("delete", status.vm.name)
        elif self.driver.hosts.is_removed(host):
            # Taking a dead host out of the config is how an operator says that it will not return.
            self.context.log.warning("%s was left on the removed host %s", instance.id, host.name)
            rest = {name: each for name, each in host.survey.vms.items() if name != instance.id}
            host.remember(host.survey.model_copy(update={"vms": rest}))
        else:
            raise Refusal(host.problem)


class QemuQuota(QuotaSupport):
    """Reports what each label costs, for the limits in the config. The hosts limit the rest."""

    def limits(self) -> Amounts:
        return {}

    def cost(self, label: str, options: QemuLabel) -> Amounts:
        return options.cost

    @classmethod
    def resource_names(cls, labels: Collection[QemuLabel]) -> Collection[str]:
        return ("cores", "memory", "disk")


class QemuInventory(HostInventory):
    driver: "QemuDriver"

    def list_hosts(self, listing: Listing) -> Iterable[Host]:
        hosts, options = self.driver.hosts, self.driver.options
        # If no host is usable, let launches fail with the cause instead of waiting.
        any_usable = any(not host.problem for host in hosts.configured.values())
        for host in hosts.all():
            given, hardware = (options.hosts or {}).get(host.name), host.survey.hardware
            capacity: Amounts = {}
            attributes = dict(given.attributes) if given else {}
            if hardware:
                memory = max(hardware.memory - options.reserved_memory, 0)
                capacity = {"cores": hardware.cores, "memory": memory, "disk": host.survey.disk}
                attributes["accelerator"] = hardware.accelerator
            unusable = bool(host.problem and not host.failure and any_usable)
            yield Host(
                id=host.location.id,
                name=host.name,
                capacity=capacity,
                usage=add(*(each.cost for each in listing.foreign if each.host == host.name)),
                alive=not host.failure,
                instances_listed=host.has_answered,
                cordoned=unusable or hosts.is_removed(host),
                rack=given.rack if given else None,
                zone=given.zone if given else None,
                attributes=attributes,
            )

    def demand(self, label: str, options: QemuLabel) -> Amounts:
        return options.cost


class QemuDriver(Driver):
    """Virtual machines on this machine, or on hosts that are reached over SSH."""

    api_version = 1
    provider_options = QemuOptions
    label_options = QemuLabel
    launcher = QemuLauncher
    deleter = QemuDeleter
    quota = QemuQuota
    uploader = QemuUploader
    inventory = QemuInventory
    listing_lag = 0.0
    idle_poll_interval = 10.0

    options: QemuOptions

    def __init__(
        self, options: QemuOptions, labels: Mapping[str, QemuLabel], context: Context
    ) -> None:
        super().__init__(options, labels, context)
        self.hosts = Hypervisors(options, context)
        self.poll_interval = 1.0 if options.hosts else 0.25

    @classmethod
    def estimate(cls, options: QemuOptions, labels: Mapping[str, QemuLabel]) -> Estimate:
        variants = {name: [Variant(name=name, cost=each.cost)] for name, each in labels.items()}
        return Estimate(variants=variants)

    def alarms(self) -> Iterable[str]:
        return filter(None, (host.problem for host in self.hosts.all()))
