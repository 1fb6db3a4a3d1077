"""The `serve` command."""

import enum
import logging
import signal

import typer

from nodeyard.cli import starting
from nodeyard.cli.failures import Failure, reported
from nodeyard.cli.options import ConfigFile, config_path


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
    with reported(), starting.claiming(path := config_path(context, config)):
        from nodeyard import server
        from nodeyard.config.loading import load_config

        try:
            server.serve(load_config(path), logging.getLevelNamesMapping()[log_level.name])
        except server.StartError as error:
            raise Failure(str(error)) from None
