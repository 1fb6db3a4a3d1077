"""Converts Mesos agents to hosts."""

from dataclasses import replace

from nodeyard.sdk import Host
from nodeyard_mesos import resources
from nodeyard_mesos.state import Agent, AgentInfo, State, total


def hosts_of(state: State, last_seen: dict[str, Host]) -> dict[str, Host]:
    """Return the hosts by id. An unreachable agent is known only from the id in its tasks."""
    agents = state.get_agents
    unreachable = (each.agent_id for each in state.get_tasks.unreachable_tasks)
    silent = {key: Host(id=key, name=key) for key in unreachable}
    silent |= {each.id: _identity(each) for each in agents.recovered_agents}
    hosts = {key: replace(last_seen.get(key, host), alive=False) for key, host in silent.items()}
    return hosts | {each.id: _host(each) for each in agents.agents}


def _identity(info: AgentInfo) -> Host:
    instance_id = info.fields.get("instance_id")
    return Host(id=info.id, name=info.hostname, instance_id=instance_id, addresses=(info.hostname,))


def _host(agent: Agent) -> Host:
    # A pid reads `slave(1)@10.0.0.1:5051`.
    address = agent.pid.partition("@")[2].rpartition(":")[0].strip("[]")
    return replace(
        _identity(agent.agent_info),
        addresses=tuple(filter(None, dict.fromkeys((address, agent.agent_info.hostname)))),
        capacity=resources.as_amounts(total(agent.total_resources)),
        # A deactivated agent is also inactive, but the master still knows all of its tasks.
        alive=agent.active or agent.deactivated,
        cordoned=agent.deactivated,
    )
