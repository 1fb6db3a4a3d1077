"""The `config` commands, which need no server."""

import sys
from pathlib import Path
from typing import Annotated

import typer

from nodeyard.cli import output
from nodeyard.cli.failures import BadInput, reported
from nodeyard.cli.options import AsJson, ConfigFile, config_path, group
from nodeyard.config.errors import ConfigError
from nodeyard.util.text import plural

app = group()


@app.command()
def check(
    context: typer.Context,
    file: Annotated[Path | None, typer.Argument(metavar="FILE", help="Or give it with -c.")] = None,
    config_file: ConfigFile = None,
    as_json: AsJson = False,
) -> None:
    """Check a config file and show what it sets up, without contacting any provider."""
    from nodeyard.config.loading import load_config
    from nodeyard.config.summary import summarise

    with reported():
        if file and config_file:
            raise BadInput("name the config file once, with -c or without")
        try:
            config = load_config(config_path(context, file or config_file))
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
    from nodeyard.config.driver_facts import inspect_drivers
    from nodeyard.config.schema import config_schema

    with reported():
        drivers = inspect_drivers()
        for driver in drivers:
            if driver.problem:
                output.remark(f"warning: no options are given for {driver.name}: {driver.problem}")
        output.print_json(config_schema(drivers))


@app.command("import-nodepool")
def import_nodepool(
    file: Annotated[Path, typer.Argument(metavar="FILE")], as_json: AsJson = False
) -> None:
    """Convert a nodepool.yaml to a Nodeyard config, and list on stderr what was left out."""
    from nodeyard.config.nodepool import importer, notes

    with reported():
        imported = importer.import_nodepool(file)
        if as_json:
            told = [{"line": n.line, "path": n.path, "cause": n.cause} for n in imported.notes]
            output.print_json({"yaml": imported.yaml, "notes": told})
        else:
            # A config is UTF-8 in any locale. Its control characters are already escaped.
            sys.stdout.buffer.write(imported.yaml.encode())
            sys.stdout.buffer.flush()
        for note in notes.grouped(file, imported.notes):
            output.remark(str(note))
