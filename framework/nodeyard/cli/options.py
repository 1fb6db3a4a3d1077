"""Options that several commands share, and connecting to the server that they name."""

import functools
import inspect
import os
import time
from collections import Counter
from collections.abc import Callable, Collection
from dataclasses import dataclass
from pathlib import Path
from typing import Annotated, Any

import typer

from nodeyard.cli import startup_lock
from nodeyard.cli.failures import REFUSED, BadInput, reported
from nodeyard.cli.server_options import CaOption, ConfigOption, TokenOption, UrlOption
from nodeyard.client import Client, Unreachable
from nodeyard.util import state_files
from nodeyard.util.text import quote
from nodeyard.util.units import parse_duration

_CLAIM_SECONDS = 3.0
_START_SECONDS = 30.0

Command = Callable[..., None]
ConfigFile = Annotated[
    Path | None, typer.Option("-c", "--config", metavar="FILE", help="The config file.")
]
AsJson = Annotated[bool, typer.Option("--json", help="Print JSON, for scripts.")]
Quiet = Annotated[bool, typer.Option("--quiet", "-q", help="Show no progress.")]
States = Annotated[
    list[str] | None, typer.Option("--state", metavar="STATE", help="Only those in this state.")
]
NodeId = Annotated[
    str, typer.Argument(metavar="NODE", help="A node's id, or the name of a lease of one node.")
]
Metadata = Annotated[
    list[str] | None, typer.Option(metavar="NAME=VALUE", help="A note to keep with the lease.")
]
Exclude = Annotated[
    list[str] | None,
    typer.Option(metavar="PATTERN", help="Leave what matches out of the copy to the node."),
]
GitIgnore = Annotated[
    bool, typer.Option("--gitignore", help="Leave what git ignores out of the copy to the node.")
]
OnHost = Annotated[str | None, typer.Option("--host", metavar="HOST", help="Only on this host.")]
OfTenant = Annotated[str | None, typer.Option(help="Only those of this tenant.")]
Priority = Annotated[
    int | None,
    typer.Option(min=0, help="Lower is served first. Default: 100, or your tenant's limit."),
]


def _checked_duration(value: str | None) -> str | None:
    try:
        if value is not None and not parse_duration(value):
            raise ValueError("it must be longer than 0s")
    except ValueError as error:
        raise typer.BadParameter(str(error)) from None
    return value


def duration_option(description: str, *names: str) -> Any:
    return typer.Option(*names, metavar="DURATION", callback=_checked_duration, help=description)


QueueTimeout = Annotated[str | None, duration_option("Fail if the lease waits longer than this.")]
Timeout = Annotated[str | None, duration_option("Stop the command after this long, and exit 124.")]
ReconnectTimeout = Annotated[str, duration_option("How long to wait for a server that has gone.")]


def be_patient(client: Client, timeout: str | None) -> None:
    """Have every step of a build wait this long for the server. With None, no step waits long."""
    transport = client._transport
    if timeout:
        transport.patience = parse_duration(timeout)
    transport.reconnect_timeout = transport.patience if timeout else 0


def config_path(context: typer.Context, given: Path | None) -> Path:
    """Return the file that -c names, before or after the command's name."""
    outer: Target = context.find_root().obj
    if (path := given or outer.config) is None:
        raise BadInput("name the config file with -c FILE")
    return path


class Group(typer.Typer):
    def remote_command(
        self, name: str | None = None, failure_status: int = REFUSED, **settings: Any
    ) -> Callable[[Command], Command]:
        """Add a command that talks to a server. See `targeted`."""
        return lambda command: self.command(name, **settings)(targeted(failure_status)(command))


def group() -> Group:
    return Group(no_args_is_help=True)


def pairs(items: list[str] | None, option: str) -> dict[str, str]:
    """Read repeated NAME=VALUE options."""
    found = {}
    for item in items or ():
        name, equals, value = item.partition("=")
        if not name or not equals:
            raise BadInput(f"{option} takes NAME=VALUE, not {quote(item)}")
        found[name] = value
    return found


def label_counts(items: list[str], default: int = 1) -> dict[str, int]:
    """Read LABEL[:COUNT] arguments."""
    counts: Counter[str] = Counter()
    for item in items:
        label, colon, count = item.partition(":")
        if not label or (colon and not (count.isdecimal() and len(count) < 19 and int(count))):
            raise BadInput(f"{quote(item)} is not LABEL or LABEL:COUNT, with a count from 1 up")
        counts[label] += int(count) if colon else default
    return counts


@dataclass(frozen=True)
class Target:
    """The server that the command line's options point to."""

    config: Path | None = None
    url: str | None = None
    token: str | None = None
    ca: Path | None = None

    def connect(self) -> Client:
        try:
            if self.config and not self.url:
                return self._find_by_config(self.config)
            return Client(self.url, self.token or self._stored_token(), ca=self.ca)
        except ValueError as error:
            raise BadInput(str(error)) from None

    def _find_by_config(self, config: Path) -> Client:
        # Wait for a server that is still starting, as right after `nodeyard serve &`.
        began = time.monotonic()
        while True:
            try:
                return Client.from_config(config, self.token)
            except Unreachable:
                waited = time.monotonic() - began
                if waited > _START_SECONDS or (
                    waited > _CLAIM_SECONDS and not startup_lock.is_claimed(config)
                ):
                    raise
            time.sleep(0.1)

    def _stored_token(self) -> str | None:
        if self.config is None or os.environ.get("NODEYARD_TOKEN"):
            return None
        return state_files.read_token(self.state_dir())

    def state_dir(self) -> Path:
        from nodeyard.config.document import state_dir_of

        assert self.config
        return state_dir_of(self.config, os.environ)


def _refuse_own_options(context: typer.Context, names: Collection[str]) -> None:
    for each in context.command.params:
        source = context.get_parameter_source(each.name or "")
        if each.name in names and source and source.name == "COMMANDLINE":
            context.fail(f"{each.opts[0]} cannot come before `{context.invoked_subcommand}`")


def targeted(failure_status: int = REFUSED) -> Callable[[Command], Command]:
    """Give a command -c, --url, --token and --ca, which may also come before its name.

    The command's first parameter receives the `Target`, or a `Client` if that is its type.
    """

    def decorate(command: Command) -> Command:
        first, *own = inspect.signature(command).parameters.values()

        def run(
            *,
            context: typer.Context,
            config: ConfigOption = None,
            url: UrlOption = None,
            token: TokenOption = None,
            ca: CaOption = None,
            **arguments: Any,
        ) -> None:
            outer: Target = context.find_root().obj
            target = Target(
                config or outer.config, url or outer.url, token or outer.token, ca or outer.ca
            )
            if context.invoked_subcommand:  # a group's own command gives way, and passes these on
                context.find_root().obj = target
                _refuse_own_options(context, arguments)
                return
            with reported(failure_status):
                if first.annotation is Client:
                    with target.connect() as client:
                        command(client, **arguments)
                else:
                    command(target, **arguments)

        *shared, _ = inspect.signature(run).parameters.values()
        signature = inspect.Signature([*own, *shared])
        functools.update_wrapper(run, command, assigned=("__name__", "__doc__"))
        run.__signature__ = signature  # type: ignore[attr-defined]
        run.__annotations__ = {name: each.annotation for name, each in signature.parameters.items()}
        return run

    return decorate
