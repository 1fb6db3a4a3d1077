"""`nodeyard store`. It works on the store itself, and needs no server."""

import sys
from collections import Counter
from dataclasses import asdict
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from nodeyard import statedir
from nodeyard.cli import output
from nodeyard.cli.failures import BadInput, Failure, interrupt_on_signals, reported
from nodeyard.cli.options import AsJson, ConfigFile, config_path, group
from nodeyard.text import plural

if TYPE_CHECKING:
    from nodeyard.config.settings import Settings

app = group()

_STANDARD = Path("-")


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
    from nodeyard.store.opening import open_snapshot

    with reported():
        with open_snapshot(_settings(context, config)) as store:
            name, version, leader = store.name, store.format_version, store.leader()
            counts = Counter(key.partition("/")[0] for key, _ in store.read())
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
    from nodeyard.files import replacing
    from nodeyard.store.exports import write_export
    from nodeyard.store.opening import open_snapshot

    with reported():
        settings = _settings(context, config)
        path = settings.state_dir / statedir.STORE_FILE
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
            if file == _STANDARD:
                write_export(sys.stdout, store.read())
                return
            with replacing(file) as target:
                count = write_export(target, store.read())
        _tell(as_json, file, count, "Exported {} to {}.")


@app.command("import")
def import_(
    context: typer.Context,
    file: Annotated[Path, typer.Argument(metavar="IN", help="- is stdin.")],
    config: ConfigFile = None,
    as_json: AsJson = False,
) -> None:
    """Put an export into an empty store: all of it, or nothing."""
    from nodeyard.store.base import FORMAT_VERSION
    from nodeyard.store.exports import BadExport, import_into, read_export
    from nodeyard.store.opening import open_store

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
        with open_store(settings) as store:
            import_into(store, content)
        _tell(as_json, file, len(content.records), "Imported {} from {}.")
