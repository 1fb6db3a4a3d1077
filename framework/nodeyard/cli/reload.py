"""The `reload` command."""

from typing import Annotated

import typer

from nodeyard.cli import output
from nodeyard.cli.options import AsJson, targeted
from nodeyard.client import Client, ConfigChange


@targeted()
def reload(
    client: Client,
    dry_run: Annotated[
        bool, typer.Option("--dry-run", help="Only say what a reload would do.")
    ] = False,
    as_json: AsJson = False,
) -> None:
    """Have the server read its config file again, and show what changed.

    If the server refuses the file, the last good config stays in force and the exit status is 1.
    """
    found = client.reload(dry_run=dry_run)
    if as_json:
        output.print_json(found)
        return
    verdict = "would accept" if dry_run else "has accepted"
    unchanged = "" if found.changes else " Nothing in it has changed."
    output.say(f"The server {verdict} {found.path}.{unchanged}")
    if found.changes:
        output.say()
        output.listing(found.changes, _change_row, "", as_json=False)
    if found.effects:
        output.say()
        output.say("The server would:" if dry_run else "The server will:")
        for effect in found.effects:
            output.say(f"  {effect}")
    for warning in found.warnings:
        output.remark(f"warning: {warning}")


def _change_row(change: ConfigChange) -> output.Row:
    return {"KEY": change.key, "CHANGE": change.action, "FROM": change.old, "TO": change.new}
