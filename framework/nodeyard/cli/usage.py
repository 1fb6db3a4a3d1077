"""`nodeyard usage`."""

import csv
import math
import sys
from collections.abc import Iterable, Mapping
from contextlib import nullcontext
from pathlib import Path
from typing import Annotated, Any

import typer

from nodeyard.cli import output
from nodeyard.cli.failures import BadInput, interrupt_on_signals
from nodeyard.cli.options import AsJson, Group, targeted
from nodeyard.client import Client, UsageReport
from nodeyard.util import spreadsheets
from nodeyard.util.text import plural
from nodeyard.util.units import format_duration

app = Group(no_args_is_help=False)

_STANDARD = Path("-")
_Since = Annotated[
    str,
    typer.Option(metavar="WHEN", help="How long ago, or a date in UTC such as 2026-11-01."),
]
_Until = Annotated[
    str | None, typer.Option(metavar="WHEN", help="Where the period ends. By default, now.")
]
_Tenant = Annotated[str | None, typer.Option(help="Count only this tenant.")]
_By = Annotated[
    list[str] | None,
    typer.Option(
        metavar="NAME",
        help="tenant (the default), label, provider, token, metadata.KEY, day or hour. Repeatable.",
    ),
]
_OPTIONAL = ("UNSERVED", "HELD", "COST", "CORE-HOURS")


@app.callback(invoke_without_command=True)
@targeted()
def usage(
    client: Client,
    since: _Since = "30d",
    until: _Until = None,
    by: _By = None,
    tenant: _Tenant = None,
    as_json: AsJson = False,
    as_csv: Annotated[bool, typer.Option("--csv", help="Print CSV, for spreadsheets.")] = False,
) -> None:
    """Show leases, waits, node-hours and cost. A tenant's users see only their own."""
    if as_json and as_csv:
        raise BadInput("give --json or --csv, and not both")
    report = client.usage(since=since, until=until, by=by or "tenant", tenant=tenant)
    if as_json:
        output.print_json(report)
    elif as_csv:
        _write_csv(report)
    else:
        _print_table(report, tenant)
    for remark in _remarks(report):
        output.remark(remark)


@app.command()
@targeted()
def export(
    client: Client,
    file: Annotated[Path, typer.Argument(metavar="[OUT]", help="- is stdout.")] = _STANDARD,
    since: _Since = "30d",
    until: _Until = None,
    tenant: _Tenant = None,
) -> None:
    """Write the leases of a period as a workload for `nodeyard replay`."""
    from nodeyard.cli.workload_export import write_workload
    from nodeyard.util.files import replacing

    check_output(file, ".csv")
    interrupt_on_signals()
    with nullcontext(sys.stdout) if file == _STANDARD else replacing(file) as out:
        leases = client.past_leases(since=since, until=until, tenant=tenant)
        count = write_workload(out, leases, client.status().providers)
    if file != _STANDARD:
        output.say(f"Exported {plural(count, 'lease')} to {file}.")


def check_output(file: Path, suffix: str) -> None:
    """Replace only a file of the same kind, so that a slip cannot destroy a config."""
    if file == _STANDARD:
        return
    if file.exists() and not (file.is_file() and file.suffix.lower() == suffix):
        raise BadInput(f"{file} exists, and only a plain {suffix} file would be overwritten")
    if not file.resolve().parent.is_dir():
        raise BadInput(f"there is no directory {file.parent}")


def figure_cells(figures: Mapping[str, Any]) -> output.Row:
    """Return the cells of a table's row, from the figures as JSON has them."""
    share, has_price = figures["warm_share"], figures["unpriced_node_hours"] < figures["node_hours"]
    waits = (figures["wait_p50"], figures["wait_p95"])
    median, slow = (None if wait is None else format_duration(wait) for wait in waits)
    return {
        "LEASES": f"{figures['leases']:,}",
        "UNSERVED": f"{figures['unserved']:,}" if figures["unserved"] else None,
        "WARM": None if share is None else f"{share:.1%}",
        "WAIT-P50": median,
        "WAIT-P95": slow,
        "BUSY": _amount(figures["busy_node_hours"]),
        "IDLE": _amount(figures["idle_node_hours"]),
        "BOOTING": _amount(figures["booting_node_hours"]),
        "HELD": _amount(figures["held_node_hours"]),
        "DELETING": _amount(figures["deleting_node_hours"]),
        "NODE-HOURS": _amount(figures["node_hours"]),
        "CORE-HOURS": _amount(figures["core_hours"]),
        "COST": (_amount(figures["cost"]) or "0") if has_price else None,
    }


def _amount(amount: float) -> str | None:
    """A short trial still shows two significant digits."""
    if not amount:
        return None
    return f"{amount:,.{max(2, 1 - math.floor(math.log10(amount)))}f}"


def _print_table(report: UsageReport, tenant: str | None) -> None:
    period = f"{report.since:%Y-%m-%d %H:%M} to {report.until:%Y-%m-%d %H:%M} UTC"
    if not report.items:
        by = f" by a tenant named {tenant}" if tenant else ""
        output.say(f"Nothing was used{by} from {period}.")
        return
    output.say(f"From {period}. BUSY to DELETING are in node-hours.")
    rows: list[output.Row] = [
        {name.upper(): _group_cell(name, value) for name, value in item.group.items()}
        | figure_cells(item.json)
        for item in report.items
    ]
    if len(rows) > 1:
        names = {name.upper(): "" for name in report.by} | {report.by[0].upper(): "(total)"}
        rows.append(names | figure_cells(report.total.json))
    print_figures(rows)


def print_figures(rows: list[output.Row]) -> None:
    figures = list(rows[0])[list(rows[0]).index("LEASES") :]
    output.table(list(rows[0]), ([*row.values()] for row in rows), "", _OPTIONAL, right=figures)


def _group_cell(name: str, value: str | None) -> str:
    return value if value is not None else "(warm pools)" if name == "tenant" else "(none)"


def _write_csv(report: UsageReport) -> None:
    writer, names = csv.writer(sys.stdout), list(report.total.json)
    writer.writerow([*map(spreadsheets.as_text, report.by), *names])
    for item in report.items:
        group = (
            value if name in ("day", "hour") else spreadsheets.as_text(value or "")
            for name, value in item.group.items()
        )
        writer.writerow([*group, *(_plain_number(item.json[name]) for name in names)])


def _plain_number(number: float | None) -> str:
    return "" if number is None else f"{number:.6f}".rstrip("0").removesuffix(".")


def _remarks(report: UsageReport) -> Iterable[str]:
    total = report.total
    if 0 < total.unpriced_node_hours < total.node_hours:
        yield f"the cost leaves out {_amount(total.unpriced_node_hours)} node-hours with no price"
    if report.details_since:
        yield f"before {report.details_since:%Y-%m-%d}, only whole days' totals are kept"
    if report.damaged:
        yield "the figures are too low, because part of the store is damaged; see the server's log"
