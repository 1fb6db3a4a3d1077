"""A real server with a static provider, whose machines are OpenSSH servers on loopback."""

import socket

from tests.support.processes import eventually
from tests.support.sshd import Sshd, make_key

# It leaves a process that has escaped its session, its parent, its directory and its environment.
DAEMON = "(cd /; setsid env -i sleep 1000 </dev/null >/dev/null 2>&1 & echo $!)"


class Lab:
    def __init__(self, yard, opened):
        self.yard, self._opened = yard, opened
        self.identity = yard.directory / "the server's 100% key"
        self._trusted = make_key(self.identity)

    def sshd(self, name="m1", user=None, settings=""):
        server = Sshd(self.yard.directory / name, self._trusted, user=user, settings=settings)
        self._opened.callback(server.stop)
        return server

    def silent_machine(self, like):
        """Return a machine that takes connections and never answers."""
        listener = self._opened.enter_context(socket.create_server(("127.0.0.1", 0)))
        return like.machine(port=listener.getsockname()[1])

    def configure(self, machines, labels=("small",), settings=None, **options):
        options = {
            "machines": machines,
            "identity-file": self.identity.name,
            "check-interval": "1s",
        } | options
        section = {"driver": "static", "options": options, "labels": dict.fromkeys(labels)}
        return self.yard.configure(
            {"lab": section | {"idle-poll-interval": "0.2s"} | (settings or {})}
        )

    def alarm(self, text):
        def found():
            return [
                each.message for each in self.yard.client.status().alarms if text in each.message
            ]

        return eventually(found)[0]

    def until_empty(self):
        eventually(lambda: not list(self.yard.client.nodes()))
