"""The files of versions that have yet to be sent: one folder each, in the state directory."""

import os
import re
import secrets
import shutil
from collections.abc import Collection
from pathlib import Path

from nodeyard import diskformats
from nodeyard.engine.calls import ImageFile

# The state directory may be one where people keep images of their own.
_OURS = re.compile(r"added-[0-9a-f]{16}|build-[0-9a-z]+-[0-9]+")


class ImageFiles:
    def __init__(self, state_dir: Path) -> None:
        self._directory = state_dir.absolute() / "images"

    def path(self, folder: str) -> Path:
        return self._directory / folder / "image"

    def log_of(self, image: str) -> Path:
        return self._directory / f"{image}.log"

    def new_folder(self, name: str | None = None) -> str:
        folder = name or f"added-{secrets.token_hex(8)}"
        self._directory.mkdir(mode=0o700, parents=True, exist_ok=True)
        self.path(folder).parent.mkdir()
        return folder

    def link(self, folder: str, source: Path) -> None:
        """Refer to a file without copying it. A hard link outlasts the removal of the file."""
        try:
            os.link(source.resolve(), self.path(folder))
        except OSError:
            self.path(folder).symlink_to(source.resolve())

    def checked(self, folder: str, image_format: str) -> ImageFile:
        """Raises BadImage."""
        status = diskformats.check_file(self.path(folder), image_format)
        return ImageFile(folder=folder, size=status.st_size, stamp=status.st_mtime_ns)

    def is_unchanged(self, file: ImageFile) -> bool:
        try:
            status = self.path(file.folder).stat()
        except OSError:
            return False
        return (status.st_size, status.st_mtime_ns) == (file.size, file.stamp)

    def discard(self, folder: str) -> None:
        shutil.rmtree(self._directory / folder, ignore_errors=True)

    def discard_all_but(self, folders: Collection[str | None]) -> None:
        for path in self._directory.glob("*/"):
            if _OURS.fullmatch(path.name) and path.name not in folders:
                self.discard(path.name)
