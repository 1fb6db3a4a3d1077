"""Tables that stand between `<!-- generated: NAME -->` and `<!-- end -->` in a page."""

import re
from collections.abc import Collection, Iterable, Mapping, Sequence

Row = Sequence[str]


class Mismatch(Exception):
    """The page and the code differ in a way that a writer must resolve."""


def replace_table(page: str, name: str, header: Row, rows: Iterable[Row]) -> str:
    block = _find_block(page, name)
    lines = (
        "| " + " | ".join(cell.replace("|", r"\|") for cell in row) + " |\n"
        for row in (header, ["---"] * len(header), *rows)
    )
    return f"{page[: block.start(1)]}\n{''.join(lines)}\n{page[block.end(1) :]}"


def fill_table(page: str, name: str, header: Row, facts: Mapping[str, Row]) -> str:
    """Rewrite the middle columns of a table from `facts`, which has the cells for each key.

    The first column holds the key. The last column and the order of the rows are the writer's.
    """
    meanings = {}
    for line in _find_block(page, name)[1].strip().splitlines()[2:]:
        cells = [cell.strip() for cell in re.split(r"(?<!\\)\|", line)[1:-1]]
        meanings[cells[0].strip("`")] = cells[-1].replace(r"\|", "|")
    require_same(f"the table `{name}`", documented=meanings, actual=facts)
    rows = [(f"`{key}`", *facts[key], meaning) for key, meaning in meanings.items()]
    return replace_table(page, name, header, rows)


def require_same(where: str, documented: Collection[str], actual: Collection[str]) -> None:
    if missing := sorted({*actual} - {*documented}):
        raise Mismatch(f"{where} lacks {', '.join(missing)}")
    if extra := sorted({*documented} - {*actual}):
        raise Mismatch(f"{where} has {', '.join(extra)}, which the code does not have")


def code_list(names: Iterable[str]) -> str:
    return ", ".join(f"`{name}`" for name in names)


def one_line(text: str) -> str:
    return " ".join(text.split())


def _find_block(page: str, name: str) -> re.Match[str]:
    marker = f"<!-- generated: {name} -->"
    if block := re.search(rf"{re.escape(marker)}\n(.*?)<!-- end -->", page, re.DOTALL):
        return block
    raise Mismatch(f"the page lacks the markers {marker} and <!-- end -->")
