"""The table of commands, from Typer."""

from collections.abc import Iterator
from typing import Any

import typer

from nodeyard.cli.main import app
from tools.docs.markdown import Row, code_list, one_line, replace_table

_SERVER_OPTIONS = ("--config", "--url", "--token", "--ca")


def update(page: str) -> str:
    root = typer.main.get_command(app)
    context = root.make_context("nodeyard", [], resilient_parsing=True)
    header = ("Command", "What it does", "Options")
    return replace_table(page, "commands", header, _rows([], root, context))


def _rows(words: list[str], command: Any, context: Any) -> Iterator[Row]:
    is_group = hasattr(command, "commands")
    if not is_group or command.invoke_without_command:
        pieces = [] if is_group else command.collect_usage_pieces(context)[1:]
        arguments = [piece.strip("{}") for piece in pieces]
        yield code_list([" ".join(words + arguments)]), one_line(command.help), _options(command)
    if is_group:
        for name in command.list_commands(context):
            # Resolving a command imports it. Until then, its group holds only a placeholder.
            _, inner, _ = command.resolve_command(context, [name])
            yield from _rows([*words, name], inner, context)


def _options(command: Any) -> str:
    shown = [each for each in command.params if each.param_type_name == "option"]
    names = [_long_names(each) for each in shown if not each.hidden]
    if not {*_SERVER_OPTIONS} <= {*names}:
        return code_list(names)
    own = code_list(name for name in names if name not in _SERVER_OPTIONS)
    return f"{own}, server options".removeprefix(", ")


def _long_names(option: Any) -> str:
    return "/".join(name for name in option.opts + option.secondary_opts if name.startswith("--"))
