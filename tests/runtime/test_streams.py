import fcntl
import os

import pytest

from nodeyard.runtime.streams import QueuedWriter
from tests.support.processes import PATIENCE

CAPACITY = 10_000


def writer_to(descriptor):
    return QueuedWriter(descriptor, lambda lines: f"lost {lines}", CAPACITY)


def accounted_for(reader, count):
    """Read until each of the numbered lines has come, in order, or was reported in its place."""
    following = kept = 0
    while following < count:
        line = reader.readline()
        if line.startswith("lost "):
            following += int(line.split()[1])
        else:
            assert line == f"{following:09}\n"
            following, kept = following + 1, kept + len(line)
    assert following == count
    return kept


@pytest.mark.parametrize("blocking", [True, False])
def test_a_stalled_reader_costs_bounded_memory_and_is_told_what_it_lost(blocking):
    source, sink = os.pipe()
    os.set_blocking(sink, blocking)
    writer = writer_to(sink)
    for number in range(50_000):
        writer.write(b"%09d\n" % number)
    writer.drain(0)
    with open(source) as reader:
        kept = accounted_for(reader, 50_000)
        assert CAPACITY <= kept <= fcntl.fcntl(sink, fcntl.F_GETPIPE_SZ) + 2 * CAPACITY
    os.close(sink)


def test_a_full_disk_is_waited_out():
    with open("/dev/full", "wb") as disk:
        writer = writer_to(disk.fileno())
        for number in range(5000):
            writer.write(b"%09d\n" % number)
        writer.drain(PATIENCE)
        source, sink = os.pipe()
        os.dup2(sink, disk.fileno())  # the same descriptor now has room
        os.close(sink)
        writer.write(b"%09d\n" % 5000)
        with open(source) as reader:
            assert accounted_for(reader, 5001) >= CAPACITY


def test_a_write_larger_than_the_buffer_reaches_a_reader_that_keeps_up(tmp_path):
    with (tmp_path / "log").open("wb") as file:
        writer = writer_to(file.fileno())
        writer.write(b"a line\n" * CAPACITY)
        writer.drain(PATIENCE)
    assert (tmp_path / "log").read_bytes() == b"a line\n" * CAPACITY
