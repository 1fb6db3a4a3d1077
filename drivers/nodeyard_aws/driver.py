"""The driver for Amazon EC2."""

import dataclasses
from collections.abc import Iterable, Sequence

from nodeyard.sdk import (
    SSH,
    DriverError,
    Holder,
    Instance,
    LaunchSpec,
    NodeDeleter,
    NodeLauncher,
    NotFound,
    Notice,
    Owner,
    Rejected,
    Resource,
    before_any_change,
)
from nodeyard_aws import host_keys, instances
from nodeyard_aws.api import EC2, Record, filters, tag_list, tags_of
from nodeyard_aws.base import AwsBase
from nodeyard_aws.images import AwsUploader
from nodeyard_aws.options import OWN_PREFIX, AwsLabel, AwsOptions
from nodeyard_aws.quota import AwsQuota, variant_name

_WARNING_SECONDS = 120.0
_MARKED = ["marked-for-termination", "marked-for-stop", "marked-for-hibernation"]


class AwsLauncher(NodeLauncher):
    driver: AwsBase

    def __init__(self, driver: AwsBase) -> None:
        super().__init__(driver)
        self.wants_holder = driver.options.tag_holders
        self._ended: list[Notice] = []
        """Why instances of the last listing have stopped or gone."""
        self._marked: list[Notice] = []
        self._has_spot = False

    def launch(self, spec: LaunchSpec) -> str:
        label: AwsLabel = spec.options
        catalog = self.driver.catalog
        with before_any_change():
            name = spec.variant or variant_name(catalog.types_for(label)[0].name, label.markets[0])
            image, subnet = catalog.image(label, spec.image_id), catalog.subnet_in(spec.zone)
        instance_type, _, market = name.partition("/")
        request = instances.request(spec, instance_type, market, image, subnet)
        try:
            reply = self.driver.api.call(EC2, "run_instances", **request)
        except (NotFound, Rejected):
            catalog.forget()  # an AMI or a subnet may have been replaced
            raise
        return str(reply["Instances"][0]["InstanceId"])

    def list_instances(self) -> Iterable[Instance]:
        found = self.driver.api.listing("describe_instances", "Reservations", MaxResults=1000)
        records = [record for reservation in found for record in reservation["Instances"]]
        # EC2 lists a terminated instance for about an hour, with the reason why it has gone.
        live = [each for each in records if each["State"]["Name"] != instances.TERMINATED]
        self._ended = list(filter(None, map(instances.notice, filter(self._is_ours, records))))
        self._has_spot = any(map(instances.is_spot, filter(self._is_ours, live)))
        types = self.driver.catalog.types({each["InstanceType"] for each in live})
        is_private = self.driver.options.use_private_ip
        return [instances.instance(each, types, use_private_ip=is_private) for each in live]

    def list_notices(self) -> Iterable[Notice]:
        try:
            self._marked = self._list_marked() if self._has_spot else []
        except (DriverError, TimeoutError) as error:  # the listing's own notices are still of use
            self.context.log.warning("spot requests cannot be listed: %s", error)
        # A spot instance that is going may not have its reason yet, or may show another one.
        marked = {each.instance_id for each in self._marked}
        ended = (each for each in self._ended if each.reclaimed or each.instance_id not in marked)
        return {each.instance_id: each for each in (*self._marked, *ended)}.values()

    def zones(self) -> Sequence[str]:
        return [subnet["AvailabilityZone"] for subnet in self.driver.catalog.subnets()]

    def probe(self, instance: Instance) -> bool:
        if not host_keys.is_pending(instance.tags):
            return super().probe(instance)
        # Without a key to log in with, only the console can say how the first boot went.
        has_no_key = self.driver.options.identity_file is None
        host_keys.pin(self.driver.api, instance.id, check_outcome=has_no_key)
        return False  # not done until a listing shows the keys that holders will get

    def ssh(self, instance: Instance) -> SSH:
        connection = super().ssh(instance).connection
        if host_keys.is_pending(instance.tags):  # it was never probed, as with `ready-check: none`
            keys = host_keys.pin(self.driver.api, instance.id)
            connection = dataclasses.replace(connection, host_keys=keys)
        return SSH(connection, identity_file=self.driver.options.identity_file)

    def assign(self, instance: Instance, holder: Holder) -> None:
        api, owner = self.driver.api, Owner.of(instance.tags)
        own = {f"tag:{key}": value for key, value in (owner.tags() if owner else {}).items()}
        wanted = filters({"attachment.instance-id": instance.id, **own})
        volumes = api.listing("describe_volumes", "Volumes", Filters=wanted)
        resources = [instance.id, *(volume["VolumeId"] for volume in volumes)]
        api.call(EC2, "create_tags", Resources=resources, Tags=tag_list(holder.tags()))

    def console(self, instance: Instance) -> str:
        return host_keys.read_console(self.driver.api, instance.id)

    def _is_ours(self, record: Record) -> bool:
        owner = Owner.of(tags_of(record))
        return owner is not None and owner.provider == self.context.provider

    def _list_marked(self) -> list[Notice]:
        action, wanted = "describe_spot_instance_requests", filters({"status-code": _MARKED})
        return [
            Notice(
                instance_id=each["InstanceId"],
                reason=each["Status"].get("Message") or each["Status"]["Code"],
                at=each["Status"]["UpdateTime"].timestamp() + _WARNING_SECONDS,
            )
            for each in self.driver.api.listing(action, "SpotInstanceRequests", Filters=wanted)
            if each.get("InstanceId")
        ]


class AwsDeleter(NodeDeleter):
    """Volumes go with their instance. They are listed in case one was detached or set to stay."""

    driver: AwsBase

    def delete(self, instance: Instance) -> None:
        self.driver.api.call(EC2, "terminate_instances", InstanceIds=[instance.id])

    def list_resources(self) -> Iterable[Resource]:
        wanted = filters({"tag-key": f"{OWN_PREFIX}node"})
        found = self.driver.api.listing(
            "describe_volumes", "Volumes", Filters=wanted, MaxResults=500
        )
        return [
            Resource(kind="volume", id=each["VolumeId"], tags=tags_of(each))
            for each in found
            if each["State"] not in ("deleting", "deleted")
        ]

    def delete_resource(self, resource: Resource) -> None:
        self.driver.api.call(EC2, "delete_volume", VolumeId=resource.id)


class AwsDriver(AwsBase):
    """Instances in one region of Amazon EC2."""

    api_version = 1
    provider_options = AwsOptions
    label_options = AwsLabel
    launcher = AwsLauncher
    deleter = AwsDeleter
    quota = AwsQuota
    uploader = AwsUploader
    poll_interval = 5.0

    def location(self) -> str:
        return self.options.region

    def identity(self) -> str:
        return f"account {self.api.account()}"

    def alarms(self) -> Iterable[str]:
        if not (usable := {subnet["SubnetId"] for subnet in self.catalog.subnets()}):
            yield "there is no subnet to launch in; check `subnets` and `zones`"
        elif unusable := [each for each in self.options.subnets if each not in usable]:
            yield f"these subnets do not exist, or are not in `zones`: {', '.join(unusable)}"

    def close(self) -> None:
        self.api.close()
