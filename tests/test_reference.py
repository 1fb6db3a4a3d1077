"""The generated parts of docs/reference/ agree with the code."""

import re

import pytest

from nodeyard.util import limits
from nodeyard.util.event_kinds import EVENT_KINDS
from tools.docs.markdown import Mismatch, fill_table
from tools.docs.pages import FOLDER, PAGES

HEADER = ("Key", "Default", "Meaning")
TABLE = """Before.
<!-- generated: keys -->

| Key | Default | Meaning |
| --- | --- | --- |
| `size` | 1 | It is big \\| small. |

<!-- end -->
After.
"""


@pytest.mark.parametrize("name", PAGES)
def test_the_page_is_up_to_date(name):
    text = (FOLDER / name).read_text("utf-8")
    assert text == PAGES[name](text), "run `make docs`"


def test_a_fact_is_rewritten_and_the_prose_is_kept():
    assert fill_table(TABLE, "keys", HEADER, {"size": ["2"]}) == TABLE.replace("| 1 |", "| 2 |")


@pytest.mark.parametrize(
    ("name", "facts", "message"),
    [
        ("keys", {"size": ["1"], "colour": ["red"]}, "lacks colour"),
        ("keys", {}, "has size, which the code does not have"),
        ("other", {}, "lacks the markers"),
    ],
)
def test_a_missing_or_extra_row_or_table_is_refused(name, facts, message):
    with pytest.raises(Mismatch, match=message):
        fill_table(TABLE, name, HEADER, facts)


def test_a_changed_limit_is_rewritten_in_the_unit_of_the_page(monkeypatch):
    monkeypatch.setattr(limits, "HEAD_BYTES", 2 << 20)
    text = (FOLDER / "limits.md").read_text("utf-8")
    assert "2,048 KiB<!-- HEAD_BYTES -->" in PAGES["limits.md"](text)


@pytest.mark.parametrize(
    ("name", "message"), [("NEW_LIMIT", "lacks NEW_LIMIT"), ("HEAD_BYTES", "whole number of KiB")]
)
def test_a_limit_that_the_page_cannot_show_is_refused(monkeypatch, name, message):
    monkeypatch.setattr(limits, name, 1_000, raising=False)
    with pytest.raises(Mismatch, match=message):
        PAGES["limits.md"]((FOLDER / "limits.md").read_text("utf-8"))


def test_the_manual_lists_every_kind_of_event():
    page = (FOLDER.parent / "operating/events.md").read_text("utf-8")
    table = page.partition("## Kinds of event")[2].partition("\n## ")[0]
    rows = [re.findall(r"`(.+?)`", row) for row in table.splitlines() if row.startswith("| `")]
    assert [f"{subject}.{kind}" for subject, *kinds in rows for kind in kinds] == EVENT_KINDS
