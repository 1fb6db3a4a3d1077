from contextlib import ExitStack

import pytest

from tests.support.sshd import Sshd, make_key


@pytest.fixture
def machines(yard):
    """Three real SSH servers behind a running Nodeyard: two machines, and their jump host."""
    key = make_key(yard.directory / "identity")
    with ExitStack() as opened:
        servers = {name: Sshd(yard.directory / name, key) for name in ("m1", "m2", "gate")}
        for server in servers.values():
            opened.callback(server.stop)

        def serve(jump=False, slots=1):
            options = {
                "machines": {name: servers[name].machine(slots=slots) for name in ("m1", "m2")},
                "identity-file": "identity",
            } | ({"jump": servers["gate"].host()} if jump else {})
            labels = dict.fromkeys(("small", "large"))
            section = {"driver": "static", "options": options, "labels": labels}
            yard.configure({"our-lab": section | {"idle-poll-interval": "0.2s"}}).start()
            return servers

        yield serve
