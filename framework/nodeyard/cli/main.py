"""The `nodeyard` command."""

import io
import os
import sys
from importlib import import_module
from typing import Annotated, Any

import typer
from typer.core import TyperCommand, TyperGroup

from nodeyard import __version__
from nodeyard.cli.addressing import CaOption, ConfigOption, TokenOption, UrlOption

COMMANDS = {
    "run": ("run.run", "Lease a node, run a command on it, and release it."),
    "serve": ("serve.serve", "Run the server."),
    "status": ("overview.status", "Show alarms, providers, and counts of leases and nodes."),
    "explain": ("overview.explain", "Say why a lease waits or failed, or what befell a node."),
    "events": ("overview.events", "Show the latest events, oldest first."),
    "whoami": ("access.whoami", "Show your token's name, role and tenant."),
    "web": ("access.web", "Print a link that signs in to the web page."),
    "plan": ("plan.plan", "Place a stack on the hosts of a file, or say why it cannot fit."),
    "migrate": ("migrate.migrate", "Convert stored records to a newer or an older layout."),
    "lease": ("leases.app", "Ask for nodes, keep them, and give them back."),
    "node": ("nodes.app", "Look at nodes, run commands on them, and step in."),
    "provider": ("providers.app", "See how providers are doing, and pause, resume or purge them."),
    "stack": ("stacks.app", "Place sets of nodes by rules, and keep them whole."),
    "host": ("hosts.app", "Look at hosts, and take them out for maintenance."),
    "cluster": ("clusters.app", "Look at clusters, and resize them."),
    "image": ("images.app", "Add, build and roll back disk images."),
    "ansible": ("ansible.app", "Give Ansible the nodes of a lease or a stack."),
    "gitlab": ("gitlab.app", "Be GitLab Runner's custom executor."),
    "token": ("access.token_app", "Make, list and revoke tokens."),
    "tenant": ("access.tenant_app", "See what tenants use, and what they may."),
    "store": ("store.app", "Look at the store, back it up, or move it."),
    "driver": ("drivers.app", "List the installed drivers, start a new one, or check one."),
    "config": ("configs.app", "Check a config file, describe it, or import one."),
}
"""Where each is in this package, and its line in the help."""

_SETTINGS: dict[str, Any] = {
    "no_args_is_help": True,
    "rich_markup_mode": None,  # plain help, which is also quicker to print
    # Typer's own tracebacks can show local variables, and so tokens.
    "pretty_exceptions_enable": False,
    "context_settings": {"help_option_names": ["-h", "--help"]},
}


class _OnDemand(TyperGroup):
    """Lists stand-ins, and loads only the command that is run."""

    def __init__(self, **settings: Any) -> None:
        super().__init__(**settings)
        for name, (_, summary) in COMMANDS.items():
            self.add_command(TyperCommand(name, help=summary))

    def resolve_command(self, ctx: Any, args: list[str]) -> Any:
        if args and args[0] in COMMANDS:
            self.add_command(_load(args[0]))
        return super().resolve_command(ctx, args)


def _load(name: str) -> Any:
    place, summary = COMMANDS[name]
    module, attribute = place.split(".")
    found = getattr(import_module(f"nodeyard.cli.{module}"), attribute)
    holder = typer.Typer(**_SETTINGS, add_completion=False)
    if isinstance(found, typer.Typer):
        holder.add_typer(found, name=name, help=summary)
    elif name == "run":
        holder.command(name, cls=import_module("nodeyard.cli.terminal").TakesCommand)(found)
    else:
        holder.command(name)(found)
    return typer.main.get_group(holder).commands[name]


app = typer.Typer(cls=_OnDemand, **_SETTINGS)


def _print_version(asked: bool) -> None:
    if asked:
        print(f"nodeyard {__version__}")
        raise typer.Exit


@app.callback()
def nodeyard(
    context: typer.Context,
    config: ConfigOption = None,
    url: UrlOption = None,
    token: TokenOption = None,
    ca: CaOption = None,
    version: Annotated[
        bool,
        typer.Option("--version", callback=_print_version, is_eager=True, help="Show the version."),
    ] = False,
) -> None:
    """Lease machines by label, from whichever provider has room."""
    from nodeyard.cli import output
    from nodeyard.cli.options import Target

    output.remark_on_client_warnings()
    context.obj = Target(config, url, token, ca)


def main() -> None:
    _open_standard_descriptors()
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(errors="backslashreplace")
    app(prog_name="nodeyard")


def _open_standard_descriptors() -> None:
    """Fill any that is closed, or the next socket would be taken for a command's input."""
    while (descriptor := os.open(os.devnull, os.O_RDWR)) <= 2:
        pass
    os.close(descriptor)
