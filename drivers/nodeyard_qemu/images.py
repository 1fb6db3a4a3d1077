"""Image files: the versions that Nodeyard uploads, and the hosts' cached copies of any image."""

import hashlib
import os
import re
import shutil
import stat
from collections.abc import Iterable, Sequence
from contextlib import suppress
from pathlib import Path

from pydantic import BaseModel

from nodeyard.sdk import (
    Context,
    Image,
    ImageUploader,
    LaunchSpec,
    NotFound,
    Rejected,
    Segment,
    UploadSpec,
)
from nodeyard_qemu import tasks
from nodeyard_qemu.hypervisor import Hypervisor
from nodeyard_qemu.records import digest

_COPY_SECONDS = 7200.0


class _Upload(BaseModel):
    tags: dict[str, str]
    checksum: str | None = None


class QemuUploader(ImageUploader):
    """Keeps each version on the server's machine. A host gets its copy when a VM first needs it."""

    def start(self, spec: UploadSpec) -> str:
        directory = _directory(self.context, spec.name)
        directory.mkdir(0o700, parents=True)
        _write(directory, _Upload(tags=dict(spec.tags)))
        return spec.name

    def send(self, upload_id: str, segment: Segment) -> str:
        checksum = hashlib.sha256()
        with (_directory(self.context, upload_id) / "image").open("wb") as file:
            for chunk in segment.chunks():
                file.write(chunk)
                checksum.update(chunk)
            file.flush()
            os.fsync(file.fileno())
        return checksum.hexdigest()

    def finish(self, upload_id: str, receipts: Sequence[str | None]) -> str:
        directory = _directory(self.context, upload_id)
        _write(directory, _Upload(tags=_read(directory).tags, checksum=receipts[0]))
        return upload_id

    def list_images(self) -> Iterable[Image]:
        for record in sorted(self.context.state_dir.glob("uploads/*/record")):
            with suppress(FileNotFoundError):  # it was deleted meanwhile
                upload = _read(record.parent)
                usable = upload.checksum is not None
                yield Image(id=record.parent.name, usable=usable, **upload.model_dump())

    def delete_image(self, image_id: str) -> None:
        directory = _directory(self.context, image_id)
        with suppress(FileNotFoundError):
            (directory / "image").unlink(missing_ok=True)  # first, so that it cannot be left over
            shutil.rmtree(directory)


def _directory(context: Context, image_id: str) -> Path:
    if not re.fullmatch(r"[A-Za-z0-9][A-Za-z0-9._-]*", image_id):
        raise NotFound(f"there is no image {image_id!r}")
    return context.state_dir / "uploads" / image_id


def _read(directory: Path) -> _Upload:
    return _Upload.model_validate_json((directory / "record").read_bytes())


def _write(directory: Path, upload: _Upload) -> None:
    with (directory / "draft").open("w") as draft:
        print(upload.model_dump_json(), file=draft, flush=True)
        os.fsync(draft.fileno())
    os.replace(draft.name, directory / "record")


class ImageFile:
    """The file that a launch boots. VMs use a copy, so it can be replaced while they run."""

    def __init__(self, spec: LaunchSpec, context: Context) -> None:
        uploaded = spec.image_id and _directory(context, spec.image_id) / "image"
        self._path: Path = uploaded or spec.options.path
        self._context = context
        try:
            facts = self._path.stat()
        except OSError as error:
            raise Rejected(f"cannot read the image {self._path}: {error.strerror}") from None
        if not stat.S_ISREG(facts.st_mode):
            raise Rejected(f"the image {self._path} is not a file")
        self._size = facts.st_size
        self.key = digest(str(self._path), facts.st_ino, facts.st_size, facts.st_mtime_ns)

    def is_on(self, host: Hypervisor) -> bool:
        """Say whether the host has a copy. If it has none, start making one."""
        if host.run("has-image", self.key):
            return True
        task = (self._context, host.location.id, self.key)
        tasks.poll(self._context, task, lambda: self._copy_to(host))
        return False

    def _copy_to(self, host: Hypervisor) -> None:
        try:
            with self._path.open("rb") as file:
                size = str(self._size)
                host.shell.run("add-image", self.key, size, timeout=_COPY_SECONDS, stdin=file)
        except (Rejected, PermissionError, FileNotFoundError) as error:
            raise Rejected(f"the image {self._path} cannot be used: {error}") from None
