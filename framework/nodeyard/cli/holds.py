"""Holding the node of a failed command, for `run` and the GitLab stages."""

import shlex
from typing import Annotated

from nodeyard.cli.options import Target, duration_option
from nodeyard.cli.output import DEFAULT_TENANT, remark
from nodeyard.client import Client, NodeyardError
from nodeyard.client.hold_text import held_for

HoldFor = Annotated[str, duration_option("How long to hold the node after the failure.")]


def hold(
    client: Client, target: Target, node_id: str, reason: str, ttl: str, *, hosted: bool = False
) -> None:
    """Hold a node and print how to reach it. An error is only printed, to keep the exit status."""
    try:
        node = client.hold_node(node_id, reason=reason, ttl=ttl)
    except NodeyardError as error:
        remark(f"node {node_id} could not be held: {error}")
        return
    assert node.hold
    # Name the tenant, because whoever reads a job's log seldom has the job's token.
    whose = "" if node.tenant == DEFAULT_TENANT else f", for tokens of tenant {node.tenant}"
    remark(f"node {node_id} {held_for(node.hold, whose)}")
    if node.hold.warning:
        remark(node.hold.warning)
    where = _options(target)
    if hosted:
        remark(f"only a running server can reach it or end the hold: nodeyard serve{where}")
    remark(f"look at it: nodeyard node exec{where} {node_id} -- COMMAND")
    remark(f"delete it:  nodeyard node delete{where} {node_id}")


def _options(target: Target) -> str:
    words = []
    if target.url:
        words += ["--url", target.url]
    elif target.config:
        words += ["-c", str(target.config)]
    if target.ca:
        words += ["--ca", str(target.ca)]
    return "".join(f" {shlex.quote(word)}" for word in words)
