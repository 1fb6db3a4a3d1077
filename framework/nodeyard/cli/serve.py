"""The `serve` command."""

import enum
import logging
import signal

import typer

from nodeyard.cli import startup_lock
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
    """Run the Nodeyard server.

    `nodeyard reload` or SIGHUP reloads the config. SIGTERM stops the server, and its nodes keep
    running.
    """
    signal.signal(signal.SIGHUP, signal.SIG_IGN)  # ignored until the server can reload its config
    with reported(), startup_lock.claiming(path := config_path(context, config)):
        from nodeyard.runtime.logs import unblock_output

        unblock_output()  # first, or a library could keep the blocking streams for its logs
        from nodeyard import server
        from nodeyard.config.loading import load_config

        try:
            server.serve(load_config(path), logging.getLevelNamesMapping()[log_level.name])
        except server.StartError as error:
            raise Failure(str(error)) from None
