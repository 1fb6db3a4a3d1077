"""The commands that need no server: `serve` and `config`."""

import enum
import logging
import signal
from pathlib import Path
from typing import Annotated

import typer

from nodeyard.cli import output
from nodeyard.cli.failures import Failure, reported
from nodeyard.cli.options import AsJson, ConfigFile, config_path, group
from nodeyard.config.errors import ConfigError
from nodeyard.text import plural

config_app = group()


class LogLevel(enum.StrEnum):
    DEBUG = "debug"
    INFO = "info"
    WARNING = "warning"
    ERROR = "error"


def serve(
    context: typer.Context,
    config: ConfigFile = None,
    log_level: LogLevel = LogLevel.INFO,
) -> None:
    """Run the server. SIGHUP reloads the config; SIGTERM stops it, and nodes live on."""
    signal.signal(signal.SIGHUP, signal.SIG_IGN)  # until there is something to reload
    from nodeyard import server
    from nodeyard.config.loading import load_config

    with reported():
        path = config_path(context, config)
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


@config_app.command()
def schema(as_json: Annotated[bool, typer.Option("--json", hidden=True)] = True) -> None:
    """Print a JSON Schema of the config, with the options of every installed driver."""
    from nodeyard.config.inspection import inspect_drivers
    from nodeyard.config.schema import config_schema

    with reported():
        drivers = inspect_drivers()
        for driver in drivers:
            if driver.problem:
                output.remark(f"warning: no options are given for {driver.name}: {driver.problem}")
        output.print_json(config_schema(drivers))
