"""The AWS driver's keys in the config."""

from typing import Annotated, Literal, Self

from pydantic import AfterValidator, BeforeValidator, Field, SecretBytes, model_validator

from nodeyard.sdk import ConfigPath, Duration, Options, Size, UserData

OWN_PREFIX = "nodeyard-"
SPOT, ON_DEMAND = "spot", "on-demand"
_USER_DATA_BYTES = 16_384


def _as_list(value: object) -> object:
    return value if isinstance(value, list | tuple) else [value]


def _as_text(value: object) -> object:
    return str(value) if type(value) is int else value


def _without_repeats(items: list[str]) -> list[str]:
    return list(dict.fromkeys(items))


def _not_reserved(key: str) -> str:
    if key.lower().startswith((OWN_PREFIX, "aws:")):
        raise ValueError(f"keys that start with {OWN_PREFIX} or aws: are reserved")
    return key


def _fits_ec2(data: SecretBytes) -> SecretBytes:
    if len(data) > _USER_DATA_BYTES:
        raise ValueError(
            f"it is past EC2's limit of {_USER_DATA_BYTES:,} bytes; a gzip file may fit"
        )
    return data


_ONE_OR_MORE = BeforeValidator(_as_list), AfterValidator(_without_repeats)
_Architecture = Literal["x86_64", "arm64"]
_Name = Annotated[str, Field(min_length=1, max_length=255)]
_Subnet = Annotated[str, Field(pattern=r"^subnet-[0-9a-f]{8,17}$")]
_Group = Annotated[str, Field(pattern=r"^sg-[0-9a-f]{8,17}$")]
_Type = Annotated[str, Field(pattern=r"^[a-z][a-z0-9-]{0,30}\.[a-z0-9-]{1,30}$")]
_Owner = Annotated[
    str, Field(pattern=r"^([0-9]{12}|self|amazon|aws-marketplace)$"), BeforeValidator(_as_text)
]
_Key = Annotated[str, Field(min_length=1, max_length=128), AfterValidator(_not_reserved)]
_Value = Annotated[str, Field(max_length=256), BeforeValidator(_as_text)]


class AwsOptions(Options):
    region: Annotated[str, Field(pattern=r"^[a-z0-9-]{1,63}$")]
    profile: _Name | None = None
    """A profile in ~/.aws. By default, credentials are found as other AWS tools find them."""
    endpoint: Annotated[str, Field(pattern=r"^https?://[^\s@]+$", max_length=2000)] | None = None
    """A URL that gets all requests in place of AWS."""
    subnets: Annotated[list[_Subnet], Field(max_length=100), *_ONE_OR_MORE] = Field(default=[])
    """Where to launch, best first. By default, the subnets of the default VPC."""
    zones: Annotated[list[_Name], Field(max_length=100), *_ONE_OR_MORE] = Field(default=[])
    """The availability zones to use, best first. By default, those of the subnets."""
    identity_file: ConfigPath | None = None
    """The private key of the labels' key pair, for running commands."""
    use_private_ip: bool = False
    """Reach instances at their private addresses, even if they have public ones."""
    tag_holders: bool = True
    """Tag an instance and its volumes with the holder's tenant and lease."""
    read_prices: bool = True
    """Ask AWS for the prices of instance types."""
    listing_lag: Duration = 60.0
    """How long a new instance can be missing from listings."""
    image_architecture: _Architecture = "x86_64"
    """The architecture of the images that Nodeyard uploads."""
    image_boot_mode: Literal["legacy-bios", "uefi", "uefi-preferred"] | None = None
    """How the images that Nodeyard uploads boot. By default, as usual for the architecture."""


class RootVolume(Options):
    size: Annotated[Size, Field(gt=0, le=64 << 40)] | None = None
    """It is rounded up to whole GiB."""
    type: Literal["gp2", "gp3", "io1", "io2", "st1", "sc1", "standard"] | None = None
    iops: Annotated[int, Field(ge=1, le=1_000_000)] | None = None
    throughput: Annotated[int, Field(ge=1, le=100_000)] | None = None
    """In MiB a second."""
    encrypted: bool | None = None


class Volume(RootVolume):
    device: Annotated[str, Field(pattern=r"^(/dev/)?[a-z]{3,5}[0-9]?$")]
    """Where to attach it, such as /dev/sdf."""
    size: Annotated[Size, Field(gt=0, le=64 << 40)]


class AwsLabel(Options):
    image: _Name
    """An AMI's id or name, or a pattern with `*` or `?` for the newest AMI that matches."""
    image_owners: Annotated[list[_Owner], Field(min_length=1, max_length=20), *_ONE_OR_MORE] = (
        Field(default=["self", "amazon"])
    )
    """Whose AMIs a name or a pattern can match."""
    instance_types: Annotated[list[_Type], Field(max_length=16), *_ONE_OR_MORE] = Field(default=[])
    """Best first. Without them, the smallest types that have `cores` and `memory`."""
    cores: Annotated[int, Field(ge=1, le=100_000)] | None = None
    memory: Size | None = None
    architecture: _Architecture = "x86_64"
    """Which types `cores` and `memory` choose from."""
    markets: Annotated[list[Literal["spot", "on-demand"]], Field(min_length=1), *_ONE_OR_MORE] = (
        Field(default=["on-demand"])
    )
    """Best first. With [spot, on-demand], every type is tried as spot before any on demand."""
    security_groups: Annotated[list[_Group], Field(max_length=16), *_ONE_OR_MORE] = Field(
        default=[]
    )
    public_ip: bool | None = None
    """Whether to have a public IPv4 address. By default, the subnet decides."""
    instance_profile: Annotated[str, Field(min_length=1, max_length=2048)] | None = None
    """A name or an ARN."""
    root_volume: RootVolume = RootVolume()
    volumes: list[Volume] = Field(default_factory=list, max_length=24)
    """Empty volumes, which are deleted with the instance."""
    ebs_optimized: bool | None = None
    key_pair: _Name | None = None
    user: Annotated[str, Field(pattern=r"^[A-Za-z0-9_][A-Za-z0-9_.@-]{0,63}$")] | None = None
    """Whom to log in as."""
    ssh_port: Annotated[int, Field(ge=1, le=65_535)] = 22
    host_key_checking: bool = True
    """Pin the host keys that the instance prints on its console. If false, any key is accepted."""
    user_data: Annotated[UserData, AfterValidator(_fits_ec2)] | None = None
    imdsv2: Literal["required", "optional"] = "required"
    """Whether the metadata service answers only requests that have a session token."""
    tags: dict[_Key, _Value] = Field(default_factory=dict, max_length=35)

    @model_validator(mode="after")
    def _check(self) -> Self:
        if bool(self.instance_types) == (self.cores is not None or self.memory is not None):
            raise ValueError("give either instance-types, or the minimum cores or memory")
        if len({volume.device for volume in self.volumes}) < len(self.volumes):
            raise ValueError("two volumes have the same device")
        return self
