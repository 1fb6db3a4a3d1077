"""The `nodeyard` command."""

import io
import os
import sys
from typing import Annotated

import typer

from nodeyard import __version__
from nodeyard.cli import (
    clusters,
    drivers,
    hosts,
    images,
    leases,
    migrate,
    nodes,
    output,
    overview,
    plan,
    providers,
    run,
    serverless,
    stacks,
    store,
    terminal,
)
from nodeyard.cli.options import ConfigOption, Target, TokenOption, UrlOption

app = typer.Typer(
    no_args_is_help=True,
    rich_markup_mode=None,  # plain help, which is also quicker to print
    # Typer's own tracebacks can show local variables, and so tokens.
    pretty_exceptions_enable=False,
    context_settings={"help_option_names": ["-h", "--help"]},
)
app.command(cls=terminal.TakesCommand)(run.run)
for command in (serverless.serve, overview.status, overview.explain, overview.events, plan.plan):
    app.command()(command)
app.add_typer(leases.app, name="lease")
app.add_typer(nodes.app, name="node")
app.add_typer(providers.app, name="provider")
app.add_typer(stacks.app, name="stack")
app.add_typer(hosts.app, name="host")
app.add_typer(clusters.app, name="cluster")
app.add_typer(images.app, name="image")
app.add_typer(store.app, name="store")
app.command()(migrate.migrate)
app.add_typer(drivers.app, name="driver")
app.add_typer(serverless.config_app, name="config")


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
    version: Annotated[
        bool,
        typer.Option("--version", callback=_print_version, is_eager=True, help="Show the version."),
    ] = False,
) -> None:
    """Lease machines by label, from whichever provider has room."""
    context.obj = Target(config, url, token)


def main() -> None:
    _open_standard_descriptors()
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(errors="backslashreplace")
    output.remark_on_client_warnings()
    app(prog_name="nodeyard")


def _open_standard_descriptors() -> None:
    """Fill any that is closed, or the next socket would be taken for a command's input."""
    while (descriptor := os.open(os.devnull, os.O_RDWR)) <= 2:
        pass
    os.close(descriptor)
