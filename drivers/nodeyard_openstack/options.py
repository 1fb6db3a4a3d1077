"""The OpenStack driver's keys in the config."""

from typing import Annotated, Literal, Self

from pydantic import AfterValidator, BeforeValidator, Field, SecretBytes, model_validator

from nodeyard.sdk import ConfigPath, Duration, Options, Size, UserData

OWN_PREFIX = "nodeyard-"
# Nova takes 65,535 characters of base64.
_USER_DATA_BYTES = 65_535 // 4 * 3


def _as_text(value: object) -> object:
    """Convert an integer to text, since flavor ids and metadata values are often numbers."""
    return str(value) if type(value) is int else value


def _not_ours(key: str) -> str:
    if key.lower().startswith(OWN_PREFIX):
        raise ValueError(f"keys that start with {OWN_PREFIX} are Nodeyard's own")
    return key


def _fits_nova(data: SecretBytes) -> SecretBytes:
    if len(data) > _USER_DATA_BYTES:
        raise ValueError(
            f"it is past Nova's limit of {_USER_DATA_BYTES:,} bytes; a gzip file may fit"
        )
    return data


def _names_no_host(zone: str) -> str:
    if ":" in zone:
        raise ValueError("a zone cannot name a host after a colon; set `inventory` to choose hosts")
    return zone


_Text = Annotated[str, Field(max_length=255), BeforeValidator(_as_text)]
_Name = Annotated[str, Field(min_length=1, max_length=255), BeforeValidator(_as_text)]
_Key = Annotated[str, Field(pattern=r"^[A-Za-z0-9_:. -]{1,255}$"), AfterValidator(_not_ours)]
_Service = Literal["identity", "compute", "network", "block-storage", "image", "placement"]
_Url = Annotated[str, Field(pattern=r"^https?://[^\s@?#]+$", max_length=2048)]
_Zone = Annotated[
    str,
    Field(pattern=r"^[^\x00-\x1f]{1,255}$"),
    BeforeValidator(_as_text),
    AfterValidator(_names_no_host),
]


class OpenStackOptions(Options):
    cloud: _Name
    """The name of a cloud in clouds.yaml."""
    region: _Name | None = None
    clouds_file: ConfigPath | None = None
    """The clouds.yaml to read. By default it is found as other OpenStack tools find it."""
    endpoints: dict[_Service, _Url] = Field(default_factory=dict)
    """URLs by service type, in place of the catalog's. `identity` replaces the `auth_url`."""
    zones: Annotated[list[_Zone], Field(max_length=100)] | None = None
    """Availability zones, best first. By default all; with [], Nova chooses for each server."""
    identity_file: ConfigPath | None = None
    """The private key of the labels' key pair, for running commands."""
    prefer_ipv6: bool = False
    listing_lag: Duration = 15.0
    """How long a new server can be missing from listings."""
    inventory: bool = False
    """Let Nodeyard choose each server's host. The account must be an admin's."""
    rack_key: _Name = "rack"
    """The key of host aggregates' metadata that names a host's rack."""
    tag_holders: bool = False
    """Add the holder's tenant and lease to a server's metadata when it is handed over."""
    image_import: bool = False
    """Upload images through Glance's import workflow."""
    image_checksum: Literal["sha512", "sha256", "md5", "none"] = "sha512"
    """Which of Glance's digests to compare."""


class OpenStackLabel(Options):
    image: _Name
    """A name or an id, or a pattern with `*` or `?` for the newest image that matches."""
    flavor: _Name | None = None
    """A name or an id. Without it, the least flavor that has `cores`, `memory` and `disk`."""
    fallback_flavors: list[_Name] = Field(default_factory=list, max_length=16)
    """Flavors to use, in this order, when the first has no capacity."""
    cores: Annotated[int, Field(ge=1, le=100_000)] | None = None
    memory: Size | None = None
    disk: Size | None = None
    networks: Annotated[list[_Name], Field(max_length=16)] | None = None
    """Names or ids. By default the project's only network; with [], none."""
    security_groups: list[_Name] = Field(default_factory=list, max_length=32)
    floating_ip: Literal[True, False] | _Name = False
    """The external network to take an address from, or true for the only one."""
    boot_volume: Annotated[Size, Field(gt=0)] | None = None
    """The size of a volume to boot from."""
    volume_type: _Name | None = None
    key_pair: _Name | None = None
    user: Annotated[str, Field(pattern=r"^[A-Za-z0-9_][A-Za-z0-9_.@-]{0,63}$")] | None = None
    """Whom to log in as."""
    ssh_port: Annotated[int, Field(ge=1, le=65_535)] = 22
    host_key_checking: bool = True
    """Pin the host keys that the server prints on its console. If false, any key is accepted."""
    user_data: Annotated[UserData, AfterValidator(_fits_nova)] | None = None
    config_drive: bool = False
    metadata: dict[_Key, _Text] = Field(default_factory=dict, max_length=100)

    @model_validator(mode="after")
    def _check(self) -> Self:
        sized = any(amount is not None for amount in (self.cores, self.memory, self.disk))
        if sized == (self.flavor is not None):
            raise ValueError("give either a flavor, or the minimum cores, memory or disk")
        flavors = [self.flavor, *self.fallback_flavors]
        if self.fallback_flavors and (not self.flavor or len(set(flavors)) < len(flavors)):
            raise ValueError("fallback-flavors needs a flavor, and each must be a different one")
        if self.networks == [] and (self.floating_ip or self.security_groups):
            raise ValueError("a floating IP or a security group needs a network")
        if self.volume_type and not self.boot_volume:
            raise ValueError("volume-type needs boot-volume, the volume's size")
        return self
