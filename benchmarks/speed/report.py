"""The figures as Markdown tables, and the plot of growth."""

from collections.abc import Iterable, Sequence
from pathlib import Path

from benchmarks.speed.scenarios import Figures

Results = dict[str, dict[str, Figures]]
"""By who was measured, then by scenario."""

SIZES = (0, 1_000, 10_000, 100_000)
STORES = ("SQLite", "etcd")
_BESIDE_THE_PEER = (
    ("Lease a warm node, median ms", "warm", "p50_ms"),
    ("Lease with none ready, median ms", "cold", "p50_ms"),
    ("1,000 requests at once, s", "burst", "wall_s"),
    ("CPU in that burst, s", "burst", "cpu_s"),
    ("Memory in that burst, MB", "burst", "peak_mb"),
    ("Cycles a second at a limit of 100", "churn", "cycles_per_s"),
)
_GROWTH = {
    "burst_cpu_ms": "Burst, CPU ms a request",
    "burst_ms": "Burst, ms a request",
    "p50_ms": "Warm lease, median ms",
    "p99_ms": "Warm lease, 99th percentile ms",
    "peak_mb": "Peak memory, MB",
    "restart_s": "Restart, s",
    "threads": "Threads",
}


def show(results: Results) -> None:
    def figure(who: str, scenario: str, name: str) -> float | None:
        return results.get(who, {}).get(scenario, {}).get(name)

    rows, peers = [], ("shipped", "patched")
    for title, *place in _BESIDE_THE_PEER:
        ours, theirs = figure("SQLite", *place), [figure(each, *place) for each in peers]
        power = -1 if place[0] == "churn" else 1
        ratios = [ours and each and (each / ours) ** power for each in theirs]
        rows.append((title, ours, figure("etcd", *place), *theirs, *ratios))
    _table(("", *STORES, *(f"Nodepool {p}" for p in peers), *(f"Lead on {p}" for p in peers)), rows)
    for store in filter(results.__contains__, STORES):
        _table(
            (f"Nodes held, on {store}", *(f"{size:,}" for size in SIZES)),
            [(t, *(figure(store, f"fleet {n}", key) for n in SIZES)) for key, t in _GROWTH.items()],
        )
        others = (
            (scenario, name, value)
            for scenario, figures in results[store].items()
            for name, value in figures.items()
            if not scenario.startswith(("fleet", "cold", "burst", "churn"))
        )
        _table((f"On {store}", "Figure", "Value"), others)


def _table(head: Sequence[str], rows: Iterable[Sequence[object]]) -> None:
    def text(cell: object) -> str:
        if isinstance(cell, int | float):
            return f"{cell:,.0f}" if cell >= 100 else f"{cell:.3g}"
        return str(cell or "")

    print()
    for row in (head, ["---"] * len(head), *rows):
        print(f"| {' | '.join(map(text, row))} |")


def plot(results: Results, path: Path) -> None:
    from matplotlib import rc_context
    from matplotlib.figure import Figure

    figure = Figure(figsize=(10, 2.8), layout="constrained")
    shown = ("burst_cpu_ms", "p50_ms", "p99_ms", "peak_mb")
    for axes, key in zip(figure.subplots(1, len(shown)), shown, strict=True):
        for store, marker in zip(STORES, "os", strict=True):
            found = {n: results.get(store, {}).get(f"fleet {n}") for n in SIZES[1:]}
            if points := {n: figures[key] for n, figures in found.items() if figures}:
                axes.plot(list(points), list(points.values()), marker=marker, label=store)
        axes.set(xscale="log", xlabel="nodes", ylim=(0, axes.get_ylim()[1] * 1.1))
        axes.set_title(_GROWTH[key], fontsize=10)
        axes.set_xticks(SIZES[1:], [f"{size:,}" for size in SIZES[1:]])
        axes.spines[["top", "right"]].set_visible(False)
    figure.axes[0].legend(frameon=False)
    with rc_context({"svg.fonttype": "none", "svg.hashsalt": "growth"}):
        figure.savefig(path, metadata={"Date": None})
