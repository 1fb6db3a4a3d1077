"""Finding the header and the rows of a CSV file, however a spreadsheet has saved it."""

import csv
import io
import re
from collections.abc import Collection, Iterator
from itertools import islice, product
from pathlib import Path

from nodeyard.config.errors import ConfigError, Problem
from nodeyard.config.text_file import read_text
from nodeyard.util import limits
from nodeyard.util.spreadsheets import from_text
from nodeyard.util.text import listed, quote

_SEPARATORS = ",;\t|"
_LINES_ABOVE_HEADER = 50


class Table:
    """Raises ConfigError for a file that has no header with the `required` columns."""

    def __init__(self, path: Path, required: Collection[str]) -> None:
        self.path, self._text = path, read_text(path, limits.WORKLOAD_BYTES)
        lines = enumerate(islice(io.StringIO(self._text[:100_000]), _LINES_ABOVE_HEADER), start=1)
        headers = [
            (
                number,
                separator,
                [_name(cell) for cell in next(csv.reader([line], delimiter=separator))],
            )
            for (number, line), separator in product(lines, _SEPARATORS)
        ]
        self._header_line, self._separator, self.columns = max(
            headers, key=lambda header: len({*header[2]} & {*required}), default=(1, ",", [])
        )
        if lacking := [name for name in required if name not in self.columns]:
            cause = f"its header lacks {listed(lacking)}; a workload starts with a line such as"
            raise self.error(self._header_line, f"{cause} time,label,count,duration,tenant")
        for name in filter(None, self.columns):
            if self.columns.count(name) > 1:
                raise self.error(self._header_line, f"it has two columns {quote(name)}")

    def rows(self) -> Iterator[tuple[int, dict[str, str]]]:
        """Yield each row's line number, and those of its cells that are not empty."""
        lines = islice(io.StringIO(self._text), self._header_line, None)
        reader = csv.reader(lines, delimiter=self._separator, skipinitialspace=True)
        try:
            for cells in reader:
                line, texts = self._header_line + reader.line_num, [each.strip() for each in cells]
                if not any(texts) or texts[0].startswith("#") or self._is_header(texts):
                    continue
                if any(texts[len(self.columns) :]):
                    raise self.error(line, "it has more cells than the header has columns")
                pairs = zip(self.columns, texts, strict=False)
                yield line, {name: from_text(text) for name, text in pairs if text}
        except csv.Error as error:
            raise self.error(self._header_line + reader.line_num, str(error)) from None

    def error(self, line: int | None, cause: str) -> ConfigError:
        return ConfigError(Problem(self.path, line, cause))

    def _is_header(self, texts: list[str]) -> bool:
        """Exports that have been joined repeat it."""
        return all(_name(text) == name for text, name in zip(texts, self.columns, strict=False))


def _name(heading: str) -> str:
    return re.sub(r"[\s-]+", "_", heading.strip('\ufeff\u200b\u00a0 \t\n"').lower())
