"""`nodeyard ansible`: a lease or a stack as Ansible's inventory."""

import re
import shlex
import sys
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Annotated, Any

import typer

from nodeyard.cli import output
from nodeyard.cli.failures import BadInput, Failure
from nodeyard.cli.leases import public_keys
from nodeyard.cli.options import group
from nodeyard.client import Client, Node
from nodeyard.util.openssh import Hop
from nodeyard.util.text import lease_outcome, quote

app = group()

# Ansible can mark values as plain text but not names, so a name must hold no template syntax.
_PLAIN_NAME = re.compile(r"[^\W_][\w ./:-]*")


@dataclass(frozen=True)
class _Host:
    name: str
    node: Node
    groups: dict[str, str]
    variables: dict[str, Any]


@app.remote_command()
def inventory(
    client: Client,
    lease: Annotated[str | None, typer.Option("--lease", metavar="LEASE")] = None,
    stack: Annotated[str | None, typer.Option("--stack", metavar="NAME")] = None,
    ssh_key: Annotated[
        list[Path] | None, typer.Option(metavar="FILE", help="Public keys to install first.")
    ] = None,
    as_json: Annotated[
        bool, typer.Option("--json", "--list", help="Print JSON, as an inventory script does.")
    ] = False,
) -> None:
    """Print the nodes of a lease or a stack as an Ansible inventory."""
    keys = [line for path in ssh_key or () for line in public_keys(path)]
    if bool(lease) == bool(stack):
        raise BadInput("give either --lease LEASE or --stack NAME")
    hosts: dict[str, dict[str, Any]] = {}
    groups: dict[str, list[str]] = {}
    for host in _of_lease(client, lease) if lease else _of_stack(client, stack or ""):
        node = host.node
        try:
            hosts[host.name] = _ssh_variables(node) | _node_variables(node) | host.variables
        except ValueError as error:
            output.remark(f"warning: {host.name} is left out: {error}")
            continue
        if keys:
            client.add_ssh_keys(node.id, keys)
        for kind, name in ({"label": node.label, "provider": node.provider} | host.groups).items():
            groups.setdefault(re.sub(r"\W", "_", f"{kind}_{name}"), []).append(host.name)
    if not hosts:
        raise Failure(f"{quote(lease or stack)} has no node that Ansible can reach")
    (_print_json if as_json else _print_yaml)(hosts, groups)


def _of_lease(client: Client, lease_id: str) -> Iterator[_Host]:
    lease = client.get_lease(lease_id)
    if lease.state != "active":
        raise Failure(lease_outcome(lease.id, lease.state, lease.reason))
    metadata = {}
    for name, value in lease.metadata.items():
        if _PLAIN_NAME.fullmatch(name):
            metadata[name] = value
        else:
            output.remark(f"warning: the metadata {quote(name)} is left out, for its name")
    for node in lease.nodes:
        yield _Host(node.id, node, {}, {"nodeyard_lease": lease.id, "nodeyard_metadata": metadata})


def _of_stack(client: Client, name: str) -> Iterator[_Host]:
    stack = client.get_stack(name)
    for member in stack.members:
        # The stack's name is included because Ansible merges same-named hosts across inventories.
        full_name = f"{stack.name}.{member.name}"
        if member.node is None or member.node.state not in ("in-use", "held"):
            output.remark(f"warning: {full_name} is left out: it is {member.state}")
            continue
        entry = member.name if member.name in stack.spec["nodes"] else member.name.rsplit("-", 1)[0]
        variables = {"nodeyard_stack": stack.name, "nodeyard_member": member.name}
        yield _Host(full_name, member.node, {"stack": stack.name, "member": entry}, variables)


def _ssh_variables(node: Node) -> dict[str, Any]:
    if node.connection is None or node.connection.type != "ssh":
        raise ValueError("it has no SSH")
    hop = Hop.of(node.connection)
    if not hop.host_keys:
        output.remark(f"warning: node {node.id} has no known host key, so none is checked")
    sharing = ["-o", "ControlMaster=auto", "-o", "ControlPersist=60s"]
    return {
        "ansible_connection": "ssh",
        "ansible_host": hop.address,
        "ansible_port": hop.port,
        **({"ansible_user": hop.user} if hop.user else {}),
        # Ansible puts these first, and ssh keeps an option's first value, so nothing overrides
        # them.
        "ansible_ssh_args": shlex.join([*hop.flags(), *sharing]),
        # The default path is named by address, so it could reuse a connection to an earlier node.
        "ansible_control_path": f"%(directory)s/{node.id}",
    }


def _node_variables(node: Node) -> dict[str, Any]:
    return {
        "nodeyard_node": node.id,
        "nodeyard_label": node.label,
        "nodeyard_provider": node.provider,
        "nodeyard_instance_id": node.instance_id,
        "nodeyard_zone": node.zone,
        "nodeyard_host": node.host,
    }


def _marked(value: Any, mark: Callable[[str], object]) -> Any:
    """Apply `mark` to every string, so that Ansible does not evaluate it as a template."""
    if isinstance(value, dict):
        return {name: _marked(item, mark) for name, item in value.items()}
    return mark(value) if isinstance(value, str) else value


def _print_json(hosts: dict[str, dict[str, Any]], groups: dict[str, list[str]]) -> None:
    variables = _marked(hosts, lambda text: {"__ansible_unsafe": text})
    output.print_json(
        {name: {"hosts": members} for name, members in groups.items()}
        | {"_meta": {"hostvars": variables}}
    )


def _print_yaml(hosts: dict[str, dict[str, Any]], groups: dict[str, list[str]]) -> None:
    from ruamel.yaml import YAML
    from ruamel.yaml.comments import TaggedScalar

    # Ansible reads a tagged "1" or "no" as if it had no quotes, so only a template gets the tag.
    def mark(text: str) -> object:
        is_template = "{" in text or "#jinja2" in text  # that header can choose other delimiters
        return TaggedScalar(text, style='"', tag="!unsafe") if is_template else text

    children = {name: {"hosts": dict.fromkeys(members)} for name, members in groups.items()}
    yaml = YAML()
    yaml.version, yaml.width, yaml.allow_unicode = (1, 1), sys.maxsize, False
    yaml.dump({"all": {"hosts": _marked(hosts, mark), "children": children}}, sys.stdout)
