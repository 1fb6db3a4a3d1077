"""Adding up a period of the usage history, in groups."""

from collections.abc import Iterable, Sequence

from nodeyard.engine.state.errors import Refused
from nodeyard.engine.usage.reading import tenant_of
from nodeyard.model import usage_blocks
from nodeyard.model.usage_blocks import BlockId
from nodeyard.model.usage_records import NodeUse, Payer, UsageBlock, Use
from nodeyard.model.usage_totals import (
    DAY,
    HOUR,
    Sources,
    Subtotal,
    Totals,
    clipped,
    sources_of,
    split,
)
from nodeyard.util import limits
from nodeyard.util.text import quote, suggestion

NOT_KEPT, WARM_POOLS = "(not kept)", "(warm pools)"
METADATA = "metadata."
STEPS = {"day": DAY, "hour": HOUR}
_NAMES = ("tenant", "label", "provider", "token", *STEPS)

Group = tuple[str | float | None, ...]
"""A value for each name in `by`. That of a day or an hour is the time at which it begins."""


class Report:
    def __init__(self, by: Sequence[str], since: float, until: float, step: float = 0) -> None:
        """A `step` replaces the length of a day or an hour."""
        self.by, self.since, self.until = by, since, until
        self.total = Totals()
        self.groups: dict[Group, Totals] = {}
        self._step = step or min((STEPS[name] for name in by if name in STEPS), default=0)

    def add_block(self, block_id: BlockId, block: UsageBlock) -> None:
        if block_id.kind == "details":
            self.add_uses(usage_blocks.unpack_details(block))
        else:
            self.add_subtotals(block_id, usage_blocks.unpack_totals(block))

    def add_uses(self, uses: Iterable[Use]) -> None:
        for use in uses:
            if isinstance(use, NodeUse):
                inside: Use | None = clipped(use, self.since, self.until)
            else:
                inside = use if self.since <= use.time < self.until else None
            if inside is None:
                continue
            self.total.count(inside)
            for part in split(inside, self._step) if self._step else (inside,):
                for totals in self._totals_for(part.time, sources_of(part), part.payer):
                    totals.count(part)

    def add_subtotals(self, block: BlockId, subtotals: Iterable[Subtotal]) -> None:
        tenant, time = tenant_of(block.tenant), None if 0 < self._step < DAY else block.day * DAY
        for each in subtotals:
            payer = Payer(tenant=tenant, token=each.token, lacks_metadata=tenant is not None)
            for totals in (self.total, *self._totals_for(time, each.sources, payer)):
                totals.add(each.totals)

    def _totals_for(self, time: float | None, sources: Sources, payer: Payer) -> list[Totals]:
        """A lease with several labels or providers counts once in each of their groups."""
        groups = {tuple([self._value(n, time, each, payer) for n in self.by]) for each in sources}
        for group in groups:
            if group not in self.groups:
                if len(self.groups) >= limits.USAGE_GROUPS:
                    cause = f"there are more than the limit of {limits.USAGE_GROUPS:,} groups"
                    raise Refused("too-large", f"{cause}; ask for a shorter period or one tenant")
                self.groups[group] = Totals()
        return [self.groups[group] for group in groups]

    def _value(
        self, name: str, time: float | None, source: tuple[str, str | None], payer: Payer
    ) -> str | float | None:
        match name:
            case "tenant":
                return payer.tenant
            case "label":
                return source[0] or None
            case "provider":
                return source[1]
            case "token":
                return payer.token if payer.tenant else WARM_POOLS
            case "day" | "hour":
                return NOT_KEPT if time is None else time // self._step * self._step
        missing = NOT_KEPT if payer.lacks_metadata else None if payer.tenant else WARM_POOLS
        return (payer.metadata or {}).get(name.removeprefix(METADATA), missing)


def check_names(by: Sequence[str]) -> None:
    for name in by:
        if name not in _NAMES and not (name.startswith(METADATA) and name != METADATA):
            hint = suggestion(name, [*_NAMES, f"{METADATA}KEY"])
            raise Refused("invalid-request", f"usage cannot be grouped by {quote(name)}{hint}")
    if len(by) > limits.USAGE_NAMES:
        message = f"usage can be grouped by at most {limits.USAGE_NAMES} names at once"
        raise Refused("invalid-request", message)
    if STEPS.keys() <= set(by):
        raise Refused("invalid-request", "usage is grouped by day or by hour, and not by both")


def needs_details(by: Sequence[str]) -> bool:
    return any(name == "hour" or name.startswith(METADATA) for name in by)
