"""The columns of a printed table."""

from nodeyard.cli.output import table


def test_columns_line_up_beside_wide_characters_and_accents(capsys):
    rows = [["東京", 1, "a"], ["cafe\u0301", 22, "b"], ["x", 3, "c"]]
    table(["BY", "N", "LAST"], rows, right=["N"])
    assert capsys.readouterr().out.splitlines() == [
        "BY     N  LAST",
        "東京   1  a",
        "cafe\u0301  22  b",
        "x      3  c",
    ]
