"""`nodeyard replay`, which needs no server."""

import sys
from collections.abc import Iterator, Sequence
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import typer
from typer.core import TyperCommand

from nodeyard.cli import output
from nodeyard.cli.failures import BadInput, interrupt_on_signals, reported
from nodeyard.cli.options import AsJson, Quiet, config_path
from nodeyard.cli.progress import ProgressBars
from nodeyard.cli.usage import check_output, figure_cells, print_figures
from nodeyard.util import limits
from nodeyard.util.units import format_duration, format_time, parse_duration

if TYPE_CHECKING:
    from nodeyard.replay.results import Result

_STANDARD = Path("-")
_LONG_WORKLOAD = 2_000


class OptionalFile(TyperCommand):
    """Lets `--html` go without a file, which then means stdout."""

    def parse_args(self, ctx: Any, args: list[str]) -> list[str]:
        following = zip(args, [*args[1:], "--"], strict=False)
        bare = (arg == "--html" and then.startswith("-") and then != "-" for arg, then in following)
        args = [arg + "=-" * is_bare for arg, is_bare in zip(args, bare, strict=True)]
        return super().parse_args(ctx, args)


def replay(
    context: typer.Context,
    file: Annotated[Path, typer.Argument(metavar="WORKLOAD", help="A CSV file, or - for stdin.")],
    configs: Annotated[
        list[Path] | None,
        typer.Option(
            "-c", "--config", metavar="FILE", help="Give it twice to compare two configs."
        ),
    ] = None,
    boot_time: Annotated[
        str | None,
        typer.Option(metavar="DURATION", help="How long every boot takes. Default: as measured."),
    ] = None,
    skip: Annotated[
        str, typer.Option(metavar="DURATION", help="Run this first part, but do not count it.")
    ] = "0s",
    html: Annotated[
        Path | None, typer.Option(metavar="[FILE]", help="Draw charts, to this file or to stdout.")
    ] = None,
    as_json: AsJson = False,
    quiet: Quiet = False,
) -> None:
    """Run a workload through the engine on a virtual clock, and show its waits and its cost.

    It uses the config's limits, tenants, prices and warm pools. It contacts no provider, and
    touches no store.
    """
    from nodeyard.replay import charts
    from nodeyard.util.files import replacing

    with reported():
        paths = configs or [config_path(context, None)]
        if len(paths) > limits.REPLAYED_CONFIGS:
            raise BadInput(f"at most {limits.REPLAYED_CONFIGS} configs can be compared at once")
        if html == _STANDARD and as_json:
            raise BadInput("--json uses stdout, so give --html a file")
        if html:
            check_output(html, ".html")
        if file == _STANDARD:
            file = Path("/dev/stdin")
        boot = None if boot_time is None else _duration("--boot-time", boot_time)
        interrupt_on_signals()
        results = _run(paths, file, boot, _duration("--skip", skip), quiet)
        rows = list(_rows(results))
        if html == _STANDARD:
            sys.stdout.buffer.write(charts.page(f"Replay of {file.name}", results, rows).encode())
        elif html:
            with replacing(html) as target:
                target.write(charts.page(f"Replay of {file.name}", results, rows))
        if as_json:
            found = [each.json() for each in results]
            output.print_json({"configs": found} if found[1:] else found[0])
        elif html != _STANDARD:
            since, until = (format_time(t)[:16].replace("T", " ") for t in _period(results))
            output.say(f"From {since} to {until} UTC. BUSY to DELETING are in node-hours.")
            print_figures(rows)
        for result in results:
            for note in result.notes:
                output.remark(f"{result.config}: {note}" if results[1:] else note)


def _duration(option: str, text: str) -> float:
    try:
        return parse_duration(text, limits.WORKLOAD_SECONDS)
    except ValueError as error:
        raise BadInput(f"{option}: {error}") from None


def _run(
    paths: Sequence[Path], file: Path, boot_time: float | None, skip: float, quiet: bool
) -> list["Result"]:
    from nodeyard.config.loading import load_config
    from nodeyard.engine.state.errors import Refused
    from nodeyard.replay.results import result_of, step_for
    from nodeyard.replay.run import Replay
    from nodeyard.replay.workload import read_workload

    configs, workload = [load_config(path) for path in paths], read_workload(file)
    for name in workload.ignored_columns:
        output.remark(f"{file}: the column {name!r} is ignored")
    arrivals, results = workload.arrivals, []
    if skip > (span := arrivals[-1].time - arrivals[0].time):
        raise BadInput(f"--skip leaves no lease, since the workload spans {format_duration(span)}")
    end = max(each.time + each.duration for each in arrivals)
    step = step_for(end - arrivals[0].time - skip, len(arrivals))
    with ProgressBars(quiet or len(arrivals) < _LONG_WORKLOAD, in_bytes=False) as bars:
        for config in configs:
            name, run = str(config.path), Replay(config, workload, boot_time)
            run.run(partial(bars.show, name, "replaying", total=len(arrivals)))
            try:
                results.append(result_of(run, name, skip, step))
            except Refused:
                most = f"{limits.USAGE_GROUPS:,} tenants or labels"
                raise BadInput(f"{file} has more than the limit of {most}") from None
    return results


def _period(results: Sequence["Result"]) -> tuple[float, float]:
    return results[0].since, max(each.until for each in results)


def _rows(results: Sequence["Result"]) -> Iterator[output.Row]:
    """Each config has a row in each group. A single tenant or label would repeat the total."""
    from nodeyard.model.usage_totals import Totals
    from nodeyard.replay.results import figures

    groups = {"all": [each.total for each in results]}
    for kind, tables in (
        ("tenant", [r.tenants for r in results]),
        ("label", [r.labels for r in results]),
    ):
        names = list(dict.fromkeys(name for table in tables for name in table))
        for name in (
            sorted(names, key=lambda name: name is None) if len([*filter(None, names)]) > 1 else ()
        ):
            title = f"{kind} {name}" if name else "(warm pools)"
            groups[title] = [table.get(name, Totals()) for table in tables]
    for title, all_totals in groups.items():
        for result, totals in zip(results, all_totals, strict=True):
            config = {"CONFIG": result.config} if results[1:] else {}
            shown = title if result is results[0] else ""
            yield {"GROUP": shown, **config, **figure_cells(figures(totals))}
