"""Image files waiting to be uploaded, in one folder per version under the state directory."""

import os
import re
import secrets
from collections.abc import Collection
from pathlib import Path

from nodeyard.engine.state.calls import ImageFile
from nodeyard.runtime.logs import log
from nodeyard.util import disk_formats
from nodeyard.util.files import remove_tree

# Only folders named like this are deleted, since users may keep their own images here.
_MANAGED_FOLDER = re.compile(r"added-[0-9a-f]{16}|build-[0-9a-z]+-[0-9]+")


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
        """Validate the folder's image file and describe it. Raises BadImage."""
        status = disk_formats.check_file(self.path(folder), image_format)
        return ImageFile(folder=folder, size=status.st_size, stamp=status.st_mtime_ns)

    def is_unchanged(self, file: ImageFile) -> bool:
        try:
            status = self.path(file.folder).stat()
        except OSError:
            return False
        return (status.st_size, status.st_mtime_ns) == (file.size, file.stamp)

    def discard(self, folder: str) -> None:
        """Delete the folder. If that fails, as on a leftover mount, the next start retries."""
        try:
            remove_tree(self._directory / folder)
        except OSError as error:
            log.warning("%s was not removed: %s", self._directory / folder, error)

    def discard_all_but(self, folders: Collection[str | None]) -> None:
        for path in self._directory.glob("*/"):
            if _MANAGED_FOLDER.fullmatch(path.name) and path.name not in folders:
                self.discard(path.name)
