"""`nodeyard image`."""

from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import Annotated

import typer

from nodeyard.cli import output
from nodeyard.cli.failures import BadInput, Failure
from nodeyard.cli.options import AsJson, Quiet, States, group
from nodeyard.cli.progress import ProgressBars
from nodeyard.client import Client, ImageVersion
from nodeyard.util import disk_formats
from nodeyard.util.text import listed
from nodeyard.util.units import format_size

app = group()

Name = Annotated[str, typer.Argument(metavar="IMAGE")]
Wait = Annotated[bool, typer.Option(help="Wait until the version is in service or has failed.")]

_UNSETTLED = ("building", "uploading", "checking")


@app.remote_command("list")
def list_images(
    client: Client,
    name: Annotated[str | None, typer.Argument(metavar="IMAGE")] = None,
    states: States = None,
    as_json: AsJson = False,
) -> None:
    """List the versions of images, with their state on each provider."""
    (output.print_items if as_json else _table)(client.images(image=name, states=states or ()))


@app.remote_command()
def add(
    client: Client,
    name: Name,
    file: Annotated[Path, typer.Argument(metavar="FILE")],
    wait: Wait = True,
    quiet: Quiet = False,
    as_json: AsJson = False,
) -> None:
    """Add a file as a new version of an image, and upload it to the image's providers."""
    try:
        size = disk_formats.check_file(file, None).st_size
    except disk_formats.BadImage as error:
        raise BadInput(f"{file} {error}") from None
    with ProgressBars(quiet) as bars:
        version = client.add_image(
            name, file, on_progress=lambda sent: bars.show("the server", "receiving", sent, size)
        )
        version = _follow(client, version, bars) if wait else version
    _report(version, as_json)


@app.remote_command()
def build(
    client: Client, name: Name, wait: Wait = True, quiet: Quiet = False, as_json: AsJson = False
) -> None:
    """Run an image's build command on the server, and add the result as a new version."""
    with ProgressBars(quiet) as bars:
        version = client.build_image(name)
        version = _follow(client, version, bars) if wait else version
    _report(version, as_json)


@app.remote_command()
def delete(
    client: Client,
    name: Name,
    version: Annotated[int, typer.Argument(metavar="VERSION", min=1)],
    force: Annotated[bool, typer.Option("--force", help="Allow the last good version.")] = False,
    as_json: AsJson = False,
) -> None:
    """Stop using a version of an image, and delete it once no node uses it."""
    deleted = client.delete_image(name, version, force=force)
    sentence = f"Version {version} of {name} is retired, and is deleted once no node uses it."
    output.result(deleted, as_json, sentence)


def _follow(client: Client, version: ImageVersion, bars: ProgressBars) -> ImageVersion:
    was_building = False
    while True:
        if version.state == "building" or was_building:
            was_building = version.state == "building"
            state = "running" if was_building else "ended"
            bars.show("the build", state, version.size, version.size)
        for upload in version.uploads:
            bars.show(upload.provider, upload.state, upload.sent, version.size)
        if version.state not in _UNSETTLED:
            return version
        version = client.get_image(version.image, version.version, wait=0.25)


def _report(version: ImageVersion, as_json: bool) -> None:
    sentence = f"Version {version.version} of {version.image} is {version.state}."
    output.result(version, as_json, sentence)
    if unchecked := [
        it.provider for it in version.uploads if it.state == "ready" and not it.checked
    ]:
        output.remark(f"warning: no test node has booted from it on {listed(unchecked)}")
    if version.reason or version.state == "deleting":
        raise Failure(version.reason or "somebody has deleted it")


def _table(versions: Iterable[ImageVersion]) -> None:
    def rows(each: ImageVersion) -> Iterator[tuple[object, ...]]:
        first = (each.image, each.version, format_size(each.size), output.age(each.created_at))
        if not each.uploads:
            yield (*first, None, each.state, None, each.reason)
        for upload in each.uploads:
            current = "yes" if upload.current else None
            state = "unchecked" if upload.state == "ready" and not upload.checked else upload.state
            yield (*first, upload.provider, state, current, upload.reason)

    output.table(
        ("IMAGE", "VERSION", "SIZE", "AGE", "PROVIDER", "STATE", "CURRENT", "REASON"),
        (row for each in versions for row in rows(each)),
        empty="No versions.",
    )
