"""The options that locate the server. They may come before or after the command's name."""

from pathlib import Path
from typing import Annotated

import typer

ConfigOption = Annotated[
    Path | None,
    typer.Option("-c", "--config", metavar="FILE", help="The server's config file."),
]
UrlOption = Annotated[
    str | None,
    typer.Option(
        "--url",
        metavar="URL",
        help="The server's URL, or several separated by commas. Default: $NODEYARD_URL.",
    ),
]
CaOption = Annotated[
    Path | None,
    typer.Option("--ca", metavar="FILE", help="The certificates to trust. Default: $NODEYARD_CA."),
]
TokenOption = Annotated[
    str | None,
    typer.Option("--token", metavar="TOKEN", help="The API token. Default: $NODEYARD_TOKEN."),
]
