"""The routes of the stand-in's leading Mesos master."""

import json

from tests.support.mesos import mesos_state
from tests.support.mesos.cluster import Refused
from tests.support.mesos.server import Response


def answer(cluster, request):
    match request.method, request.path.removeprefix("/master"):
        case "GET", "/roles":
            # A role that has no quota and is not in use is unknown.
            names = {*cluster.quotas, *(task.role for task in cluster.tasks)}
            return Response(200, {"roles": [_role(cluster, name) for name in sorted(names)]})
        case "GET", "/slaves":
            return Response(200, mesos_state.slaves(cluster))
        case "POST", "/api/v1":
            try:
                return _operate(cluster, request)
            except Refused as refused:
                return Response(refused.status, str(refused))
        case _, "/api/v1":
            return Response(405, "Expecting one of { 'POST' }")
    return Response(404, "")


def _operate(cluster, request):
    if request.headers.get("Content-Type") != "application/json":
        raise Refused(415, "Expecting 'Content-Type' of application/json")
    call = json.loads(request.body)
    if (kind := call.get("type")) == "GET_STATE":
        return Response(200, {"type": kind, "get_state": mesos_state.state(cluster)})
    changes = {
        "DEACTIVATE_AGENT": cluster.deactivate,
        "REACTIVATE_AGENT": cluster.reactivate,
        "DRAIN_AGENT": cluster.drain,
        "MARK_AGENT_GONE": cluster.mark_gone,
    }
    try:
        change, agent_id = changes[kind], call[kind.lower()]["agent_id"]["value"]
    except (KeyError, TypeError):
        raise Refused(400, "Failed to validate master::Call") from None
    if kind in cluster.forbidden_calls:
        raise Refused(403, "")
    change(agent_id)
    return Response(200, "")


def _role(cluster, name):
    consumed = +cluster.consumed(name)
    quota = {"guarantee": {}, "limit": cluster.quotas.get(name, {}), "consumed": consumed}
    return {"name": name, "weight": 1.0, "allocated": consumed, "quota": {"role": name, **quota}}
