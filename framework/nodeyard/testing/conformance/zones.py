"""Chooses the zone of each of the kit's launches, and learns how much each zone holds."""

import math
from collections import Counter
from collections.abc import Sequence


class Zones:
    """The zones for one label. A provider without zones has the one zone None."""

    def __init__(self, names: Sequence[str]) -> None:
        zones: list[str | None] = [*names] or [None]
        self._room = dict.fromkeys(zones, math.inf)
        self._chosen = Counter[str | None]()
        self.filled = Counter[str | None]()
        """How many instances each zone has taken since the last `empty`."""

    @property
    def room(self) -> float:
        return sum(self._room.values())

    def with_room(self) -> tuple[str, ...]:
        return tuple(zone for zone, room in self._room.items() if zone and room)

    def choose(self) -> str | None:
        """Return the first zone with room. If none has any, the case may be testing the refusal."""
        free = (zone for zone, room in self._room.items() if self._chosen[zone] < room)
        zone = next(free, next(iter(self._room)))
        self._chosen[zone] += 1
        return zone

    def mark_full(self, zone: str | None) -> bool:
        """Note that the zone takes no more than it has. Return False if that is nothing new."""
        if not self._room.get(zone):
            return False
        self._room[zone] = min(self._room[zone] - 1, self.filled[zone])
        return True

    def empty(self) -> None:
        self._chosen.clear()
        self.filled.clear()
