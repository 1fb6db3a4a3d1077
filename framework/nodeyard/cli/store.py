"""`nodeyard store`. Only `confirm` and `promote` go through a server."""

import sys
from collections import Counter
from dataclasses import asdict
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from nodeyard.cli import output, temporary_server
from nodeyard.cli.failures import BadInput, Failure, interrupt_on_signals, reported
from nodeyard.cli.leases import lease_table
from nodeyard.cli.nodes import node_table
from nodeyard.cli.options import (
    AsJson,
    ConfigFile,
    Target,
    config_path,
    duration_option,
    group,
    targeted,
)
from nodeyard.util import state_files
from nodeyard.util.text import plural

if TYPE_CHECKING:
    from nodeyard.config.settings import Settings

app = group()

_STANDARD = Path("-")
_AS_A_BACKUP = (
    "its leases and holds will not expire until `nodeyard store confirm`, and its tokens will not "
    "work until `nodeyard token enable`"
)


def _settings(context: typer.Context, config: Path | None) -> "Settings":
    from nodeyard.config.loading import load_store_settings

    return load_store_settings(config_path(context, config))


def _tell(as_json: bool, file: Path, count: int, how: str) -> None:
    if as_json:
        output.print_json({"file": str(file), "records": count})
    else:
        output.say(how.format(plural(count, "record"), file))


@app.command()
def status(context: typer.Context, config: ConfigFile = None, as_json: AsJson = False) -> None:
    """Show the store's format version, its leader, and how many records it has."""
    from nodeyard.store.factory import open_snapshot
    from nodeyard.store.provenance import without_stamp

    with reported():
        with open_snapshot(_settings(context, config)) as store:
            name, version, leader = store.name, store.format_version, store.leader()
            counts = Counter(key.partition("/")[0] for key, _ in without_stamp(store.read()))
        if as_json:
            facts = {"store": name, "format": version, "leader": leader and asdict(leader)}
            output.print_json(facts | {"counts": counts})
            return
        output.fields(("Store", name), ("Format", version), ("Leader", leader or "none"))
        output.say()
        output.table(("KIND", "RECORDS"), counts.items(), "It has no records.")


@app.command()
def export(
    context: typer.Context,
    file: Annotated[Path, typer.Argument(metavar="[OUT]", help="- is stdout.")] = _STANDARD,
    config: ConfigFile = None,
    as_json: AsJson = False,
) -> None:
    """Write all records as they are at one moment, even while a server runs."""
    from nodeyard.store import moving
    from nodeyard.store.exports import write_export
    from nodeyard.store.factory import open_snapshot
    from nodeyard.util.files import replacing

    with reported():
        settings = _settings(context, config)
        path = settings.state_dir / state_files.STORE_FILE
        if str(file.resolve()) in (
            f"{path.resolve()}{end}" for end in ("", "-wal", "-shm", ".lock")
        ):
            raise BadInput(f"{file} is the store itself; export to another file")
        if file != _STANDARD and file.exists() and not file.is_file():
            raise BadInput(f"{file} is not a plain file; for stdout, give -")
        if not file.resolve().parent.is_dir():
            raise BadInput(f"there is no directory {file.parent}")
        interrupt_on_signals()
        with open_snapshot(settings) as store:
            source = moving.describe(store, settings.state_dir)
            if file == _STANDARD:
                write_export(sys.stdout, store.read(), source)
                return
            with replacing(file) as target:
                count = write_export(target, store.read(), source)
        _tell(as_json, file, count, "Exported {} to {}.")


@app.command("import")
def import_(
    context: typer.Context,
    file: Annotated[Path, typer.Argument(metavar="IN", help="- is stdin.")],
    current: Annotated[
        bool, typer.Option("--current", help="No server has run since the export was made.")
    ] = False,
    config: ConfigFile = None,
    as_json: AsJson = False,
) -> None:
    """Put an export into an empty store: all of it, or nothing."""
    from nodeyard.store import moving
    from nodeyard.store.base import FORMAT_VERSION
    from nodeyard.store.exports import BadExport, read_export
    from nodeyard.store.factory import open_store

    with reported():
        settings = _settings(context, config)
        try:
            with open(0 if file == _STANDARD else file, "rb") as source:
                content = read_export(source, str(file))
        except BadExport as error:
            raise BadInput(str(error)) from None
        except OSError as error:
            raise BadInput(f"cannot read {file}: {error.strerror}") from None
        if content.store_format != FORMAT_VERSION:
            raise Failure(f"{file} has the older format {content.store_format}")
        interrupt_on_signals()
        stale = None if current else moving.why_stale(content, settings.state_dir)
        with open_store(settings) as store:
            moving.import_export(store, content, settings.state_dir, is_current=not stale)
        _tell(as_json, file, len(content.records), "Imported {} from {}.")
        if stale:
            output.remark(f"the export counts as a backup, because {stale}; {_AS_A_BACKUP}")


@app.command()
@targeted()
def confirm(
    target: Target,
    grace: Annotated[str, duration_option("The least time that each lease and hold gets.")] = "1h",
    dry_run: Annotated[bool, typer.Option("--dry-run", help="Only list them.")] = False,
    as_json: AsJson = False,
) -> None:
    """After a restore, let the leases and holds that nobody has renewed expire again."""
    with temporary_server.client_for(target) as (client, _):
        found = client.confirm_store(grace=grace, dry_run=dry_run)
    if as_json:
        output.print_json(found.json)
        return
    if found.leases:
        lease_table(found.leases)
        output.say()
    if found.held_nodes:
        node_table(found.held_nodes)
        output.say()
    counts = f"{plural(len(found.leases), 'lease')} and {plural(len(found.held_nodes), 'hold')}"
    if not (found.leases or found.held_nodes):
        output.say("Nothing waits to be confirmed.")
    else:
        output.say(f"{counts} are unconfirmed." if dry_run else f"Confirmed {counts}.")


@app.command()
@targeted()
def promote(
    target: Target,
    current: Annotated[
        bool, typer.Option("--current", help="The original has not run since the copy was made.")
    ] = False,
    as_json: AsJson = False,
) -> None:
    """Make a copied store the real one. The original's server must never run again."""
    with temporary_server.client_for(target) as (client, _):
        client.promote_store(current=current)
    if as_json:
        output.print_json({"promoted": True})
    else:
        output.say("This store is now the real one.")
    if not current:
        output.remark(f"it counts as a restored backup; {_AS_A_BACKUP}")
