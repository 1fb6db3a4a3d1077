"""The client."""

import io
import os
import uuid
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from datetime import timedelta
from functools import partial
from pathlib import Path
from typing import Any, Self, TypeAlias

from nodeyard import statedir
from nodeyard.client import copying
from nodeyard.client.errors import (
    APIError,
    BadConfig,
    LeaseFailed,
    LeaseLost,
    NodeyardError,
    Unreachable,
)
from nodeyard.client.holding import ActiveLease
from nodeyard.client.process import CommandResult, RemoteProcess
from nodeyard.client.transport import REPLY_SECONDS, Transport, segment
from nodeyard.client.types import (
    Cluster,
    Console,
    Credential,
    Event,
    Explanation,
    Host,
    ImageVersion,
    Lease,
    Node,
    Provider,
    Purge,
    Scaling,
    Stack,
    StackChange,
    Status,
    parse,
)
from nodeyard.config.errors import ConfigError

Duration: TypeAlias = str | float | timedelta
"""Text with a unit, such as "10m"; seconds; or a timedelta."""

_DEFAULT_URL = "http://127.0.0.1:8642"
# For how long a waiting client rides out a server that is away.
_WAITING_PATIENCE = 300.0
# A listing, and a few searches with the longest budget.
_PLANNING_SECONDS = 1_300.0
_CHUNK_BYTES = 1 << 20


class Client:
    """Thread-safe. Use it in a `with` block, or `close` it.

    `url` may name several servers, with commas. It defaults to `NODEYARD_URL`, and then to this
    user's server on this machine. `token` defaults to `NODEYARD_TOKEN`. When a server that has
    answered goes away, requests are repeated for `patience` seconds.
    """

    def __init__(
        self, url: str | None = None, token: str | None = None, *, patience: float = 30.0
    ) -> None:
        url = url or os.environ.get("NODEYARD_URL")
        token = token or os.environ.get("NODEYARD_TOKEN")
        if not url and (notice := statedir.find_server(statedir.default_state_dir())):
            url, token = notice.url, token or statedir.read_token(statedir.default_state_dir())
        self._transport = Transport(url or _DEFAULT_URL, token, patience)

    @classmethod
    def from_config(cls, path: str | os.PathLike[str], token: str | None = None) -> Self:
        """Connect to the server that runs on this machine with that config file."""
        from nodeyard.config.document import state_dir_of  # the YAML library is slow to import

        try:
            state_dir = state_dir_of(Path(path), os.environ)
        except ConfigError as error:
            raise BadConfig(str(error)) from None

        def locate() -> str | None:
            notice = statedir.find_server(state_dir)
            return notice.url if notice else None

        if (url := locate()) is None:
            raise Unreachable(
                f"no server is running for {path}; start one with `nodeyard serve -c {path}`"
            )
        client = cls(
            url, token or os.environ.get("NODEYARD_TOKEN") or statedir.read_token(state_dir)
        )
        client._transport.relocate = locate
        return client

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def close(self) -> None:
        self._transport.close()

    # Leases

    @contextmanager
    def lease(
        self,
        nodes: str | Mapping[str, int],
        *,
        ttl: Duration = "5m",
        queue_timeout: Duration | None = None,
        priority: int | None = None,
        key: str | None = None,
        same_provider: bool = True,
        ssh_keys: Sequence[str] = (),
        metadata: Mapping[str, str] | None = None,
        host: str | None = None,
        on_wait: Callable[[Lease], None] | None = None,
        on_lost: Callable[[LeaseLost], None] | None = None,
    ) -> Iterator[ActiveLease]:
        """Wait for nodes, renew the lease in the background, and release it after the block.

        Raises LeaseFailed if it is never served. If it is lost meanwhile, that is logged as an
        error at once (or given to `on_lost`, on another thread), and the block ends in LeaseLost.
        """
        granted = self.acquire(
            nodes,
            ttl=ttl,
            queue_timeout=queue_timeout,
            priority=priority,
            key=key,
            same_provider=same_provider,
            ssh_keys=ssh_keys,
            metadata=metadata,
            host=host,
            on_wait=on_wait,
        )
        active = ActiveLease(self, self._transport, granted, on_lost)
        server_is_away = False
        try:
            yield active
        except Unreachable:
            server_is_away = True
            raise
        finally:
            active._finish(wait=not server_is_away)
        active.check()

    def acquire(
        self,
        nodes: str | Mapping[str, int],
        *,
        on_wait: Callable[[Lease], None] | None = None,
        **terms: Any,
    ) -> Lease:
        """Return an active lease, which the caller renews and releases; or raise LeaseFailed.

        `terms` are those of `create_lease`. `on_wait` is called about once a second while the
        lease is pending. If the wait is interrupted, the lease is cancelled.
        """
        terms["key"] = terms.get("key") or _key()
        create = partial(self.create_lease, nodes, **terms)
        lease = None
        try:
            lease = create()
            while lease.state == "pending":
                lease = self._get_lease(lease.id, 1 if on_wait else 30, _WAITING_PATIENCE)
                if on_wait and lease.state == "pending":
                    on_wait(lease)
        except NodeyardError:
            raise
        except BaseException:
            with suppress(Exception):
                # Interrupted in mid-request, we learn the id by sending the same key again.
                self.release((lease or create()).id)
            raise
        if lease.state != "active":
            if lease.ended_at is None:  # it lost a node before we saw it active
                self.release(lease.id)
            raise LeaseFailed(f"lease {lease.id} is {lease.state}: {lease.reason}")
        return lease

    def create_lease(
        self,
        nodes: str | Mapping[str, int],
        *,
        ttl: Duration | None = None,
        queue_timeout: Duration | None = None,
        priority: int | None = None,
        key: str | None = None,
        same_provider: bool = True,
        ssh_keys: Sequence[str] = (),
        metadata: Mapping[str, str] | None = None,
        host: str | None = None,
        wait: float = 0,
    ) -> Lease:
        """Ask for one node of a label, or for a count of each. The lease may still be pending."""
        body = {
            "nodes": {nodes: 1} if isinstance(nodes, str) else dict(nodes),
            "ttl": _duration(ttl),
            "queue_timeout": _duration(queue_timeout),
            "priority": priority,
            "key": key or _key(),
            "same_provider": same_provider,
            "ssh_keys": list(ssh_keys),
            "metadata": dict(metadata or {}),
            "host": host,
        }
        query = {"wait": wait or None}
        return parse(Lease, self._request("POST", "leases", body=body, query=query, slow=wait))

    def get_lease(self, lease_id: str, *, wait: float = 0) -> Lease:
        """Return a lease, after waiting up to `wait` seconds for it to stop being pending."""
        return self._get_lease(lease_id, wait, None)

    def leases(self, *, states: Iterable[str] = ()) -> Iterator[Lease]:
        return map(partial(parse, Lease), self._items("leases", state=_joined(states)))

    def renew(self, lease_id: str, *, ttl: Duration | None = None) -> Lease:
        body = {"ttl": _duration(ttl)}
        return parse(Lease, self._request("POST", "leases", lease_id, "renew", body=body))

    def release(self, lease_id: str) -> Lease:
        return parse(Lease, self._request("DELETE", "leases", lease_id))

    # Nodes

    def get_node(self, node_id: str) -> Node:
        return parse(Node, self._request("GET", "nodes", node_id))

    def nodes(
        self, *, states: Iterable[str] = (), provider: str | None = None, label: str | None = None
    ) -> Iterator[Node]:
        items = self._items("nodes", state=_joined(states), provider=provider, label=label)
        return map(partial(parse, Node), items)

    def hold_node(self, node_id: str, *, reason: str, ttl: Duration | None = None) -> Node:
        body = {"reason": reason, "ttl": _duration(ttl)}
        return parse(Node, self._request("POST", "nodes", node_id, "hold", body=body))

    def delete_node(self, node_id: str) -> Node:
        return parse(Node, self._request("DELETE", "nodes", node_id))

    def forget_node(self, node_id: str) -> None:
        self._request("POST", "nodes", node_id, "forget")

    def add_ssh_keys(self, node_id: str, ssh_keys: Sequence[str]) -> None:
        """Let the holders of these public keys log in to a leased or held node."""
        self._request("POST", "nodes", node_id, "keys", body={"ssh_keys": list(ssh_keys)}, slow=60)

    def node_console(self, node_id: str) -> Console:
        """Return the console log of a live node, or the one that was kept after a failed boot."""
        return parse(Console, self._request("GET", "nodes", node_id, "console", slow=60))

    def node_credential(self, node_id: str, *, ttl: Duration | None = None) -> Credential:
        """Get an expiring secret for a leased or held node, such as a namespace's kubeconfig."""
        body = {"ttl": _duration(ttl)}
        answer = self._request("POST", "nodes", node_id, "credential", body=body, slow=60)
        return parse(Credential, answer)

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
        copying.copy_in(partial(self.start, node_id), os.fspath(source), target)

    def copy_out(self, node_id: str, source: str, target: str | os.PathLike[str] = ".") -> None:
        """Copy a file or a directory from the node, as `cp -r` would."""
        copying.copy_out(partial(self.start, node_id), source, os.fspath(target))

    # Stacks

    def apply_stack(
        self, stack: Mapping[str, Any], *, dry_run: bool = False, budget: Duration | None = None
    ) -> StackChange:
        """Create or update a stack, given as a file would have it. Its nodes come later."""
        return self._change_stack((), {"stack": dict(stack)}, dry_run, budget)

    def stacks(self, *, states: Iterable[str] = ()) -> Iterator[Stack]:
        return map(partial(parse, Stack), self._items("stacks", state=_joined(states)))

    def get_stack(self, name: str, *, wait: float = 0) -> Stack:
        """Return a stack, after waiting up to `wait` seconds for it to stop changing."""
        query = {"wait": wait or None}
        return parse(Stack, self._request("GET", "stacks", name, query=query, slow=wait))

    def replan_stack(
        self,
        name: str,
        *,
        members: Sequence[str] = (),
        hosts: Sequence[str] | None = None,
        dry_run: bool = False,
        budget: Duration | None = None,
    ) -> StackChange:
        """Place anew what has not started. `hosts` are the candidates for `members`, or for all."""
        return self._change_stack(
            (name, "replan"), {"members": members, "hosts": hosts}, dry_run, budget
        )

    def migrate_member(
        self,
        name: str,
        member: str,
        *,
        excluded_hosts: Sequence[str] = (),
        replace: bool = False,
        dry_run: bool = False,
        budget: Duration | None = None,
    ) -> StackChange:
        """Begin to move a member off its host. With `replace`, it may lose its disk."""
        body = {"member": member, "excluded_hosts": excluded_hosts, "replace": replace}
        return self._change_stack((name, "migrate"), body, dry_run, budget)

    def delete_stack(self, name: str, *, wait: float = 0) -> None:
        """Delete a stack, and wait up to `wait` seconds for its nodes to go."""
        self._request("DELETE", "stacks", name, query={"wait": wait or None}, slow=wait)

    # Hosts

    def hosts(self, *, provider: str | None = None, states: Iterable[str] = ()) -> Iterator[Host]:
        items = self._items("hosts", provider=provider, state=_joined(states))
        return map(partial(parse, Host), items)

    def get_host(self, name: str, *, provider: str | None = None) -> Host:
        return parse(Host, self._request("GET", "hosts", name, query={"provider": provider}))

    def disable_host(
        self,
        name: str,
        *,
        provider: str | None = None,
        reason: str | None = None,
        evacuate: bool = False,
        replace: bool = False,
    ) -> Host:
        """Give a host nothing new. With `evacuate`, stacks' members begin to leave it."""
        body, query = (
            {"reason": reason, "evacuate": evacuate, "replace": replace},
            {"provider": provider},
        )
        return parse(Host, self._request("POST", "hosts", name, "disable", body=body, query=query))

    def enable_host(self, name: str, *, provider: str | None = None) -> Host:
        query = {"provider": provider}
        return parse(Host, self._request("POST", "hosts", name, "enable", query=query))

    def send_heartbeat(self, host: str, *, provider: str | None = None) -> None:
        self._request("POST", "hosts", host, "heartbeat", query={"provider": provider})

    # Clusters

    def clusters(self) -> Iterator[Cluster]:
        return map(partial(parse, Cluster), self._items("clusters"))

    def get_cluster(self, name: str, *, wait: float = 0) -> Cluster:
        """Return a cluster, after waiting up to `wait` seconds for it to stop changing."""
        query = {"wait": wait or None}
        return parse(Cluster, self._request("GET", "clusters", name, query=query, slow=wait))

    def scale_cluster(
        self,
        name: str,
        size: int,
        *,
        drain: bool = False,
        timeout: Duration | None = None,
        dry_run: bool = False,
    ) -> Scaling:
        """Set the size, and return the plan without waiting. `timeout` is the drain's deadline."""
        body = {"size": size, "drain": drain, "timeout": _duration(timeout), "dry_run": dry_run}
        return parse(Scaling, self._request("POST", "clusters", name, "scale", body=body, slow=120))

    # Images

    def images(
        self, *, image: str | None = None, states: Iterable[str] = ()
    ) -> Iterator[ImageVersion]:
        items = self._items("images", image=image, state=_joined(states))
        return map(partial(parse, ImageVersion), items)

    def get_image(self, name: str, version: int, *, wait: float = 0) -> ImageVersion:
        """Return a version, after waiting up to `wait` seconds for it to settle."""
        steps = ("images", name, "versions", str(version))
        return parse(
            ImageVersion, self._request("GET", *steps, query={"wait": wait or None}, slow=wait)
        )

    def add_image(
        self,
        name: str,
        path: str | os.PathLike[str],
        *,
        on_progress: Callable[[int], None] = lambda sent: None,
    ) -> ImageVersion:
        """Make a version of a file, and return before it is uploaded to the providers.

        A server that sees the same file reads it in place. To any other it is sent, and
        `on_progress` is told how many bytes have gone.
        """
        status, key, steps = os.stat(path), _key(), ("images", name, "versions")

        def content() -> Iterator[bytes]:
            with open(path, "rb") as file:
                while chunk := file.read(_CHUNK_BYTES):
                    yield chunk
                    on_progress(file.tell())

        same = {"size": status.st_size, "modified_ns": status.st_mtime_ns}
        body = {"path": os.path.abspath(path).encode(errors="replace").decode(), "key": key, **same}
        try:
            answer = self._request("POST", *steps, body=body)
        except APIError as error:
            if error.code != "file-not-found":
                raise
            answer = self._request("PUT", *steps, body=content, query={"key": key}, slow=600)
        return parse(ImageVersion, answer)

    def build_image(self, name: str) -> ImageVersion:
        """Start the image's build command on the server, without waiting for it."""
        answer = self._request("POST", "images", name, "build", body={"key": _key()})
        return parse(ImageVersion, answer)

    def delete_image(self, name: str, version: int, *, force: bool = False) -> ImageVersion:
        """Roll back from a version. Only `force` deletes the last good one."""
        steps, query = ("images", name, "versions", str(version)), {"force": force or None}
        return parse(ImageVersion, self._request("DELETE", *steps, query=query))

    # Providers, and the whole

    def providers(self) -> Iterator[Provider]:
        return map(partial(parse, Provider), self._items("providers"))

    def pause_provider(self, name: str, *, reason: str | None = None) -> Provider:
        body = {"reason": reason}
        return parse(Provider, self._request("POST", "providers", name, "pause", body=body))

    def resume_provider(self, name: str) -> Provider:
        return parse(Provider, self._request("POST", "providers", name, "resume"))

    def find_leftovers(self, provider: str, *, installation: str | None = None) -> Purge:
        """Return what `purge` could delete: our strays, and what other installations made."""
        return self._purge(provider, {"installation": installation, "dry_run": True}, 0)

    def purge(
        self, provider: str, *, installation: str, nodes: Iterable[str], wait: float = 0
    ) -> Purge:
        """Delete what these nodes of a lost installation left."""
        body = {"installation": installation, "dry_run": False, "nodes": list(nodes)}
        return self._purge(provider, body, wait)

    def status(self) -> Status:
        return parse(Status, self._request("GET", "status"))

    def explain(self, identifier: str) -> Explanation:
        return parse(Explanation, self._request("GET", "explain", identifier))

    def events(
        self,
        *,
        lease: str | None = None,
        node: str | None = None,
        provider: str | None = None,
        newest_first: bool = False,
    ) -> Iterator[Event]:
        order = "newest" if newest_first else "oldest"
        items = self._items("events", lease=lease, node=node, provider=provider, order=order)
        return map(partial(parse, Event), items)

    def _get_lease(self, lease_id: str, wait: float, patience: float | None) -> Lease:
        query = {"wait": wait or None}
        answer = self._request("GET", "leases", lease_id, query=query, slow=wait, patience=patience)
        return parse(Lease, answer)

    def _change_stack(
        self, steps: Sequence[str], body: dict[str, Any], dry_run: bool, budget: Duration | None
    ) -> StackChange:
        body |= {"dry_run": dry_run, "budget": _duration(budget)}
        answer = self._request("POST", "stacks", *steps, body=body, slow=_PLANNING_SECONDS)
        return parse(StackChange, answer)

    def _purge(self, provider: str, body: dict[str, Any], wait: float) -> Purge:
        how: dict[str, Any] = {
            "body": body,
            "query": {"wait": wait},
            "slow": wait + 120,
        }  # it lists first
        return parse(Purge, self._request("POST", "providers", provider, "purge", **how))

    def _request(self, method: str, *steps: str, slow: float = 0, **how: Any) -> Any:
        """`slow` is how long the server may rightly take."""
        path = "/v1/" + "/".join(map(segment, steps))
        return self._transport.request(method, path, timeout=REPLY_SECONDS + slow, **how)

    def _items(self, collection: str, **query: Any) -> Iterator[dict[str, Any]]:
        return self._transport.items(f"/v1/{collection}", query)


def _key() -> str:
    return str(uuid.uuid4())


def _joined(states: Iterable[str]) -> str | None:
    return states if isinstance(states, str) else ",".join(states) or None


def _duration(value: Duration | None) -> str | None:
    if isinstance(value, timedelta):
        value = value.total_seconds()
    return value if value is None or isinstance(value, str) else f"{value:.3f}s"
