"""The static driver's keys in the config."""

import re
from typing import Annotated, Self

from pydantic import AfterValidator, BeforeValidator, Field, model_validator

from nodeyard.sdk import SSH, ConfigPath, Connection, Duration, HostKeys, Options
from nodeyard_static.claims import Place

MOST_MACHINES = 1000


def _plain(text: str) -> str:
    # These paths are written into authorized_keys, where they cannot be quoted safely.
    text = text.removeprefix("~/")
    if not re.fullmatch(r"[A-Za-z0-9_./@+][A-Za-z0-9_./@+-]*", text):
        raise ValueError("use only letters, digits and _ . / @ + -")
    return text


def _name(text: str) -> str:
    if not re.fullmatch(r"[A-Za-z0-9][A-Za-z0-9_.-]{0,252}", text):
        raise ValueError("a machine's name takes letters, digits and _ . -")
    return text


_RemotePath = Annotated[str, AfterValidator(_plain)]
_Text = Annotated[str, Field(min_length=1, max_length=253)]
_Period = Annotated[Duration, Field(gt=0)]
_OneOrMore = Annotated[
    list[str],
    Field(min_length=1),
    BeforeValidator(
        lambda value: [value] if isinstance(value, str) else value,
        json_schema_input_type=str | list[str],
    ),
]


class Host(Options):
    address: str | None = None
    """A host name or an IP address. For a machine, its name by default."""
    port: Annotated[int, Field(ge=1, le=65535)] = 22
    user: str | None = None
    """The provider's `user` by default."""
    host_keys: HostKeys
    """Its public host keys, as `ssh-keyscan` prints them. No other is accepted."""

    @model_validator(mode="after")
    def _usable(self) -> Self:
        address, keys = self.address or "unnamed", tuple(self.host_keys)
        SSH(Connection(type="ssh", address=address, user=self.user, host_keys=keys))
        return self


class JumpHost(Host):
    address: str


class MachineOptions(Host):
    labels: _OneOrMore | None = None
    """The labels that it serves. All of the provider's by default."""
    slots: Annotated[int, Field(ge=1, le=1024)] = 1
    """How many nodes it carries at once."""
    rack: _Text | None = None
    zone: _Text | None = None
    attributes: dict[_Text, _Text] = Field(default_factory=dict, max_length=1000)
    """What a stack can ask its hosts to have."""
    directory: _RemotePath = ".nodeyard"
    """Where its nodes are kept, relative to the user's home."""
    authorized_keys: _RemotePath = ".ssh/authorized_keys"
    """The file that takes a lease's keys, relative to the user's home."""


class StaticOptions(Options):
    machines: Annotated[
        dict[Annotated[str, AfterValidator(_name)], MachineOptions], Field(max_length=MOST_MACHINES)
    ]
    user: str | None = None
    """Whom to log in as. The server's own user by default."""
    identity_file: ConfigPath | None = None
    """The server's private key. Its agent and its default keys otherwise."""
    jump: JumpHost | None = None
    """A host through which the machines are reached."""
    health_check: str | None = None
    """A shell command. While it fails, the machine gets no new node."""
    setup: str | None = None
    """A shell command to run before each holder. If it fails, so does the node's launch.

    `$NODEYARD_NODE_DIRECTORY` names the directory for the holder's files.
    """
    cleanup: str | None = None
    """A shell command to run after each holder. While it fails, the machine is quarantined.

    `$NODEYARD_NODE_DIRECTORY` names the directory with the holder's files.
    """
    check_interval: _Period = 30.0
    connect_timeout: _Period = 10.0
    setup_timeout: _Period = 300.0
    cleanup_timeout: _Period = 600.0

    def place(self, name: str) -> Place:
        machine, details = self.machines[name], {}
        if jump := self.jump:
            details = {
                "jump_address": jump.address,
                "jump_port": str(jump.port),
                "jump_user": jump.user or self.user,
                "jump_host_keys": "\n".join(jump.host_keys),
            }
        connection = Connection(
            type="ssh",
            address=machine.address or name,
            port=machine.port,
            user=machine.user or self.user,
            host_keys=tuple(machine.host_keys),
            details={key: value for key, value in details.items() if value},
        )
        return Place(
            machine=name,
            connection=connection,
            directory=machine.directory,
            authorized_keys=machine.authorized_keys,
        )
