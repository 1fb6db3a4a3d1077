"""A page of charts that stands alone: it has no script, and loads nothing."""

import math
from collections import defaultdict
from collections.abc import Callable, Iterator, Mapping, Sequence
from datetime import UTC, datetime
from html import escape

from nodeyard.model.usage_records import Phase
from nodeyard.model.usage_totals import DAY, HOUR, Totals
from nodeyard.replay.results import Result
from nodeyard.util.text import printable
from nodeyard.util.units import format_duration

_WIDTH, _HEIGHT, _LEFT, _TOP, _BOTTOM, _RIGHT = 1000, 190, 64, 10, 24, 12
_TIME_TICKS = (1, 5, 15, 60, 300, 900, HOUR, 3 * HOUR, 12 * HOUR, DAY, 2 * DAY, 7 * DAY, 28 * DAY)
_STYLE = """
:root { color-scheme: light dark; font: 14px/1.45 system-ui, sans-serif; }
body { max-width: 84rem; margin: 1.5rem auto; padding: 0 1rem; }
h1 { font-size: 1.3rem; } h2 { font-size: 1rem; margin: 1.5rem 0 0; }
p, li { color: GrayText; margin: 0.2rem 0; }
div { overflow-x: auto; }
table { border-collapse: collapse; font-variant-numeric: tabular-nums; }
th, td { padding: 0.25rem 0.55rem; text-align: right; white-space: nowrap; }
th { font-size: 0.76rem; font-weight: 500; color: GrayText; }
td { border-top: 1px solid #8884; } .name { text-align: left; }
svg { width: 100%; min-width: 40rem; } text { font-size: 12px; fill: GrayText; }
line { stroke: #8884; } path { fill: none; stroke: var(--c); stroke-width: 1.4; }
span { margin-right: 1.2rem; } span::before { content: "\\2501\\a0"; color: var(--c); }
.c0 { --c: #3b73d9; } .c1 { --c: #e0702f; } .c2 { --c: #1f9d61; }
.c3 { --c: #a45bd6; } .c4 { --c: #d63f6f; } .c5 { --c: #8a8a2a; }
"""

Line = Sequence[float | None]


def page(title: str, results: Sequence[Result], rows: Sequence[Mapping[str, object]]) -> str:
    """`rows` make the table of figures above the charts."""
    step, since = results[0].step, results[0].since
    until = max(each.until for each in results)
    times = [number * step for number in range(int(since // step), round(until / step))]
    times = times or [since // step * step]  # a last step that has hardly begun would only mislead

    def chart(heading: str, text: str, lines: Sequence[Line], shown: Callable[[float], str]) -> str:
        names = (
            f'<span class="c{n}">{_text(each.config)}</span>' for n, each in enumerate(results)
        )
        legend = f"<p>{''.join(names)}</p>" if len(lines) > 1 else ""
        svg = _svg(heading, times, lines, shown)
        return f"<h2>{heading}</h2><p>{text}</p>{legend}<div>{svg}</div>"

    def lines(value: Callable[[Totals, float], float | None]) -> list[Line]:
        return [
            [value(each.timeline.get(t, Totals()), _covered(each, t)) for t in times]
            for each in results
        ]

    demand = lines(lambda totals, seconds: totals.leases * HOUR / seconds)[:1]
    sizes = [list(_mean_sizes(each, times)) for each in results]
    idle = lines(lambda totals, seconds: totals.seconds.get(Phase.IDLE, 0.0) / seconds)
    warm = lines(lambda totals, _: totals.warm / totals.leases if totals.leases else None)
    waits = lines(lambda totals, _: totals.wait(95))
    notes = (
        f"<li>{_text(each.config)}: {_text(note)}</li>" for each in results for note in each.notes
    )
    parts = (
        '<!doctype html><html lang="en"><meta charset="utf-8">',
        '<meta name="viewport" content="width=device-width, initial-scale=1">',
        f"<title>{_text(title)}</title><style>{_STYLE}</style><h1>{_text(title)}</h1>",
        f"<p>Times are in UTC, and each point covers {format_duration(step)}. In the table, "
        "BUSY to DELETING are in node-hours.</p>",
        f"<div>{_table(rows)}</div><ul>{''.join(notes)}</ul>",
        chart("Demand", "Leases an hour.", demand, _number),
        chart("Pool size", "The warm nodes that the pools should have.", sizes, _number),
        chart("Idle nodes", "The nodes that are ready and not leased.", idle, _number),
        chart("Warm starts", "The share of leases that need no boot.", warm, "{:.0%}".format),
        chart("Waits", "The 95th percentile of the wait.", waits, format_duration),
        "</html>\n",
    )
    return "\n".join(parts)


def _text(value: object) -> str:
    return escape(printable(str(value)))


def _number(value: float) -> str:
    return f"{value:,g}"


def _covered(result: Result, time: float) -> float:
    """The first and the last step reach outside the period."""
    return max(min(time + result.step, result.until) - max(time, result.since), 0.001)


def _table(rows: Sequence[Mapping[str, object]]) -> str:
    names = list(rows[0])[: list(rows[0]).index("LEASES")]
    shown = [key for key in rows[0] if any(row[key] is not None for row in rows)]

    def line(tag: str, cells: Mapping[str, object]) -> str:
        kinds = {key: ' class="name"' * (key in names) for key in shown}
        texts = {key: "-" if cells[key] is None else _text(cells[key]) for key in shown}
        return f"<tr>{''.join(f'<{tag}{kinds[k]}>{texts[k]}</{tag}>' for k in shown)}</tr>"

    body = "".join(line("td", row) for row in rows)
    return f"<table>{line('th', {key: key for key in shown})}{body}</table>"


def _mean_sizes(result: Result, times: Sequence[float]) -> Iterator[float]:
    seconds: defaultdict[float, float] = defaultdict(float)
    for changes in result.pool_sizes.values():
        ends = [*(time for time, _ in changes[1:]), result.until]
        for (start, size), end in zip(changes, ends, strict=True):
            at = max(start, result.since)
            while at < end:
                begun = at // result.step * result.step
                following = min(begun + result.step, end)
                seconds[begun] += size * (following - at)
                at = following
    return (seconds[time] / _covered(result, time) for time in times)


def _svg(
    name: str, times: Sequence[float], lines: Sequence[Line], shown: Callable[[float], str]
) -> str:
    most = max((value or 0.0 for line in lines for value in line), default=0.0) or 1.0
    scale = 10.0 ** math.floor(math.log10(most / 4))
    tick = next(
        each * scale for each in (1, 1.5, 2, 2.5, 3, 4, 6, 10) if 4 * each * scale >= most - 1e-9
    )
    span = max(times[-1] - times[0], 1.0)

    def x(time: float) -> str:
        return f"{_LEFT + (time - times[0]) / span * (_WIDTH - _LEFT - _RIGHT):.1f}"

    def y(value: float) -> str:
        return f"{_TOP + (1 - value / (4 * tick)) * (_HEIGHT - _TOP - _BOTTOM):.1f}"

    parts = [f'<svg viewBox="0 0 {_WIDTH} {_HEIGHT}" role="img" aria-label="{name}">']
    for value in (number * tick for number in range(5)):
        parts.append(f'<line x1="{_LEFT}" x2="{_WIDTH - _RIGHT}" y1="{y(value)}" y2="{y(value)}"/>')
        place = f'x="{_LEFT - 8}" y="{y(value)}" dy="4" text-anchor="end"'
        parts.append(f"<text {place}>{shown(value)}</text>")
    gap = next((each for each in _TIME_TICKS if span / each <= 10), 364 * DAY)
    form = (
        "%d %b %Y"
        if gap > 7 * DAY
        else "%a %d %b"
        if gap >= DAY
        else "%a %H:%M"
        if gap >= 60
        else "%X"
    )
    for number in range(math.ceil(times[0] / gap), math.floor((times[-1] - span / 30) / gap) + 1):
        label = datetime.fromtimestamp(number * gap, UTC).strftime(form)
        place = f'x="{x(number * gap)}" y="{_HEIGHT - 6}" text-anchor="middle"'
        parts.append(f"<text {place}>{label}</text>")
    for number, line in enumerate(lines):
        points = [f"{x(t)},{y(v)}" for t, v in zip(times, line, strict=True) if v is not None]
        if points:
            parts.append(f'<path class="c{number}" d="M{" ".join(points)}h.5"/>')
    return "".join([*parts, "</svg>"])
