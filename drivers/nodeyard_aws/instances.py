"""Builds the request that launches an instance, and converts listed instances to records."""

from collections.abc import Mapping

from nodeyard.sdk import Connection, DriverError, Instance, LaunchSpec, Notice, State
from nodeyard_aws import host_keys
from nodeyard_aws.api import Record, tag_list, tags_of, without_none
from nodeyard_aws.catalog import InstanceType
from nodeyard_aws.options import ON_DEMAND, OWN_PREFIX, SPOT, AwsLabel, RootVolume

GIB = 1 << 30
TERMINATED = "terminated"

# The login is stored on the instance, since its label may change or be removed during a lease.
_SSH_PORT, _SSH_USER = f"{OWN_PREFIX}ssh-port", f"{OWN_PREFIX}ssh-user"
_STATES = {
    "pending": State.STARTING,
    "running": State.RUNNING,
    "stopping": State.STOPPED,
    "stopped": State.STOPPED,
    "shutting-down": State.DELETING,
}
_RECLAIMED = (
    "Server.SpotInstanceTermination",
    "Server.SpotInstanceShutdown",
    "Server.ScheduledStop",
    "Server.InsufficientInstanceCapacity",
)


def request(
    spec: LaunchSpec, instance_type: str, market: str, image: Record, subnet: str
) -> Record:
    label: AwsLabel = spec.options
    tags = {"Name": spec.name, **label.tags, **spec.tags}
    login = without_none({_SSH_PORT: str(label.ssh_port), _SSH_USER: label.user})
    login |= host_keys.PENDING if label.host_key_checking else {}
    disks = _block_devices(label, image)
    tagged = {"instance": tags | login, "network-interface": tags}
    tagged |= {"volume": tags} if disks else {}
    tagged |= {"spot-instances-request": tags} if market == SPOT else {}
    interface = {
        "DeviceIndex": 0,
        "SubnetId": subnet,
        "Groups": label.security_groups or None,
        "AssociatePublicIpAddress": label.public_ip,
        "DeleteOnTermination": True,
    }
    # A persistent request would launch another instance after ours was deleted.
    once = {"SpotInstanceType": "one-time", "InstanceInterruptionBehavior": "terminate"}
    spot = {"MarketType": "spot", "SpotOptions": once}
    profile = label.instance_profile
    return without_none(
        {
            "ClientToken": spec.name,
            "MinCount": 1,
            "MaxCount": 1,
            "ImageId": image["ImageId"],
            "InstanceType": instance_type,
            "InstanceMarketOptions": spot if market == SPOT else None,
            "NetworkInterfaces": [without_none(interface)],
            "BlockDeviceMappings": disks or None,
            "EbsOptimized": label.ebs_optimized,
            "IamInstanceProfile": profile
            and {"Arn" if profile.startswith("arn:") else "Name": profile},
            "KeyName": label.key_pair,
            "UserData": label.user_data.get_secret_value() if label.user_data else None,
            "MetadataOptions": {"HttpEndpoint": "enabled", "HttpTokens": label.imdsv2},
            "TagSpecifications": [
                {"ResourceType": kind, "Tags": tag_list(each)} for kind, each in tagged.items()
            ],
        }
    )


def _block_devices(label: AwsLabel, image: Record) -> list[Record]:
    """Name the AMI's own volumes too, since it may ask for them to outlive the instance."""
    disks = (each for each in image.get("BlockDeviceMappings") or () if "Ebs" in each)
    own = {each["DeviceName"]: each["Ebs"].get("VolumeSize") for each in disks}
    volumes = dict.fromkeys(own, RootVolume())
    if image.get("RootDeviceType") == "ebs":
        volumes[image["RootDeviceName"]] = label.root_volume
    volumes |= {volume.device: volume for volume in label.volumes}
    return [
        {"DeviceName": name, "Ebs": _ebs(each, own.get(name))} for name, each in volumes.items()
    ]


def _ebs(volume: RootVolume, usual_size: int | None) -> Record:
    return without_none(
        {
            "DeleteOnTermination": True,
            "VolumeSize": -(-volume.size // GIB) if volume.size else usual_size,
            "VolumeType": volume.type,
            "Iops": volume.iops,
            "Throughput": volume.throughput,
            "Encrypted": volume.encrypted,
        }
    )


def is_spot(record: Record) -> bool:
    return record.get("InstanceLifecycle") == "spot"


def instance(
    record: Record, types: Mapping[str, InstanceType], *, use_private_ip: bool
) -> Instance:
    state, tags = _STATES.get(record["State"]["Name"], State.UNKNOWN), tags_of(record)
    kind, reason = types.get(record["InstanceType"]), record.get("StateReason", {}).get("Message")
    # Only instances that are pending or running count against the quotas of vCPUs.
    counts = state in (State.STARTING, State.RUNNING)
    addresses = without_none(
        {"private_ip": record.get("PrivateIpAddress"), "public_ip": record.get("PublicIpAddress")}
    )
    names = (*addresses.values(), record.get("PrivateDnsName"))
    return Instance(
        id=record["InstanceId"],
        tags=tags,
        state=state,
        error=DriverError(reason) if reason and state is State.STOPPED else None,
        connection=_connection(tags, addresses, use_private_ip),
        addresses=tuple(filter(None, names)),
        cost=kind.cost(SPOT if is_spot(record) else ON_DEMAND) if kind and counts else {},
    )


def notice(record: Record) -> Notice | None:
    """Return why the instance has stopped or gone, if it has."""
    reason = record.get("StateReason") or {}
    if record["State"]["Name"] in ("pending", "running") or not reason.get("Message"):
        return None
    is_reclaimed = reason.get("Code") in _RECLAIMED
    return Notice(
        instance_id=record["InstanceId"], reason=reason["Message"], reclaimed=is_reclaimed
    )


def _connection(tags: Mapping[str, str], addresses: Record, is_private: bool) -> Connection | None:
    if not tags.get(_SSH_PORT, "").isdecimal():
        return None
    private = addresses.get("private_ip")
    return Connection(
        type="ssh",
        address=private if is_private else addresses.get("public_ip", private),
        port=int(tags[_SSH_PORT]),
        user=tags.get(_SSH_USER),
        host_keys=host_keys.keys_in(tags),
        details=addresses | without_none({"lease_address": private}),
    )
