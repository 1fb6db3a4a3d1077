"""Turns Nodepool's names into names that are valid and unique in Nodeyard."""

import re
import unicodedata
from collections.abc import Iterable, Sequence

from nodeyard.config.nodepool.values import Value
from nodeyard.util import limits
from nodeyard.util.text import quote


def choose(wanted: Sequence[str], taken: Iterable[str] = ()) -> list[str]:
    """Return a distinct name for each one wanted. Names that are already valid choose first."""
    used = set(taken)
    chosen: dict[int, str] = {}
    for position, name in enumerate(wanted):
        if name == _sanitized(name) and name not in used:
            chosen[position] = name
            used.add(name)
    counts: dict[str, int] = {}
    for position, given in enumerate(wanted):
        if position not in chosen:
            stem = name = _sanitized(given)
            while name in used:
                counts[stem] = counts.get(stem, 1) + 1
                suffix = f"-{counts[stem]}"
                name = stem[: limits.NAME_LENGTH - len(suffix)] + suffix
            chosen[position] = name
            used.add(name)
    return [chosen[position] for position in range(len(wanted))]


def rename(entries: Sequence[tuple[str, Value]], taken: Iterable[str] = ()) -> list[str]:
    """Call `choose`, and add a note to each entry whose name changes."""
    names = choose([wanted for wanted, _ in entries], taken)
    for name, (wanted, entry) in zip(names, entries, strict=True):
        if name != wanted:
            why = "is taken" if wanted == _sanitized(wanted) else "is not a valid name"
            entry.note(f"renamed to '{name}', since {quote(wanted)} {why}")
    return names


def _sanitized(name: str) -> str:
    bare = "".join(c for c in unicodedata.normalize("NFKD", name) if not unicodedata.combining(c))
    plain = re.sub(r"[^A-Za-z0-9._-]+", "-", bare).lstrip("._-")
    return plain[: limits.NAME_LENGTH].rstrip("._-") or "unnamed"
