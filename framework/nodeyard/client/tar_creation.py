"""Making a tar archive of local files as a stream, so that sending it starts at once."""

import logging
import os
import stat
import tarfile
from collections.abc import Iterable, Iterator
from pathlib import Path

from nodeyard.client.errors import CommandFailed
from nodeyard.client.file_selection import Selection
from nodeyard.util import state_files
from nodeyard.wire.exec_channel import CHUNK_BYTES

log = logging.getLogger("nodeyard.client")

Entry = tuple[tarfile.TarInfo, str]
"""A member of the archive, and its local path."""

# Sockets and devices are left out.
_TYPES = {
    stat.S_IFREG: tarfile.REGTYPE,
    stat.S_IFDIR: tarfile.DIRTYPE,
    stat.S_IFLNK: tarfile.SYMTYPE,
    stat.S_IFIFO: tarfile.FIFOTYPE,
}


def list_entries(root: Path, name: str, selection: Selection) -> list[Entry]:
    """List what an archive of `root`, under `name`, holds. With `.`, it holds only the contents."""
    entries: list[Entry] = []
    first_names: dict[tuple[int, int], str] = {}
    unvisited: list[tuple[str, tuple[str, ...]]] = [(str(root), ())]
    while unvisited:
        local, path = unvisited.pop()
        status = os.lstat(local)
        kind = _TYPES.get(stat.S_IFMT(status.st_mode))
        is_directory = kind == tarfile.DIRTYPE
        if kind is None or (path and selection.is_left_out(path, is_directory=is_directory)):
            continue
        if is_directory and path and state_files.is_state_dir(Path(local)):
            log.warning("%s was not copied, since it holds a server's token and store", local)
            continue
        member = tarfile.TarInfo("/".join((name, *path)))
        member.type, member.mode, member.mtime = kind, status.st_mode, int(status.st_mtime)
        if is_directory:
            selection.enter(Path(local), path)
            names = sorted(os.listdir(local), reverse=True)
            unvisited += [(os.path.join(local, each), (*path, each)) for each in names]
        elif kind == tarfile.SYMTYPE:
            member.linkname = os.readlink(local)
        elif kind == tarfile.REGTYPE and status.st_nlink > 1:
            first = first_names.setdefault((status.st_dev, status.st_ino), member.name)
            if first != member.name:
                member.type, member.linkname = tarfile.LNKTYPE, first
        if member.name != ".":  # an existing target directory keeps its mode
            entries.append((member, local))
    return entries


def archive(entries: Iterable[Entry]) -> Iterator[bytes]:
    pending = bytearray()
    for part in _parts(entries):
        pending += part
        while len(pending) >= CHUNK_BYTES:
            yield bytes(memoryview(pending)[:CHUNK_BYTES])
            del pending[:CHUNK_BYTES]
    yield bytes(pending)


def _parts(entries: Iterable[Entry]) -> Iterator[bytes]:
    for member, local in entries:
        if not member.isreg():
            yield member.tobuf(tarfile.GNU_FORMAT)
            continue
        with open(local, "rb", buffering=0) as file:
            member.size = left = os.fstat(file.fileno()).st_size
            yield member.tobuf(tarfile.GNU_FORMAT)
            while left:
                if not (data := file.read(min(left, CHUNK_BYTES))):
                    raise CommandFailed(f"{local} shrank while it was being copied")
                left -= len(data)
                yield data
        yield bytes(-member.size % tarfile.BLOCKSIZE)
    yield bytes(tarfile.RECORDSIZE)
