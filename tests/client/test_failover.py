"""Moving on from a standby, for which a stand-in answers."""

import http.server
import threading

import pytest

from nodeyard.client import APIError, Client


@pytest.fixture
def standby():
    asked = []

    class Handler(http.server.BaseHTTPRequestHandler):
        protocol_version = "HTTP/1.1"

        def do_GET(self):
            asked.append(self.path)
            self.send_error(503)

    with http.server.HTTPServer(("127.0.0.1", 0), Handler) as server:
        threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
        yield f"http://127.0.0.1:{server.server_port}", asked
        server.shutdown()


def test_a_command_moves_on_to_the_leader_and_so_does_a_refusal(standby, yard):
    url, asked = standby
    (node,) = yard.local().start().client.acquire("small").nodes
    with Client(f"{url},{yard.url}", yard.token) as client:
        assert client.run(node.id, ["echo", "once"]).stdout == b"once\n"
    assert asked == [f"/v1/nodes/{node.id}/exec"]
    with Client(f"{url},{yard.url}", yard.token) as client:
        for _ in range(2):
            with pytest.raises(APIError, match="nothing"):
                client.get_node("nothing")
    assert asked[1:] == ["/v1/nodes/nothing"]
