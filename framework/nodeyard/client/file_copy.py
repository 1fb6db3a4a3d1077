"""Copying files to and from a node, as a tar stream through a command.

The node needs `sh` and `tar`, and `find` for a pattern. As with `cp -r`, a target that is a
directory, or ends in a slash, receives the source under its own name; and a source that ends in `.`
stands for its contents.
"""

import copy
import logging
import os
import posixpath
import stat
import tarfile
import tempfile
from collections.abc import Iterator
from functools import partial
from itertools import takewhile
from pathlib import Path

from nodeyard.client.copy_commands import Copier, Result
from nodeyard.client.errors import CommandFailed
from nodeyard.client.file_selection import Selection, is_pattern, matches
from nodeyard.client.tar_creation import archive, list_entries
from nodeyard.client.tar_extraction import unpack
from nodeyard.util import limits
from nodeyard.util.text import printable

log = logging.getLogger("nodeyard.client")

_IS_DIRECTORY = 'test -d "$p"'
_EXISTS = 'test -e "$p"'
_UNPACK = 'mkdir -p {options} "$p" && cd "$p" && exec tar -xof -'
# If the source is a symbolic link, the node follows it, so no archive starts with a link.
_PACK = """
export LC_ALL=C
if [ -d "$p" ]; then cd "$p" && exec tar -cf - .; exit; fi
cd "${p%/*}/" && exec tar -chf - "./${p##*/}"
"""
_LIST = '[ ! -d "$p" ] || { cd "$p" && exec find . -print0; }'
# GNU tar would read a backslash in a name as an escape.
_PACK_SOME = """
export LC_ALL=C TAR_OPTIONS=--no-unquote
cd "$p" && exec tar -cf - --no-recursion . "$@"
"""
_HARMLESS = ("file changed as we read it", "File removed before we read it", "socket ignored")
# On some nodes a whole command must fit into one argument, for which Linux allows 128 KiB.
_ARGUMENTS_LENGTH = 24_000


def copy_in(node: Copier, source: str, target: str, selection: Selection) -> None:
    name = _base_name(source)
    if target == "." or target.endswith("/") or node.run(_IS_DIRECTORY, target).status == 0:
        folder = target
    else:
        folder, name = posixpath.split(target)
    root = Path(source).resolve(strict=True)
    entries = list_entries(root, name, selection)
    restricted = []
    for member, local in entries:
        if member.isdir() and member.mode & 0o755 != 0o755:
            restricted.append((unlocked := copy.copy(member), local))
            unlocked.mode |= stat.S_IRWXU
    is_private = name == "." and not root.stat().st_mode & 0o077
    script = _UNPACK.format(options="-m 700" if is_private else "")
    # tar sets an existing directory's mode only after filling it. That is too late for one that
    # must be private, or that an earlier copy left read-only, so those are sent first.
    for part in (restricted, entries) if restricted else (entries,):
        result = node.run(script, folder or ".", stdin=partial(archive, part))
        if result.status:
            raise CommandFailed(f"could not copy {source} to the node: {_cause(result)}")


def copy_out(node: Copier, source: str, target: str) -> None:
    """Copy every file that can be read, and then raise CommandFailed if any could not."""
    if is_pattern(source) and node.run(_EXISTS, source).status:
        _copy_matches(node, source, Path(target))
        return
    name, into = _base_name(source), target.endswith("/") or os.path.isdir(target)
    path = Path(target, name) if into else Path(target)
    _check(source, _fetch(node, source, [_PACK, source], path, contents_only=name == "."))


def _copy_matches(node: Copier, pattern: str, target: Path) -> None:
    """The matches keep their paths below the last directory that the pattern names outright."""
    parts = pattern.split("/")
    fixed = list(takewhile(lambda part: not is_pattern(part), parts))
    base = "/".join(fixed) + "/" if fixed else "."
    wanted = [part for part in parts[len(fixed) :] if part not in ("", ".")]
    with tempfile.TemporaryFile() as listing:
        listed = node.run(_LIST, base, stdout=listing)
        if listing.tell() > limits.FILE_LIST_BYTES:
            raise CommandFailed(f"{base} on the node has too many files; name a directory in it")
        listing.seek(0)
        paths = [tuple(os.fsdecode(each).split("/")[1:]) for each in listing.read().split(b"\0")]
    chosen: set[tuple[str, ...]] = set()
    for path in sorted(filter(None, paths)):
        if path[:-1] in chosen or matches(wanted, path, hidden=False):
            chosen.add(path)
    if not chosen:
        cause = _cause(listed) if listed.status else "nothing matches it"
        raise CommandFailed(f"could not copy {pattern} from the node: {cause}")
    for line in listed.complaints:
        log.warning("while looking for %s: %s", pattern, printable(line))
    results = [
        _fetch(node, pattern, [_PACK_SOME, base, *names], target, contents_only=True)
        for names in _batches(sorted(chosen))
    ]
    for result in results:
        _check(pattern, result)


def _batches(paths: list[tuple[str, ...]]) -> Iterator[list[str]]:
    """Yield lists of names that fit into a command, each with the directories that lead to them."""
    names: dict[str, None] = {}
    length = 0
    for path in paths:
        for depth in range(1, len(path) + 1):
            if (name := "/".join((".", *path[:depth]))) not in names:
                names[name], length = None, length + len(name) + 4
        if length > _ARGUMENTS_LENGTH:
            yield list(names)
            names, length = {}, 0
    if names:
        yield list(names)


def _fetch(
    node: Copier, source: str, command: list[str], path: Path, *, contents_only: bool
) -> Result:
    with tempfile.TemporaryFile() as packed:
        result = node.run(*command, stdout=packed)
        if packed.tell():
            packed.seek(0)
            try:
                unpack(packed, path, contents_only=contents_only)
            except (tarfile.TarError, ValueError, KeyError, OSError) as error:
                cause = printable(str(error))
                raise CommandFailed(f"could not copy {source} from the node: {cause}") from None
    return result


def _check(source: str, result: Result) -> None:
    status, complaints = result
    serious = [line for line in complaints if not line.endswith(_HARMLESS)]
    # A tar that was killed may have made a harmless complaint first.
    if status > 1 or (status and (serious or not complaints)):
        cause = _cause(Result(status, serious))
        raise CommandFailed(f"could not copy {source} from the node: {cause}")
    for line in complaints if status else ():
        log.warning("while copying %s: %s", source, printable(line))


def _base_name(source: str) -> str:
    name = posixpath.basename(source.rstrip("/"))
    return "." if name in ("", "..", "~") else name


def _cause(result: Result) -> str:
    return printable(result.complaints[0]) if result.complaints else f"exit status {result.status}"
