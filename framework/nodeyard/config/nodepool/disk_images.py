"""Converts Nodepool's disk images, and writes the commands that build them."""

import re
import shlex
from typing import Any

from nodeyard.config.nodepool import amounts
from nodeyard.config.nodepool.drafts import Draft
from nodeyard.config.nodepool.values import Value
from nodeyard.config.settings import ImageSettings
from nodeyard.util import limits

# Nodepool's defaults.
_USER = "zuul"
_FORMAT = "qcow2"
_BUILD_SECONDS, _REBUILD_SECONDS = 8 * 3600, 24 * 3600
_OUTPUT = '"$NODEYARD_OUTPUT"'


class DiskImages:
    def __init__(self, root: Value) -> None:
        self._root = root
        self.entries = root["diskimages"].named()
        self._used: set[str] = set()

    def user(self, name: str) -> tuple[str, Value]:
        origin = _nearest(self._lineage(name), "username")
        return (origin.text() or _USER, origin) if origin else (_USER, self._root)

    def convert(
        self, name: str, user: Value, providers: dict[str, Value], formats: tuple[str, ...]
    ) -> dict[str, Any]:
        """Convert an image. `user` is a value that refers to it, and `providers` receive it.

        If one of them takes only certain formats, those are `formats`.
        """
        lineage = self._lineage(name)
        self._used.update(entry["name"].text() or "" for entry in lineage)
        image = Draft(lineage[0] if lineage else user)
        image.put("providers", list(providers), user)
        timeouts = (provider["image-upload-timeout"] for provider in providers.values())
        longest = max(timeouts, key=lambda timeout: timeout.number() or 0)
        image.put("upload-timeout", amounts.duration(longest.number()), longest)
        _take_format(image, lineage)
        if formats and image.values.get("format", _FORMAT) not in formats:
            image.put("format", formats[0], user)
            image.entry.note(f"its format is now {formats[0]}, which one of its providers needs")
        abstract = [entry["abstract"].flag() for entry in lineage]
        if not any(abstract[:1]):
            self._take_build(image, name, lineage)
        if "build" not in image.values:
            image.entry.note(
                "the file does not say how to build it, so its leases wait until you use "
                "`nodeyard image add`, or give it a `build`"
            )
        image.fit(ImageSettings)
        return image.values

    def leave_out_unused(self) -> None:
        for name, entry in self.entries.items():
            if name not in self._used:
                entry.leave_out("no imported provider uses it")

    def _lineage(self, name: str) -> list[Value]:
        """Return the image's entry, then its parent's, and so on."""
        lineage = [self.entries[name]] if name in self.entries else []
        while lineage and (parent := lineage[-1]["parent"].text()):
            entry, most = self.entries.get(parent), limits.CONFIG_DEPTH
            if entry is None:
                lineage[-1]["parent"].leave_out("there is no such disk image")
                break
            if entry in lineage or len(lineage) > most:
                lineage[-1]["parent"].leave_out(f"its parents form a cycle, or exceed {most}")
                break
            lineage.append(entry)
        return lineage

    def _take_build(self, image: Draft, name: str, lineage: list[Value]) -> None:
        elements = [word for entry in reversed(lineage) for word in _words(entry["elements"])]
        program = _nearest(lineage, "dib-cmd")
        if not elements and not program:
            return
        kind = image.values.get("format", _FORMAT)
        call = (_words(program) if program else []) or ["disk-image-create"]
        call += ["-x", "-t", kind, "--no-tmpfs"]
        call += ["--qemu-img-options", "compat=0.10"] if kind == "qcow2" else []
        lines = [*self._variables(name, lineage), f"{shlex.join(call)} -o {_OUTPUT}"]
        lines += [f"  {shlex.join(elements[n : n + 4])}" for n in range(0, len(elements), 4)]
        image.put("build", " \\\n".join(lines) + "\n", image.entry["elements"])
        image.fit(ImageSettings)
        if "build" not in image.values:
            return
        image.entry.note(
            "it is built on the server, in one `format`; check that against `image_format` in "
            "clouds.yaml"
        )
        _take_seconds(image, "build-timeout", lineage, _BUILD_SECONDS)
        # A child image cannot undo its parent's pause.
        pauses = [entry["pause"] for entry in lineage if entry["pause"].flag()]
        if pauses:
            pauses[0].note("the image gets no `rebuild-age`, so only `image build` builds it")
        else:
            _take_seconds(image, "rebuild-age", lineage, _REBUILD_SECONDS)

    def _variables(self, name: str, lineage: list[Value]) -> list[str]:
        release = _nearest(lineage, "release")
        texts = {
            "DIB_RELEASE": release.text() if release else None,
            "DIB_IMAGE_NAME": name,
            "ELEMENTS_PATH": self._root["elements-dir"].text(),
        }
        for entry in reversed(lineage):
            for key, value in entry["env-vars"].pairs():
                if re.fullmatch(r"[A-Za-z_][A-Za-z0-9_]*", key):
                    texts[key] = value.text() if value else ""
                else:
                    value.leave_out("a shell takes no variable of this name")
        quoted = {key: shlex.quote(text) for key, text in texts.items() if text is not None}
        return [f"{key}={text}" for key, text in ({"DIB_IMAGE_FILENAME": _OUTPUT} | quoted).items()]


def _take_format(image: Draft, lineage: list[Value]) -> None:
    origin = _nearest(lineage, "formats")
    if not origin or not (formats := origin.texts()):
        return
    for kind in () if _FORMAT in formats else dict.fromkeys(formats):
        if "format" not in image.values:
            image.put("format", kind, origin)
            image.fit(ImageSettings)
    if len(formats) > 1:
        origin.note(f"an image has one format, which is {image.values.get('format', _FORMAT)}")


def _take_seconds(image: Draft, key: str, lineage: list[Value], default: int) -> None:
    """Copy a duration. Nodepool treats 0 as if the key were absent."""
    given = [entry[key] for entry in lineage if entry[key].number()]
    origin = given[0] if given else image.entry[key]
    image.put(key, amounts.duration(origin.number() or default), origin)


def _nearest(lineage: list[Value], key: str) -> Value | None:
    """Return the nearest ancestor's value, and mark the ones that it overrides as used."""
    given = [entry[key] for entry in lineage if entry[key]]
    for overridden in given[1:]:
        overridden.data()
    return given[0] if given else None


def _words(value: Value) -> list[str]:
    """Split into words as a shell would. Nodepool does the same, and runs no shell."""
    try:
        return shlex.split(" ".join(value.texts()))
    except ValueError:
        value.leave_out("a quotation mark is not closed")
        return []
