"""Each reference page, with the function that brings the page's text up to date."""

from collections.abc import Callable
from pathlib import Path

from tools.docs import api, commands, configuration, limits, metrics, python

FOLDER = Path(__file__).parents[2] / "docs/reference"
PAGES: dict[str, Callable[[str], str]] = {
    "api.md": api.update,
    "cli.md": commands.update,
    "configuration.md": configuration.update,
    "limits.md": limits.update,
    "metrics.md": metrics.update,
    "python.md": python.update,
}
