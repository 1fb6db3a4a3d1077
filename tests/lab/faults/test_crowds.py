"""Thousands of waiting clients come and vanish, against a real server process."""

import resource
import socket
from contextlib import ExitStack
from pathlib import Path

from tests.support.processes import PATIENCE, eventually, memory_of

CROWD = 3000


def sockets_of(process):
    return len(list(Path(f"/proc/{process.pid}/fd").iterdir()))


def test_crowds_that_vanish_leave_no_memory_behind(yard):
    soft, hard = resource.getrlimit(resource.RLIMIT_NOFILE)
    resource.setrlimit(resource.RLIMIT_NOFILE, (max(soft, CROWD + 500), hard))
    yard.fake(limits={"instances": 1}).start()
    yard.client.acquire("small")
    pending = yard.client.create_lease("small")
    request = f"GET /v1/leases/{pending.id}?wait=3000 HTTP/1.1\r\nHost: x\r\n"
    request += f"Authorization: Bearer {yard.token}\r\n\r\n"
    address, before, peaks = (
        ("127.0.0.1", yard.port),
        memory_of(yard.server.pid),
        [],
    )
    for _ in range(4):
        with ExitStack() as crowd:
            for _ in range(CROWD):
                peer = crowd.enter_context(socket.create_connection(address, PATIENCE))
                peer.sendall(request.encode())
            eventually(lambda: sockets_of(yard.server) > CROWD)
            assert yard.client.get_lease(pending.id, wait=0.2).state == "pending"
            peaks.append(memory_of(yard.server.pid) - before)
        eventually(lambda: sockets_of(yard.server) < 100)
    print(f"MiB grown with each crowd of {CROWD}: {[round(each / 2**20) for each in peaks]}")
    assert peaks[0] < CROWD * (100 << 10)
    assert peaks[-1] < 2 * peaks[0], "earlier crowds are still being waited for"
