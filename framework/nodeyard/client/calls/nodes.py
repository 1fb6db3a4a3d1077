"""Looking at nodes, holding them and deleting them."""

from collections.abc import Iterable, Iterator, Sequence

from nodeyard.client.calls.base import Duration, _Calls, duration, joined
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
