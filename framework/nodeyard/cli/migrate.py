"""`nodeyard migrate`."""

import json
import sys
from collections import Counter
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Annotated, Any

import typer

from nodeyard.cli import output
from nodeyard.cli.failures import REFUSED, BadInput, Failure, interrupt_on_signals, reported
from nodeyard.cli.options import AsJson, ConfigFile, Quiet
from nodeyard.cli.progress import ProgressBars
from nodeyard.migrations.documents import describe, serialize
from nodeyard.migrations.engine import Outcome
from nodeyard.migrations.journal import Journal
from nodeyard.migrations.plugin import MigrationError, WrongUse, find_migration
from nodeyard.migrations.runner import Work, running
from nodeyard.migrations.targets import open_target
from nodeyard.util.text import plural, printable

_COUNTED = ("changed", "unchanged", "failed")


def _flag(name: str, description: str) -> Any:
    return typer.Option(name, help=description)


def migrate(
    context: typer.Context,
    name: Annotated[str, typer.Argument(metavar="NAME")],
    upgrade: Annotated[bool, _flag("--upgrade", "Convert to the newer layout.")] = False,
    downgrade: Annotated[bool, _flag("--downgrade", "Convert to the older layout.")] = False,
    restore: Annotated[bool, _flag("--restore", "Put the journal's old values back.")] = False,
    dry_run: Annotated[bool, _flag("--dry-run", "Print what would change; write nothing.")] = False,
    store: Annotated[
        str | None,
        typer.Option(
            metavar="URL",
            help="etcd://HOST:PORT[,HOST:PORT…][/PREFIX]. TLS and a login come from -c FILE.",
        ),
    ] = None,
    journal: Annotated[
        Path | None,
        typer.Option(metavar="DIR", help="Default: migrations/NAME in the state directory."),
    ] = None,
    config: ConfigFile = None,
    quiet: Quiet = False,
    as_json: AsJson = False,
) -> None:
    """Convert stored records to a newer or an older layout.

    If the command is interrupted, run it again.
    """
    with reported():
        asked = {"upgrade": upgrade, "downgrade": downgrade, "restore": restore}
        if sum(asked.values()) != 1:
            raise BadInput("give exactly one of --upgrade, --downgrade and --restore")
        action = max(asked, key=asked.__getitem__)
        config = config or context.find_root().obj.config
        interrupt_on_signals()
        try:
            migration = find_migration(name)
            with open_target(migration, store, config, dry_run) as (keyspace, state_dir):
                folder = (journal or state_dir / "migrations" / name).absolute()
                kept = Journal(folder, name, keyspace.identity)
                with running(migration, action, keyspace, kept, dry_run=dry_run) as work:
                    report = _Report(name, action, keyspace.prefix, folder, dry_run, as_json)
                    # On a terminal, a dry run's output would garble the progress bar.
                    report.follow(work, quiet or (dry_run and sys.stdout.isatty()))
        except WrongUse as error:
            raise BadInput(str(error)) from None
        except MigrationError as error:
            raise Failure(str(error)) from None
    if report.counts["failed"]:
        raise typer.Exit(REFUSED)


class _Report:
    """Prints each outcome as it comes and keeps only counts, so that memory stays constant."""

    def __init__(
        self, name: str, action: str, prefix: str, journal: Path, dry_run: bool, as_json: bool
    ) -> None:
        self.counts: Counter[str] = Counter()
        self._name, self._action, self._prefix, self._journal = name, action, prefix, journal
        self._dry_run, self._as_json = dry_run, as_json
        self._separator = ""

    def follow(self, work: Work, quiet: bool) -> None:
        step = max(work.total // 1000, 1)
        with self._enclosing_output(), ProgressBars(quiet, in_bytes=False) as bars:
            bars.show(self._name, self._action, 0, work.total)
            for done, outcome in enumerate(work.outcomes, 1):
                self._add(outcome)
                if done % step == 0 and done < work.total:
                    bars.show(self._name, self._action, done, work.total)
            bars.show(self._name, "done", work.total, work.total)

    def _add(self, outcome: Outcome) -> None:
        self.counts[outcome.result] += 1
        key = self._prefix + outcome.key
        if outcome.cause:
            output.remark(printable(f"{key} is left alone: {outcome.cause}"))
            if self._as_json:
                self._item(json.dumps({"key": key, "result": "failed", "cause": outcome.cause}))
        elif outcome.change and self._dry_run:
            changes = list(describe(outcome.change, self._prefix))
            if self._as_json:
                self._item(serialize({"key": key, "result": "changed", "changes": changes}))
                return
            output.say(key)
            for change in changes:
                output.say(f"  {change['action']} {change['key']}")
                for field, value in change["set"].items():
                    output.say(f"    {field} = {serialize(value)}")
                for field in change["unset"] if change["action"] == "update" else ():
                    output.say(f"    {field} is removed")

    def _item(self, text: str) -> None:
        print(f"{self._separator}\n  {text}", end="")
        self._separator = ","

    @contextmanager
    def _enclosing_output(self) -> Iterator[None]:
        if not self._as_json:
            yield
            output.say(self._summary())
            return
        head = {"migration": self._name, "action": self._action, "dry_run": self._dry_run}
        print(json.dumps(head | {"journal": str(self._journal)})[:-1] + ', "records": [', end="")
        finished = False
        try:
            yield
            finished = True
        finally:
            tail = {name: self.counts[name] for name in _COUNTED} | {"finished": finished}
            print("\n], " + json.dumps(tail)[1:])

    def _summary(self) -> str:
        changed, unchanged, failed = (self.counts[name] for name in _COUNTED)
        if not changed + unchanged + failed and self._action != "restore":
            return f"There are no records to convert under {self._prefix or 'the store'}."
        verb = "would be" if self._dry_run else "was" if changed == 1 else "were"
        verb += " restored" if self._action == "restore" else f" {self._action}d"
        text = (
            f"{plural(changed, 'record')} {verb}, {unchanged:,} needed nothing, {failed:,} failed."
        )
        if self._dry_run:
            return f"{text} Nothing was written."
        if changed and self._action != "restore":
            return f"{text} The old values are in {self._journal}."
        return text
