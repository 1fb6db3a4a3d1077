import pytest

from nodeyard.config.errors import ConfigError
from nodeyard.replay.workload import read_workload
from nodeyard.util import limits, spreadsheets

HEADER = "time,label,count,duration,tenant\n"
CLEAN = f"{HEADER}2026-01-05T08:00:30Z,small,1,10m,web\n2026-01-13T21:15:00Z,large,2,90s,007\n"


@pytest.fixture
def read(tmp_path):
    def run(content):
        (tmp_path / "w.csv").write_bytes(
            content if isinstance(content, bytes) else content.encode()
        )
        return read_workload(tmp_path / "w.csv")

    return run


def with_times(first, second):
    return CLEAN.replace("2026-01-05T08:00:30Z", first).replace("2026-01-13T21:15:00Z", second)


@pytest.mark.parametrize(
    "content",
    [
        "\ufeff" + CLEAN.replace("\n", "\r\n"),
        CLEAN.replace(",", "\t").encode("utf-16"),
        "sep=;\n" + CLEAN.replace(",", ";").replace(";1;", ";1,0;"),
        "Builds in January,,,,\n,,,,\n" + CLEAN + ",,,,\n\n",
        CLEAN.replace(HEADER, '"Time", Label ,COUNT,Duration,Tenant,,\n').replace("007", "'007"),
        CLEAN.replace("10m", "0:10:00").replace("90s", "00:01:30").replace(",2,", ",2.0,"),
        CLEAN.replace(",2,", ",2.00E+00,"),
        HEADER + CLEAN.splitlines(True)[2] + HEADER + CLEAN.splitlines(True)[1],
        with_times("2026-01-05 09:00:30+01:00", "2026-01-13 21:15"),
        with_times("1/5/2026 8:00:30 AM", "1/13/26 9:15 PM"),
        with_times("05/01/2026 08:00:30", "13/01/2026 21:15"),
        with_times("05.01.2026 08:00:30", "2026/01/13 21:15:00"),
        with_times("46027.33368055556", "1768338900"),
    ],
)
def test_a_file_that_has_been_through_a_spreadsheet_reads_the_same(read, content):
    found = [(each.time, each.nodes, each.duration, each.tenant) for each in read(content).arrivals]
    assert found == [(1767600030, {"small": 1}, 600, "web"), (1768338900, {"large": 2}, 90, "007")]


@pytest.mark.parametrize(
    ("content", "cause"),
    [
        ("", "w.csv:1: its header lacks time, label, duration"),
        (HEADER, "it has no leases"),
        (CLEAN.replace("duration", "length"), "its header lacks duration"),
        (CLEAN.replace("tenant", "label"), "two columns 'label'"),
        (CLEAN.replace("90s", "90"), "w.csv:3: duration: 90 needs a unit"),
        (CLEAN.replace("90s", "1:30"), "w.csv:3: duration: "),
        (CLEAN.replace("10m", ""), "w.csv:2: duration: the cell is empty"),
        (CLEAN.replace(",2,", ",0,"), "count: '0' is not a whole number from 1"),
        (CLEAN.replace(",2,", ',"1,000",'), "count: '1,000' is not a whole number"),
        (CLEAN.replace("web", "web,more"), "w.csv:2: it has more cells"),
        (CLEAN.replace("web", "w\x1bb"), "tenant: .* is not a name"),
        (CLEAN.replace("web", "büro").encode("latin-1"), "save the file as UTF-8"),
        (CLEAN.replace("2026-01-13", "2062-01-13"), "check its times"),
        (with_times("1/5/2026 8:00", "1/6/2026 8:00"), "could start with the day or the month"),
        (with_times("soon", "later"), "w.csv:2: time: 'soon' is not a time"),
    ],
)
def test_a_bad_file_is_refused_with_the_line_and_the_cause(read, content, cause):
    with pytest.raises(ConfigError, match=cause):
        read(content)


def test_there_is_a_limit_on_rows(read, monkeypatch):
    monkeypatch.setattr(limits, "WORKLOAD_ROWS", 1)
    with pytest.raises(ConfigError, match="limit of 1 rows"):
        read(CLEAN)


def test_rows_of_one_lease_make_one_request(read):
    rows = (f"2026-01-05T08:00:00Z,{each},1h,l-1,x\n" for each in ("small,east", "large,west"))
    workload = read("time,label,provider,duration,lease,note\n" + "".join(rows))
    (lease,) = workload.arrivals
    assert (lease.nodes, lease.same_provider, lease.tenant) == (
        {"small": 1, "large": 1},
        False,
        "default",
    )
    assert workload.ignored_columns == ["note"]


@pytest.mark.parametrize(
    "text", ["=1+1", "+1", "-a", "@a", " =a", "'a", "007", "1e5", "1.10", "1-2"]
)
def test_text_that_a_spreadsheet_would_change_is_marked(text):
    assert spreadsheets.as_text(text) == f"'{text}"
    assert spreadsheets.from_text(spreadsheets.as_text(text)) == text


def test_plain_text_is_left_as_it_is():
    assert [spreadsheets.as_text(each) for each in ("web", "42", "a=b")] == ["web", "42", "a=b"]
    assert spreadsheets.as_text("\t=a\r\n") == "\\t=a\\r\\n"
