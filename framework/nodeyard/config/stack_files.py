"""Loads stack files and hosts files. Errors are raised as ConfigError, with file and line."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from nodeyard.config import errors
from nodeyard.config.data_file import DataFile
from nodeyard.placement import lint
from nodeyard.placement.errors import Malformed, Place
from nodeyard.placement.hosts_file import read_hosts
from nodeyard.placement.occupancy import occupancy
from nodeyard.placement.problem import Problem, Strategy
from nodeyard.placement.problem_builder import Label, compose
from nodeyard.placement.stack import StackSpec
from nodeyard.placement.stack_file import origin, read_stack
from nodeyard.util.text import nearest, quote

FindDemands = Callable[[StackSpec, set[str]], Mapping[str, Mapping[str, Any]]]


@dataclass(frozen=True, slots=True)
class Loaded:
    stack: StackSpec
    problem: Problem
    warnings: list[errors.Problem]


def load_stack(path: Path) -> StackSpec:
    file = DataFile(path)
    with file.locating():
        return read_stack(file.data)


def load_problem(
    stack_path: Path,
    hosts_path: Path,
    *,
    strategy: str | None = None,
    more_labels: FindDemands | None = None,
) -> Loaded:
    """Build a placement problem. `more_labels` supplies the labels that the hosts file lacks."""
    stack_file = DataFile(stack_path)
    with stack_file.locating():
        chosen = Strategy(strategy) if strategy else None
        stack = read_stack(stack_file.data, strategy=chosen, default_name="unnamed")
    hosts_file = DataFile(hosts_path)
    with hosts_file.locating():
        listing = read_hosts(hosts_file.data)
    labels = dict(listing.labels)
    lacking = {node.label for node in stack.nodes.values() if node.label} - labels.keys()
    if lacking and more_labels:
        labels |= {name: Label(demand) for name, demand in more_labels(stack, lacking).items()}

    def in_stack(place: Place, cause: str) -> errors.Problem:
        return stack_file.problem(origin(stack_file.data, place), cause)

    try:
        _check_labels(stack, labels, hosts_path)
        with hosts_file.locating():
            occupied, staying, others = occupancy(listing, stack, labels)
        problem = compose(stack, occupied, labels, staying=staying, neighbours=[others])
    except Malformed as error:
        raise errors.ConfigError(in_stack(error.place, error.cause)) from None
    hosts = [listed.host for listed in listing.hosts]
    found = [in_stack(*warning) for warning in lint.about_stack(stack, hosts)]
    found += [hosts_file.problem(*warning) for warning in lint.about_hosts(hosts)]
    return Loaded(stack, problem, found)


def _check_labels(stack: StackSpec, labels: Mapping[str, Label], hosts_path: Path) -> None:
    for entry, node in stack.nodes.items():
        if node.label is None or node.label in labels:
            continue
        cause = f"the resources of the label {quote(node.label)} are unknown"
        if twin := nearest(node.label, labels):
            cause += f" (did you mean '{twin}'?)"
        example = f"`labels: {{{node.label}: {{cores: 4, memory: 16GiB}}}}`"
        cure = f"add its amounts to {hosts_path}, as in {example}, or name a config with -c FILE"
        raise Malformed(("nodes", entry, "label"), f"{cause}; {cure}")
