"""The stand-in's cluster as its master shows it: without a word of what the user may not view."""

from collections import Counter

_PORTS = {"name": "ports", "type": "RANGES", "ranges": {"range": [{"begin": 31000, "end": 32000}]}}


def state(cluster):
    def visible(things):
        return [each for each in things if each.framework not in cluster.hidden_frameworks]

    tasks = visible((*cluster.tasks, *cluster.unacknowledged))
    known = [each for each in tasks if each.agent.registered]
    executors = [each for each in visible(cluster.executors) if each.agent.registered]
    frameworks = cluster.frameworks.keys() - cluster.hidden_frameworks
    return {
        "get_agents": _without_empty(
            agents=[_agent(cluster, each) for each in cluster.agents if each.registered],
            recovered_agents=[_info(each) for each in cluster.agents if each.recovered],
        ),
        "get_tasks": _without_empty(
            pending_tasks=[_task(cluster, each) for each in known if each.pending],
            tasks=[_task(cluster, each) for each in known if not each.pending],
            unreachable_tasks=[_task(cluster, each) for each in tasks if not each.agent.reachable],
            completed_tasks=[_task(cluster, each) for each in visible(cluster.completed)],
        ),
        "get_executors": _without_empty(executors=[_executor(each) for each in executors]),
        "get_frameworks": _without_empty(
            frameworks=[
                {"framework_info": {"id": {"value": key}, "name": cluster.frameworks[key]}}
                for key in sorted(frameworks)
            ]
        ),
    }


def slaves(cluster):
    nothing = {"cpus": 0, "mem": 0, "disk": 0, "gpus": 0}
    listed = [
        {
            "id": agent.id,
            "hostname": agent.hostname,
            "resources": agent.resources | {"ports": "[31000-32000]"},
            "used_resources": nothing | cluster.used(agent),
        }
        for agent in cluster.agents
        if agent.registered
    ]
    recovered = [{"id": agent.id} for agent in cluster.agents if agent.recovered]
    return {"slaves": listed, "recovered_slaves": recovered}


def _without_empty(**fields):
    return {name: value for name, value in fields.items() if value not in ([], None)}


def _info(agent):
    place = {"region": {"name": agent.region}, "zone": {"name": f"{agent.region}-a"}}
    return _without_empty(
        id={"value": agent.id},
        hostname=agent.hostname,
        port=5051,
        attributes=[_attribute(*each) for each in agent.attributes.items()],
        domain=agent.region and {"fault_domain": place},
    )


def _attribute(name, text):
    """An agent takes whatever looks like a number for one."""
    if text.replace(".", "", 1).isdecimal():
        return {"name": name, "type": "SCALAR", "scalar": {"value": float(text)}}
    return {"name": name, "type": "TEXT", "text": {"value": text}}


def _agent(cluster, agent):
    capabilities = ["MULTI_ROLE", *["AGENT_DRAINING"] * agent.can_drain]
    return _without_empty(
        agent_info=_info(agent),
        pid=f"slave(1)@{agent.address}:5051",
        active=agent.active,
        deactivated=agent.deactivated,
        drain_info=agent.drain and {"state": agent.drain, "config": {"mark_gone": False}},
        capabilities=[{"type": each} for each in capabilities],
        total_resources=_total_resources(cluster, agent),
    )


def _total_resources(cluster, agent):
    """Each role's share and each volume is an entry of its own."""
    unreserved, entries = Counter(agent.resources), [_PORTS]
    for role, amounts in agent.reserved.items():
        unreserved.subtract(amounts)
        if role in cluster.hidden_roles:
            continue
        left, reserved = Counter(amounts), {"role": role, "reservations": [{"role": role}]}
        for name, size in agent.volumes.get(role, {}).items():
            left["disk"] -= size
            entries += _resources({"disk": size}, disk={"persistence": {"id": name}}, **reserved)
        entries += _resources(left, **reserved)
    return entries + _resources(unreserved, role="*")


def _resources(amounts, **more):
    return [
        {"name": name.removesuffix("_revocable"), "type": "SCALAR", "scalar": {"value": amount}}
        | ({"revocable": {}} if name.endswith("_revocable") else {})
        | more
        for name, amount in amounts.items()
        if amount
    ]


def _task(cluster, task):
    state = task.reported_state
    if state == "TASK_UNREACHABLE" and cluster.frameworks.get(task.framework) != "marathon":
        state = "TASK_LOST"
    return _without_empty(
        task_id={"value": task.id},
        framework_id={"value": task.framework},
        agent_id={"value": task.agent.id},
        state=state,
        resources=_resources(task.resources),
    )


def _executor(executor):
    info = _without_empty(
        executor_id={"value": executor.id},
        framework_id={"value": executor.framework},
        resources=_resources(executor.resources),
    )
    return {"executor_info": info, "agent_id": {"value": executor.agent.id}}
