"""The `config` commands, which need no server."""

from pathlib import Path
from typing import Annotated

import typer

from nodeyard.cli import output
from nodeyard.cli.failures import reported
from nodeyard.cli.options import AsJson, group
from nodeyard.config.errors import ConfigError
from nodeyard.text import plural

app = group()


@app.command()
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


@app.command()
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
