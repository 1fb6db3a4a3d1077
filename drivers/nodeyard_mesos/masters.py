"""The requests that the driver makes of Mesos."""

import json
from typing import TypeVar

from pydantic import BaseModel

from nodeyard.sdk import Context, NotFound, Rejected
from nodeyard_mesos.options import Service
from nodeyard_mesos.replies import RoleQuota, Roles
from nodeyard_mesos.servers import Servers
from nodeyard_mesos.state import AgentTotals, AgentTotalsReply, State, StateReply
from nodeyard_mesos.transport import Answer, Transport

M = TypeVar("M", bound=BaseModel)


class Masters:
    def __init__(self, service: Service, context: Context) -> None:
        self._servers = Servers("Mesos", service.servers)
        self._transport = Transport("Mesos", service, context)

    def quotas(self) -> dict[str, RoleQuota]:
        """Return the quota of each role that Mesos knows and that the driver's user may view."""
        return {each.name: each.quota for each in self._get("/roles", Roles).roles}

    def sums(self) -> list[AgentTotals]:
        return self._get("/slaves", AgentTotalsReply).slaves

    def state(self) -> State:
        return self._servers.ask(
            lambda url: StateReply.model_validate(self._call(url, "GET_STATE").json()).get_state
        )

    def deactivate(self, agent_id: str) -> None:
        self._change("DEACTIVATE_AGENT", agent_id)

    def reactivate(self, agent_id: str) -> bool:
        """Reactivate an agent. Return False if it was not deactivated, or is unknown."""
        try:
            self._change("REACTIVATE_AGENT", agent_id)
        except Rejected as refusal:
            if "Agent is not deactivated" not in str(refusal):
                raise
            return False
        return True

    def drain(self, agent_id: str) -> None:
        """Kill all of the agent's tasks, each with its own grace period."""
        # Send it once, or a second master's refusal could hide that the first began the drain.
        self._change("DRAIN_AGENT", agent_id, once=True)

    def mark_gone(self, agent_id: str) -> None:
        self._change("MARK_AGENT_GONE", agent_id)

    def _change(self, kind: str, agent_id: str, *, once: bool = False) -> None:
        fields = {kind.lower(): {"agent_id": {"value": agent_id}}}
        try:
            self._servers.ask(lambda url: self._call(url, kind, **fields), once=once)
        except Rejected as refusal:
            # Match the message, because the status is 400 or 404 and both have other meanings.
            if str(refusal).endswith(("Unknown agent", f"Agent '{agent_id}' not found")):
                raise NotFound(f"Mesos has no agent {agent_id}") from None
            raise Rejected(f"{refusal}, to {kind}") from None

    def _call(self, url: str, kind: str, **fields: object) -> Answer:
        body = json.dumps({"type": kind, **fields})
        return self._transport.request("POST", f"{url}/api/v1", data=body)

    def _get(self, path: str, model: type[M]) -> M:
        return self._servers.ask(
            lambda url: model.model_validate(self._transport.request("GET", url + path).json())
        )
