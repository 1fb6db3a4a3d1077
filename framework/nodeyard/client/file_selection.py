"""Which files a copy takes: patterns, and what git ignores."""

import os
import subprocess
from collections.abc import Sequence
from fnmatch import fnmatchcase
from pathlib import Path

from nodeyard.client.errors import CommandFailed
from nodeyard.util.text import printable, quote

_IGNORED = ("ls-files", "-z", "--others", "--ignored", "--exclude-standard", "--directory")
_OF_REPOSITORY = ("GIT_DIR", "GIT_WORK_TREE", "GIT_INDEX_FILE", "GIT_PREFIX")


def is_pattern(text: str) -> bool:
    return any(character in text for character in "*?[")


def matches(pattern: Sequence[str], path: Sequence[str], *, hidden: bool) -> bool:
    """Match the parts of a path as a shell would. `**` stands for any number of directories.

    Unless `hidden` is true, a name that starts with a dot matches only a part that does.
    """

    def is_match(part: str, name: str) -> bool:
        is_visible = hidden or part.startswith(".") or not name.startswith(".")
        return is_visible and fnmatchcase(name, part)

    # Follow all the ways to match at once, so that many `**` cannot take exponential time.
    positions = {0}
    for name in (*path, None):
        for index, part in enumerate(pattern):
            if part == "**" and index in positions:
                positions.add(index + 1)
        if name is not None:
            open_ones = (i for i in positions if i < len(pattern) and is_match(pattern[i], name))
            positions = {i if pattern[i] == "**" else i + 1 for i in open_ones}
    return len(pattern) in positions


def check_exclusions(patterns: Sequence[str]) -> None:
    if isinstance(patterns, str):
        raise TypeError("exclude is a list of patterns")
    if negation := next((text for text in patterns if text.startswith("!")), None):
        hint = "to exclude a name that starts with `!`, put `**/` before it"
        raise CommandFailed(f"{quote(negation)} cannot bring excluded files back; {hint}")


class Selection:
    """Decides what a copy to a node leaves out. Paths are relative to the copied directory."""

    def __init__(self, exclude: Sequence[str], *, gitignore: bool) -> None:
        check_exclusions(exclude)
        self._patterns = [(_parts(text), text.endswith("/")) for text in exclude]
        self._gitignore = gitignore
        self._ignored: set[tuple[str, ...]] = set()

    def enter(self, directory: Path, path: tuple[str, ...]) -> None:
        """Call this before asking about a directory's entries. It may be another repository."""
        # A pattern may also start with the path by which the user named the copied directory.
        if not path and (top := list(Path(os.path.relpath(directory)).parts)):
            self._patterns += [
                (parts[len(top) :], only_directories)
                for parts, only_directories in self._patterns
                if parts[: len(top)] == top
            ]
        if self._gitignore and (not path or os.path.lexists(directory / ".git")):
            self._ignored |= {(*path, *name.rstrip("/").split("/")) for name in _ask_git(directory)}

    def is_left_out(self, path: tuple[str, ...], *, is_directory: bool) -> bool:
        return path in self._ignored or any(
            matches(parts, path, hidden=True)
            for parts, only_directories in self._patterns
            if is_directory or not only_directories
        )


def _parts(pattern: str) -> list[str]:
    """As in .gitignore, a pattern with no slash before its end matches at any depth."""
    parts = [part for part in pattern.split("/") if part not in ("", ".")]
    return parts if "/" in pattern.rstrip("/") or not parts else ["**", *parts]


def _ask_git(directory: Path) -> list[str]:
    try:
        done = subprocess.run(
            ["git", "-C", directory, *_IGNORED],
            stdin=subprocess.DEVNULL,
            capture_output=True,
            # A hook sets these for its own repository.
            env={name: text for name, text in os.environ.items() if name not in _OF_REPOSITORY},
            check=False,
        )
    except FileNotFoundError:
        raise CommandFailed("the program git is needed to leave out what it ignores") from None
    if done.returncode:
        cause = printable(done.stderr.decode(errors="replace").strip().partition("\n")[0])
        raise CommandFailed(f"git cannot say what it ignores in {directory}: {cause}")
    return os.fsdecode(done.stdout).split("\0")
