"""The WebSocket that carries one command. docs/reference/api.md describes the messages."""

STDIN, STDOUT, STDERR = b"\x00", b"\x01", b"\x02"
"""The first byte of a binary message."""

CHUNK_BYTES = 256 << 10

WINDOW = 8
"""How many input messages may await their `ack`. The limit keeps input from delaying a signal."""

PING_SECONDS = 3.0
"""How often each end of a job's WebSocket sends a message, to show that it is still there."""
