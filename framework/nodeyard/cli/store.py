"""`nodeyard store`. It works on the store itself, and needs no server."""

import os
import sys
from collections import Counter
from contextlib import closing
from pathlib import Path
from typing import Annotated

import typer

from nodeyard import statedir
from nodeyard.cli import output
from nodeyard.cli.failures import BadInput, Failure, interrupt_on_signals, reported
from nodeyard.cli.options import AsJson, ConfigFile, config_path, group
from nodeyard.text import plural

app = group("Look at the store, back it up, or move it.")

_STANDARD = Path("-")


def _store_file(context: typer.Context, config: Path | None) -> Path:
    from nodeyard.config.document import Document, state_dir_of

    path = config_path(context, config)
    if (Document(path, os.environ, {"store"}).data.get("store") or "sqlite") != "sqlite":
        raise BadInput("this command works on `store: sqlite` only")
    return state_dir_of(path, os.environ) / statedir.STORE_FILE


def _tell(as_json: bool, file: Path, count: int, how: str) -> None:
    if as_json:
        output.print_json({"file": str(file), "records": count})
    else:
        output.say(how.format(plural(count, "record"), file))


@app.command()
def status(context: typer.Context, config: ConfigFile = None, as_json: AsJson = False) -> None:
    """Show the store's format version, its leader, and how many records it has."""
    from nodeyard.store.maintenance import MaintainedStore

    with reported():
        path = _store_file(context, config)
        with closing(MaintainedStore(path, snapshot=True)) as store:
            version = store.get_format()
            counts = Counter(key.partition("/")[0] for key, _ in store.read())
        notice = statedir.find_server(path.parent)
        leader = notice.url if notice else None
        if as_json:
            facts = {"store": str(path), "format": version, "leader": leader}
            output.print_json(facts | {"counts": counts})
            return
        output.fields(("store", path), ("format", version), ("leader", leader or "none"))
        output.table(("KIND", "RECORDS"), counts.items(), "It has no records.")


@app.command()
def export(
    context: typer.Context,
    file: Annotated[Path, typer.Argument(metavar="[OUT]", help="- is stdout.")] = _STANDARD,
    config: ConfigFile = None,
    as_json: AsJson = False,
) -> None:
    """Write all records as they are at one moment, even while a server runs."""
    from nodeyard.store.exports import replacing, write_export
    from nodeyard.store.maintenance import MaintainedStore

    with reported():
        path = _store_file(context, config)
        if str(file.resolve()).removesuffix("-wal") == str(path.resolve()):
            raise BadInput(f"{file} is the store itself; export to another file")
        if file != _STANDARD and file.exists() and not file.is_file():
            raise BadInput(f"{file} is not a plain file; for stdout, give -")
        if not file.resolve().parent.is_dir():
            raise BadInput(f"there is no directory {file.parent}")
        interrupt_on_signals()
        with closing(MaintainedStore(path, snapshot=True)) as store:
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
    from nodeyard.store.sqlite import SQLiteStore

    with reported():
        path = _store_file(context, config)
        try:
            with open(0 if file == _STANDARD else file, "rb") as source:
                content = read_export(source, str(file))
        except BadExport as error:
            raise BadInput(str(error)) from None
        except OSError as error:
            raise BadInput(f"cannot read {file}: {error.strerror}") from None
        if content.store_format != FORMAT_VERSION:
            raise Failure(f"{file} has the older format {content.store_format}")
        path.parent.mkdir(0o700, parents=True, exist_ok=True)
        with closing(SQLiteStore(path)) as store:
            import_into(store, content)
        _tell(as_json, file, len(content.records), "Imported {} from {}.")
