"""A volume binding: `SOURCE:DESTINATION[:FLAGS[:SIZE[:four I/O quotas]]]`."""

import functools
from dataclasses import dataclass, replace
from typing import Any

from nodeyard import limits
from nodeyard.placement import values
from nodeyard.placement.errors import Malformed, Place
from nodeyard.text import quote

AUTO = "AUTO"

_FORM = "SOURCE:DESTINATION[:FLAGS[:SIZE]], such as AUTO:/data:rw:100GiB"


@dataclass(frozen=True, slots=True)
class Binding:
    source: str
    destination: str
    flags: str
    size: int
    quotas: tuple[int, ...]
    """Empty, or the four I/O quotas. They go to the runtime, and are not booked."""

    @property
    def monopoly(self) -> bool:
        return "m" in self.flags

    def __str__(self) -> str:
        figures = map(str, (self.size, *self.quotas))
        return ":".join((self.source, self.destination, self.flags, *figures))

    def on(self, device: str, size: int) -> "Binding":
        """Return it as the runtime takes it."""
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
    quotas = tuple(values.whole_size(part or 0, ()) for part in parts[4:])
    binding = Binding(
        source,
        destination,
        "".join(letter for letter in "rwom" if letter in letters),
        values.whole_size(size or 0, ()),
        quotas if any(quotas) else (),
    )
    if binding.monopoly and source != AUTO:
        raise Malformed((), "a monopoly needs the source AUTO")
    return binding


def read_bindings(value: Any, place: Place) -> dict[str, Binding]:
    """Return them by destination."""
    items = values.texts(value, place)
    values.at_most(len(items), limits.BINDINGS, "bindings", place)
    found: dict[str, Binding] = {}
    for index, item in enumerate(items):
        with values.inside(*place, index):
            binding = parse(item)
            if binding.destination in found:
                raise Malformed((), f"the destination {quote(binding.destination)} is bound twice")
            found[binding.destination] = binding
    return found
