"""The routes of the stand-in's leading Mesos master."""

from tests.support.mesos.server import Response


def answer(cluster, request):
    match request.method, request.path.removeprefix("/master"):
        case "GET", "/roles":
            # A role that has no quota and is not in use is unknown.
            names = {*cluster.quotas, *(task.role for task in cluster.tasks)}
            return Response(200, {"roles": [_role(cluster, name) for name in sorted(names)]})
    return Response(404, "")


def _role(cluster, name):
    consumed = +cluster.consumed(name)
    quota = {"guarantee": {}, "limit": cluster.quotas.get(name, {}), "consumed": consumed}
    return {"name": name, "weight": 1.0, "allocated": consumed, "quota": {"role": name, **quota}}
