"""Writes the skeleton of a driver package for `nodeyard driver new`."""

import re
from importlib import resources
from pathlib import Path
from string import Template

from nodeyard import __version__
from nodeyard.config.plugins import installed_drivers, origin
from nodeyard.util.text import quote

_NAME = re.compile(r"[a-z][a-z0-9]*([-_][a-z0-9]+)*")
_LONGEST_NAME = 40
_FILES = {
    "README.md": "README.md",
    "pyproject.toml": "pyproject.toml",
    "nodeyard.yaml": "nodeyard.yaml",
    "gitignore": ".gitignore",
    "driver.py": "src/${module}/__init__.py",
    "test_conformance.py": "tests/test_conformance.py",
}


def write_package(name: str, parent: Path) -> tuple[Path, list[str]]:
    """Return the new folder and its files. Raises ValueError for a name that cannot be used."""
    if not _NAME.fullmatch(name) or len(name) > _LONGEST_NAME:
        raise ValueError(
            f"{quote(name)} cannot be a driver's name; use up to {_LONGEST_NAME} lower-case "
            "letters and digits, with '-' between them and a letter first"
        )
    folder = parent / f"nodeyard-{name}"
    if not folder.exists() and (taken := installed_drivers().get(name)):
        raise ValueError(f"the driver name '{name}' is taken by {origin(taken[0])}")
    words = re.split("[-_]", name)
    values = {
        "name": name,
        "module": "_".join(["nodeyard", *words]),
        "Name": "".join(word.capitalize() for word in words),
        "version": __version__,
    }
    folder.mkdir()
    written = []
    for source, target in _FILES.items():
        template = resources.files(__name__).joinpath("templates", f"{source}.template")
        written.append(Template(target).substitute(values))
        path = folder / written[-1]
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_text(Template(template.read_text("utf-8")).substitute(values), "utf-8")
    return folder, written
