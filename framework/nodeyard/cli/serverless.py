"""The commands that need no server: `serve` and `config check`."""

import enum
import logging
import signal
from pathlib import Path
from typing import Annotated

import typer

from nodeyard.cli import output
from nodeyard.cli.failures import BadInput, Failure, reported
from nodeyard.cli.options import AsJson, group
from nodeyard.config.errors import ConfigError
from nodeyard.text import plural

config_app = group("Check a config file.")


class LogLevel(enum.StrEnum):
    DEBUG = "debug"
    INFO = "info"
    WARNING = "warning"
    ERROR = "error"


def serve(
    context: typer.Context,
    config: Annotated[
        Path | None, typer.Option("-c", "--config", metavar="FILE", help="The config file.")
    ] = None,
    log_level: LogLevel = LogLevel.INFO,
) -> None:
    """Run the server. SIGHUP reloads the config; SIGTERM stops it, and nodes live on."""
    signal.signal(signal.SIGHUP, signal.SIG_IGN)  # until there is something to reload
    from nodeyard import server
    from nodeyard.config.loading import load_config

    with reported():
        if (path := config or context.find_root().obj.config) is None:
            raise BadInput("name the config file with -c FILE")
        try:
            server.serve(load_config(path), logging.getLevelNamesMapping()[log_level.name])
        except server.StartError as error:
            raise Failure(str(error)) from None


@config_app.command()
def check(file: Annotated[Path, typer.Argument(metavar="FILE")], as_json: AsJson = False) -> None:
    """Check a config file, and show what it sets up. No provider is contacted."""
    from nodeyard.config.loading import load_config
    from nodeyard.config.summary import summarise

    with reported():
        try:
            config = load_config(file)
        except ConfigError as error:
            if as_json:
                faults = [{"line": each.line, "cause": each.cause} for each in error.problems]
                output.print_json({"valid": False, "problems": faults})
            raise
        for warning in config.warnings:
            output.remark(f"warning: {warning}")
        if as_json:
            output.print_json({"valid": True, "problems": [], "config": summarise(config)})
            return
        labels = {label for provider in config.providers.values() for label in provider.labels}
        counts = f"{plural(len(config.providers), 'provider')}, {plural(len(labels), 'label')}"
        output.say(f"The config is valid: {counts}.")
        output.table(
            ("PROVIDER", "DRIVER", "PRIORITY", "LABELS"),
            (
                (name, each.settings.driver, each.settings.priority, ", ".join(each.labels) or None)
                for name, each in config.providers.items()
            ),
        )
