"""A command never takes a part of its input for the whole."""

import os
import socket
import struct

from tests.support.processes import PATIENCE


def test_input_that_breaks_off_fails_the_run(yard):
    with socket.create_server(("127.0.0.1", 0)) as listener:
        sender = socket.create_connection(listener.getsockname())
        with sender, listener.accept()[0] as receiver:
            run = yard.local().spawn("run", "-q", "small", "--", "cat", stdin=receiver)
            sender.sendall(b"the first half\n")
            assert run.stdout.readline() == b"the first half\n"
            # Closing then resets the connection.
            sender.setsockopt(socket.SOL_SOCKET, socket.SO_LINGER, struct.pack("ii", 1, 0))
    assert run.wait(PATIENCE) == 125
    assert b"the standard input cannot be read: Connection reset" in run.stderr.read()


def test_input_that_is_not_open_for_reading_is_empty(yard):
    with open(os.devnull, "wb") as as_under_nohup:
        run = yard.local().spawn("run", "-q", "small", "--", "cat", stdin=as_under_nohup)
    assert (run.wait(PATIENCE), run.stdout.read()) == (0, b"")
