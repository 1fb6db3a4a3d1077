"""Parses volume bindings: `SOURCE:DESTINATION[:FLAGS[:SIZE[:four I/O quotas]]]`."""

import functools
from dataclasses import dataclass, replace
from typing import Any

from nodeyard.placement import fields
from nodeyard.placement.errors import Malformed
from nodeyard.util import limits
from nodeyard.util.text import quote

AUTO = "AUTO"

_FORM = "SOURCE:DESTINATION[:FLAGS[:SIZE]], such as AUTO:/data:rw:100GiB"


@dataclass(frozen=True, slots=True)
class Binding:
    source: str
    destination: str
    flags: str
    size: int
    quotas: tuple[int, ...]
    """The four I/O quotas, if any. They are passed to the container runtime, and not reserved."""

    @property
    def monopoly(self) -> bool:
        return "m" in self.flags

    def __str__(self) -> str:
        figures = map(str, (self.size, *self.quotas))
        return ":".join((self.source, self.destination, self.flags, *figures))

    def on(self, device: str, size: int) -> "Binding":
        """Return the binding on a chosen device, in the form that the container runtime takes."""
        flags = self.flags.replace("m", "") or "rw"
        return replace(self, source=device, flags=flags, size=size)


@functools.lru_cache(maxsize=4_096)
def parse(text: str) -> Binding:
    parts = text.split(":")
    if len(parts) not in (2, 3, 4, 8):
        raise Malformed((), f"{quote(text)} is not a binding; write {_FORM}")
    source, destination, flags, size = [*parts, "", ""][:4]
    source = AUTO if source.upper() in ("", AUTO) else source
    if not destination.startswith("/"):
        raise Malformed((), f"the destination {quote(destination)} must start with /")
    letters = set(flags or "rw")
    if letters - {*"rwom"} or ("o" in letters and ("r" in letters) == ("w" in letters)):
        raise Malformed((), f"the flags {quote(flags)} are unknown; use rw, ro or wo, and m")
    quotas = tuple(fields.whole_size(part or 0) for part in parts[4:])
    binding = Binding(
        source,
        destination,
        "".join(letter for letter in "rwom" if letter in letters),
        fields.whole_size(size or 0),
        quotas if any(quotas) else (),
    )
    if binding.monopoly and source != AUTO:
        raise Malformed((), "a monopoly needs the source AUTO")
    return binding


def read_bindings(value: Any) -> dict[str, Binding]:
    """Parse a list of bindings, and return them by destination."""
    fields.at_most(len(fields.sequence(value)), limits.BINDINGS, "bindings")
    found: dict[str, Binding] = {}
    for index, item in enumerate(value):
        with fields.inside(index):
            binding = parse(fields.text(item))
            if binding.destination in found:
                raise Malformed((), f"the destination {quote(binding.destination)} is bound twice")
            found[binding.destination] = binding
    return found
