"""Looking at nodes, and working on them."""

import io
import os
from collections.abc import Iterable, Iterator, Mapping, Sequence
from functools import partial

from nodeyard.client.calls.base import Duration, _Calls, duration, joined
from nodeyard.client.process import CommandResult, RemoteProcess
from nodeyard.client.types import Console, Credential, Node


class _Nodes(_Calls):
    def get_node(self, node_id: str) -> Node:
        return self._call(Node, "GET", "nodes", node_id)

    def nodes(
        self,
        *,
        states: Iterable[str] = (),
        provider: str | None = None,
        label: str | None = None,
        tenant: str | None = None,
    ) -> Iterator[Node]:
        return self._list(
            Node, "nodes", state=joined(states), provider=provider, label=label, tenant=tenant
        )

    def hold_node(self, node_id: str, *, reason: str, ttl: Duration | None = None) -> Node:
        body = {"reason": reason, "ttl": duration(ttl)}
        return self._call(Node, "POST", "nodes", node_id, "hold", body=body)

    def delete_node(self, node_id: str) -> Node:
        return self._call(Node, "DELETE", "nodes", node_id)

    def forget_node(self, node_id: str) -> None:
        self._request("POST", "nodes", node_id, "forget")

    def add_ssh_keys(self, node_id: str, ssh_keys: Sequence[str]) -> None:
        """Let the holders of these public keys log in to a leased or held node."""
        self._request("POST", "nodes", node_id, "keys", body={"ssh_keys": list(ssh_keys)}, slow=60)

    def node_console(self, node_id: str) -> Console:
        """Return the console log of a live node, or the one that was kept after a failed boot."""
        return self._call(Console, "GET", "nodes", node_id, "console", slow=60)

    def node_credential(self, node_id: str, *, ttl: Duration | None = None) -> Credential:
        """Get an expiring secret for a leased or held node, such as a namespace's kubeconfig."""
        body = {"ttl": duration(ttl)}
        return self._call(Credential, "POST", "nodes", node_id, "credential", body=body, slow=60)

    def start(
        self, node_id: str, argv: Sequence[str], *, env: Mapping[str, str] | None = None
    ) -> RemoteProcess:
        """Start a command on a leased or held node. No shell interprets `argv`."""
        return RemoteProcess(self._transport, node_id, argv, env or {})

    def run(
        self,
        node_id: str,
        argv: Sequence[str],
        *,
        env: Mapping[str, str] | None = None,
        input: bytes = b"",
    ) -> CommandResult:
        """Run a command to its end, and return its status and all of its output."""
        stdout, stderr = io.BytesIO(), io.BytesIO()
        with self.start(node_id, argv, env=env) as process:
            status = process.communicate([input], stdout.write, stderr.write)
        return CommandResult(status=status, stdout=stdout.getvalue(), stderr=stderr.getvalue())

    def copy_in(self, node_id: str, source: str | os.PathLike[str], target: str = ".") -> None:
        """Copy a file or a directory to the node, as `cp -r` would."""
        from nodeyard.client import file_copy  # tar is slow to import

        file_copy.copy_in(partial(self.start, node_id), os.fspath(source), target)

    def copy_out(self, node_id: str, source: str, target: str | os.PathLike[str] = ".") -> None:
        """Copy a file or a directory from the node, as `cp -r` would."""
        from nodeyard.client import file_copy

        file_copy.copy_out(partial(self.start, node_id), source, os.fspath(target))
