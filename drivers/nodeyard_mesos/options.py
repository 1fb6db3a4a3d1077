"""The Mesos driver's keys in the config."""

import re
from typing import Annotated, Literal, Self
from urllib.parse import urlsplit

from pydantic import (
    AfterValidator,
    BeforeValidator,
    Field,
    PlainValidator,
    TypeAdapter,
    model_validator,
)

from nodeyard.sdk import ConfigPath, Options, Secret, Size

_PART = "[a-z0-9]([a-z0-9-]*[a-z0-9])?"
_OPERATORS = ("IS", "LIKE", "UNLIKE", "CLUSTER")
_SPREADING = ("UNIQUE", "GROUP_BY", "MAX_PER")

_Text = Annotated[str, Field(min_length=1)]
_LINE: TypeAdapter[str] = TypeAdapter(_Text)
_WORDS: TypeAdapter[list[str]] = TypeAdapter(Annotated[list[str], Field(min_length=1)])


def _url(text: str) -> str:
    # No message repeats the text, which may hold a password.
    if "@" in text:
        raise ValueError("a server's URL cannot hold credentials; use `username` and `password`")
    try:
        parts = urlsplit(text)
        usable = parts.scheme in ("http", "https") and parts.hostname and parts.port != 0
    except ValueError:
        usable = False
    if not usable or re.search(r"[?#\s]", text):
        raise ValueError("expected a URL such as https://host:8443")
    return text.rstrip("/")


def _group(text: str) -> str:
    # Check the whole name here. The Marathon client checks only how each part begins.
    if not all(re.fullmatch(_PART, part) for part in re.split("[/.]", text.strip("/"))):
        raise ValueError("a group takes lower-case letters and digits, with - . or / between them")
    return "/" + text.strip("/")


def _port_name(text: str) -> str:
    if not re.fullmatch(f"(?=[a-z]){_PART}", text):
        raise ValueError("a port's name is a lower-case letter, then letters, digits and -")
    return text


def _constraint(words: list[str]) -> list[str]:
    operator = words[1].upper() if len(words) > 1 else ""
    if operator in _SPREADING:
        raise ValueError(f"{operator} would do nothing: it counts within an app, which is one node")
    if len(words) != 3 or operator not in _OPERATORS:
        raise ValueError(f"expected [FIELD, OPERATOR, VALUE], with one of {', '.join(_OPERATORS)}")
    return [words[0], operator, words[2]]


def _command(value: object) -> str | list[str]:
    # A plain union would report each error twice, and would refuse `[sleep, 600]`.
    return (_WORDS if isinstance(value, list) else _LINE).validate_python(value)


class Service(Options):
    """The servers of one Marathon, or the masters of one Mesos."""

    servers: Annotated[
        list[Annotated[str, AfterValidator(_url)]],
        Field(min_length=1, max_length=16),
        BeforeValidator(
            lambda value: [value] if isinstance(value, str) else value,
            json_schema_input_type=str | list[str],
        ),
    ]
    """Their URLs. Credentials go to no other."""
    username: _Text | None = None
    password: Secret | None = None
    token: Secret | None = None
    """A DC/OS token, in place of `username` and `password`."""
    ca_file: ConfigPath | None = None
    """The certificates to trust, in place of the public ones."""

    @model_validator(mode="after")
    def _one_login(self) -> Self:
        if (self.username is None) != (self.password is None):
            raise ValueError("`username` and `password` go together")
        if self.token is not None and self.username:
            raise ValueError("give `token`, or `username` and `password`, but not both")
        if self.token is not None and not re.fullmatch("[!-~]+", self.token.get_secret_value()):
            raise ValueError("`token` must be one word of ASCII")
        return self


class MesosOptions(Options):
    marathon: Service
    mesos: Service | None = None
    """The masters, to read the quota of `role` and to manage a cluster."""
    role: _Text | None = None
    """The Mesos role of the apps. Marathon chooses by default."""
    group: Annotated[str, Field(max_length=128), AfterValidator(_group)] = "/nodeyard"
    """The Marathon group that holds the apps."""
    deployment_limit: Annotated[int, Field(ge=10, le=1_000_000)] = 100
    """Marathon's own --max_running_deployments. Launches take at most half."""
    inventory: bool = False
    """Let Nodeyard choose each task's agent. It needs `mesos`."""
    rack_attribute: _Text = "rack"
    """The attribute of an agent that names its rack."""


class Port(Options):
    container_port: Annotated[int, Field(ge=1, le=65535)] | None = None
    """Where the task listens, on the bridge network. The host's port by default."""
    protocol: Literal["tcp", "udp"] = "tcp"


class MesosLabel(Options):
    command: (
        Annotated[str | list[str], PlainValidator(_command, json_schema_input_type=str | list[str])]
        | None
    ) = None
    """A shell command, or a list of arguments. The node lasts as long as it runs."""
    image: _Text | None = None
    """A Docker image. With none, the command runs on the host's own files."""
    containerizer: Literal["docker", "mesos"] = "docker"
    """What runs the image."""
    cores: Annotated[float, Field(ge=0.01, le=65536)] = 1.0
    memory: Annotated[Size, Field(gt=0, lt=2**60)] = 1 << 30
    disk: Annotated[Size, Field(ge=0, lt=2**60)] = 0
    gpus: Annotated[int, Field(ge=0, le=1024)] = 0
    environment: dict[str, str] = Field(default_factory=dict)
    user: _Text | None = None
    """Whom the task runs as. Marathon chooses by default."""
    constraints: list[Annotated[list[str], AfterValidator(_constraint)]] = Field(
        default_factory=list, max_length=64
    )
    """Which hosts will do, each as [FIELD, OPERATOR, VALUE]."""
    network: Literal["host", "bridge"] = "host"
    ports: dict[Annotated[str, AfterValidator(_port_name)], Port] = Field(
        default_factory=dict, max_length=64
    )
    """By name. Each gets a free port of the host."""

    @model_validator(mode="after")
    def _runnable(self) -> Self:
        if not self.command and not self.image:
            raise ValueError("give a `command`, an `image` or both")
        if self.gpus and self.image and self.containerizer != "mesos":
            raise ValueError("`gpus` with an `image` need `containerizer: mesos`")
        if self.network == "bridge" and not self.image:
            raise ValueError("`network: bridge` needs an `image`")
        if self.network == "host" and any(port.container_port for port in self.ports.values()):
            raise ValueError("`container-port` needs `network: bridge`")
        return self
