"""`nodeyard driver`."""

from dataclasses import asdict
from pathlib import Path
from typing import Annotated

import typer

from nodeyard.cli import output
from nodeyard.cli.failures import BadInput, Failure, interrupt_on_signals, reported
from nodeyard.cli.options import AsJson, ConfigFile, config_path, group
from nodeyard.util.text import plural

app = group()

_SHOWN = ("name", "distribution", "version", "summary", "capabilities", "problem")
_MARKS = {"passed": "ok  ", "failed": "FAIL", "skipped": "skip"}


@app.command("list")
def list_drivers(as_json: AsJson = False) -> None:
    """Show each installed driver's distribution, version and capabilities."""
    from nodeyard.config.driver_facts import inspect_drivers

    with reported():
        drivers = inspect_drivers()
        if as_json:
            items = [{key: getattr(driver, key) for key in _SHOWN} for driver in drivers]
            output.print_json({"items": items, "next": None})
            return
        output.table(
            ("DRIVER", "STATE", "DISTRIBUTION", "VERSION", "CAPABILITIES", "ABOUT"),
            (
                (
                    each.name,
                    "unusable" if each.problem else "ok",
                    each.distribution,
                    each.version,
                    ",".join(each.capabilities) or None,
                    each.problem or each.summary,
                )
                for each in drivers
            ),
        )


@app.command()
def new(
    name: Annotated[str, typer.Argument(metavar="NAME", help="What configs will call it.")],
    as_json: AsJson = False,
) -> None:
    """Create a working driver package in the folder nodeyard-NAME, as a starting point."""
    from nodeyard import scaffold

    with reported():
        try:
            folder, files = scaffold.write_package(name, Path())
        except ValueError as error:
            raise BadInput(str(error)) from None
        except FileExistsError as error:
            raise Failure(f"{error.filename} is already there, and was left alone") from None
        if as_json:
            output.print_json({"directory": str(folder), "files": files})
            return
        output.say(f"Wrote {folder}/ with {', '.join(files)}. Next:")
        for step in (f"cd {folder}", "pip install -e '.[test]'", "pytest"):
            output.say(f"  {step}")


@app.command()
def check(
    context: typer.Context,
    provider: Annotated[str, typer.Argument(metavar="PROVIDER")],
    config: ConfigFile = None,
    label: Annotated[str | None, typer.Option(help="Launch only this label.")] = None,
    instances: Annotated[
        int, typer.Option(min=1, max=10_000, help="The most instances to run at once.")
    ] = 5,
    intercept: Annotated[
        str | None,
        typer.Option(
            metavar="OPTION",
            help="The provider option that holds the cloud's URL. Break the requests to it.",
        ),
    ] = None,
    as_json: AsJson = False,
) -> None:
    """Run the conformance tests against a provider's driver.

    It launches real instances under an installation id of its own, and touches nothing else.
    """
    from nodeyard.config.loading import load_config
    from nodeyard.testing.conformance.blind_spots import blind_spots
    from nodeyard.testing.conformance.harness import Harness
    from nodeyard.testing.conformance.plan import announce
    from nodeyard.testing.conformance.runner import run_all

    with reported():
        loaded = load_config(config_path(context, config))
        interrupt_on_signals()
        results = []
        with Harness(
            loaded, provider, label=label, instances=instances, intercept=intercept
        ) as bench:
            bench.take_over_logging()
            output.remark(f"checking {provider} as installation {bench.installation}")
            output.remark(announce(bench))
            for result in run_all(bench):
                results.append(result)
                if not as_json:
                    output.say(f"{_MARKS[result.outcome]}  {result.sentence}")
                    for line in (result.detail or "").splitlines():
                        output.say(f"        {line}")
        unseen = blind_spots(bench, results)
        counts = {word: sum(each.outcome == word for each in results) for word in _MARKS}
        if as_json:
            items = [asdict(result) for result in results]
            output.print_json(
                {"items": items, **counts, "machines": bench.machines, "unseen": unseen}
            )
        else:
            output.say()
            output.say(f"The kit made {plural(bench.machines, 'machine')}. It could not see:")
            for spot in unseen:
                output.say(f"  - {spot}")
            output.say()
            output.say(", ".join(f"{count} {word}" for word, count in counts.items()))
        if counts["failed"]:
            raise Failure(f"the driver breaks the contract in {plural(counts['failed'], 'case')}")
