"""How the page turns the chunks of a log into lines. The browser only runs the module."""

import base64
from contextlib import closing

import pytest

from tests.support.processes import Yard

READ = """async (logs) => {
  const { Transcript } = await import("./page/transcript.js");
  return logs.map((chunks) => {
    const transcript = new Transcript();
    for (const chunk of chunks) transcript.add(chunk);
    transcript.finish();
    return { ...transcript, lines: transcript.lines.map((line) => line.missing ?? line.text) };
  });
}"""


@pytest.fixture(scope="module")
def read(browser, tmp_path_factory):
    with (
        closing(Yard(tmp_path_factory.mktemp("transcript"))) as yard,
        closing(browser.new_page()) as page,
    ):
        page.goto(yard.fake().start().url)
        yield lambda *logs: page.evaluate(READ, logs)


def log(*parts):
    """Each part is output or a number of missing bytes, of stdout unless it names a stream."""
    offsets, chunks = {"stdout": 0, "stderr": 0}, []
    for part in parts:
        stream, data = part if isinstance(part, tuple) else ("stdout", part)
        if isinstance(data, bytes):
            encoded = base64.b64encode(data).decode()
            chunks.append({"stream": stream, "offset": offsets[stream], "data": encoded})
        offsets[stream] += data if isinstance(data, int) else len(data)
    return chunks


@pytest.mark.parametrize(
    ("text", "lines"),
    [
        ("é 日本 🎉\n\n\tend", ["é 日本 🎉", "", "\tend"]),
        ("\x1b[1;38;5;196mred\x1b(B\x1b[m\x0f \x1b[?25l\x1b7plain\x07\n", ["red plain"]),
        ("\x1b]0;title\x07a \x1b]8;;file:///x\x1b\\link\x1b]8;;\x1b\\\n", ["a link"]),
        ("\x1b]no terminator\nnext\x07\n", ["no terminator", "next"]),
        ("one\r\ntwo\r\r\n\r\n", ["one", "two", ""]),
        ("10% of many\r\x1b[K50%\r100%\r\x1b[0m\ndone\r", ["100%", "done"]),
        ("\bat  9%\b\b\b10%\b\b\b99%\n", ["at 99%"]),
    ],
)
def test_the_lines_are_the_same_wherever_the_chunks_are_cut(read, text, lines):
    data = text.encode()
    in_two = [log(data[:cut], data[cut:]) for cut in range(len(data))]
    byte_by_byte = log(*(bytes([byte]) for byte in data))
    for transcript in read(byte_by_byte, *in_two):
        assert transcript["lines"] == lines


def test_streams_do_not_mix_and_a_progress_line_stays_one_line(read):
    parts = [("stderr", b"1% \xc3"), b"one\n", ("stderr", b"\xa9\r2% \xc3"), b"two\n"]
    (transcript,) = read(log(*parts, ("stderr", b"\xa9")))
    assert transcript["lines"] == ["one", "two", "2% é"]


def test_nothing_is_joined_across_a_gap(read):
    (transcript,) = read(log(b"half a li\xc3", 700, b"ne\n\x1b]0;", 5, b"end\x07"))
    assert transcript["lines"] == ["half a li\ufffd", 700, "ne", "0;", 5, "end"]
    assert transcript["offsets"] == {"stdout": 726, "stderr": 0}


def test_only_the_end_is_kept_and_dropped_gaps_are_added_up(read):
    numbers = [str(number) for number in range(5_000)]
    full, many, long = read(
        log(b"x\n" * 2_000),
        log(10, b"open", ("stderr", 3), ("stderr", b"!"), 20, "\n".join(numbers).encode()),
        log(b"first\n", b"a" * 300_000, b"z"),
    )
    assert (len(full["lines"]), full["trims"]) == (2_000, 0)
    assert many["lines"] == numbers[-2_000:]
    assert many["missingEarlier"] == {"stdout": 30, "stderr": 3}
    assert long["lines"] == ["a" * 199_999 + "z"]
