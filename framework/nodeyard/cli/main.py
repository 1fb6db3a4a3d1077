"""The `nodeyard` command."""

import io
import os
import sys
from importlib import import_module
from typing import Annotated, Any

import typer
from typer.core import TyperCommand, TyperGroup

from nodeyard import __version__
from nodeyard.cli.server_options import CaOption, ConfigOption, TokenOption, UrlOption
from nodeyard.cli.signal_wakeup import SignalWakeup

COMMANDS = {
    "run": ("run.run", "Lease a node, run a command on it, and release it."),
    "serve": ("serve.serve", "Run the Nodeyard server."),
    "reload": ("reload.reload", "Have the server read its config again, and show what changed."),
    "status": ("overview.status", "Show alarms, providers, and counts of leases and nodes."),
    "explain": ("overview.explain", "Explain the state of a lease or a node."),
    "events": ("overview.events", "Show the latest events, or follow them."),
    "usage": ("usage.app", "Show who used what and what it cost, or export that history."),
    "replay": ("replay.replay", "Try a config on a workload, on a virtual clock."),
    "whoami": ("access.whoami", "Show your token's name, role and tenant."),
    "web": ("access.web", "Print a link that signs in to the web page."),
    "plan": ("plan.plan", "Work out where a stack would go on the hosts in a file."),
    "migrate": ("migrate.migrate", "Convert stored records to a newer or an older layout."),
    "ssh-config": ("ssh_config.ssh_config", "Print entries with which ssh reaches your nodes."),
    "job": ("jobs.app", "List, follow and cancel the commands that run on nodes."),
    "label": ("labels.app", "List the labels that you may ask for."),
    "lease": ("leases.app", "Create, list, renew and release leases."),
    "node": ("nodes.app", "Work on nodes, or inspect, hold and delete them."),
    "provider": ("providers.app", "List, pause, resume and purge providers."),
    "stack": ("stacks.app", "Manage stacks, which are sets of nodes placed by rules."),
    "host": ("hosts.app", "List hosts, and disable them for maintenance."),
    "cluster": ("clusters.app", "Inspect and resize clusters."),
    "runner": ("runners.app", "List the runner pools for GitHub Actions and Gitea."),
    "image": ("images.app", "Add, build and roll back disk images."),
    "ansible": ("ansible.app", "Give Ansible the nodes of a lease or a stack."),
    "gitlab": ("gitlab.app", "Act as GitLab Runner's custom executor."),
    "token": ("access.token_app", "Create, list, rotate, revoke and enable tokens."),
    "tenant": ("access.tenant_app", "Show the tenants' usage and limits."),
    "store": ("store.app", "Inspect, back up, restore or move the store."),
    "driver": ("drivers.app", "List the installed drivers, start a new one, or check one."),
    "config": ("configs.app", "Check or import a config file, or print its schema."),
}
"""Each command's `module.attribute` in this package, and its line in `nodeyard --help`."""

_SETTINGS: dict[str, Any] = {
    "no_args_is_help": True,
    "rich_markup_mode": None,  # plain help, which is also quicker to print
    # Typer's own tracebacks can show local variables, and so tokens.
    "pretty_exceptions_enable": False,
    "context_settings": {"help_option_names": ["-h", "--help"]},
}


class _OnDemand(TyperGroup):
    """Lists a placeholder for each command, and imports only the command that is run."""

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
    elif name == "replay":
        holder.command(name, cls=import_module("nodeyard.cli.replay").OptionalFile)(found)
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
    """Lease machines by label, from whichever provider has capacity."""
    from nodeyard.cli import output
    from nodeyard.cli.options import Target

    output.remark_on_client_warnings()
    context.obj = Target(config, url, token, ca)


def main() -> None:
    _open_standard_descriptors()
    SignalWakeup().start()
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(errors="backslashreplace")
    app(prog_name="nodeyard")


def _open_standard_descriptors() -> None:
    """Open /dev/null on any closed standard descriptor, so that no socket gets its number."""
    while (descriptor := os.open(os.devnull, os.O_RDWR)) <= 2:
        pass
    os.close(descriptor)
    # Python sets a stream to None if its descriptor was closed at the start.
    sys.stdin = sys.stdin or os.fdopen(0, closefd=False)
    sys.stdout = sys.stdout or os.fdopen(1, "w", closefd=False)
    sys.stderr = sys.stderr or os.fdopen(2, "w", errors="backslashreplace", closefd=False)
