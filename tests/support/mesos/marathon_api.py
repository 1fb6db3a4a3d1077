"""The routes of the stand-in's Marathon."""

import json
from datetime import UTC, datetime

from tests.support.mesos.marathon import Denied
from tests.support.mesos.server import Response

_REASONS = (
    "UnfulfilledRole",
    "UnfulfilledConstraint",
    "NoCorrespondingReservationFound",
    "AgentMaintenance",
    "InsufficientCpus",
    "InsufficientMemory",
    "InsufficientDisk",
    "InsufficientGpus",
    "InsufficientPorts",
    "DeclinedScarceResources",
)
_VERSION = "2021-07-27T00:00:00.000Z"


def error_page(status, words):
    """What a follower's web server writes when it gets no answer from a leader."""
    page = f"<html><body><h2>HTTP ERROR {status}</h2><pre>{words}</pre></body></html>"
    return Response(status, page, {"Content-Type": "text/html"})


def answer(marathon, request):
    try:
        return _route(marathon, request)
    except Denied as denied:
        return Response(denied.status, denied.body)
    except json.JSONDecodeError as error:
        return Response(400, {"message": "Invalid JSON", "details": str(error)})


def _route(marathon, request):
    match request.method, request.path.split("/", 3)[1:]:
        case "GET", ["v2", "info"]:
            return Response(200, {"name": "marathon", "frameworkId": marathon.framework_id})
        case "GET", ["v2", "apps"]:
            part = request.query.get("id", [""])[0].lower()
            embed = {each.partition(".")[2] for each in request.query.get("embed", ())}
            apps = [_app(marathon, app, embed) for app in marathon.apps.values() if part in app.id]
            return Response(200, {"apps": apps})
        case "POST", ["v2", "apps"]:
            return Response(201, _app(marathon, marathon.create(json.loads(request.body)), ()))
        case "GET", ["v2", "apps", app_id]:
            app = _app(marathon, marathon.find(app_id), ("tasks", "lastTaskFailure"))
            return Response(200, {"app": app})
        case "PATCH", ["v2", "apps", app_id]:
            changes = json.loads(request.body)
            return _result(marathon.update(app_id, changes, _forced(request, "false")))
        case "DELETE", ["v2", "apps", app_id]:
            return _result(marathon.delete(app_id, _forced(request, "true")))
        case "GET", ["v2", "deployments"]:
            return Response(200, [_deployment(*each) for each in marathon.deployments.items()])
        case "DELETE", ["v2", "deployments", deployment]:
            apps = marathon.cancel(deployment)
            if _forced(request, "false"):
                return Response(202, "")
            # Rolling back an app's first deployment deletes it.
            return _result([marathon.delete(app.id, force=True) for app in apps][-1])
        case "GET", ["v2", "queue"]:
            queue = [_queued(marathon, app) for app in marathon.apps.values() if app.queued]
            return Response(200, {"queue": queue})
    return error_page(404, "Not Found")


def _forced(request, default):
    return request.query.get("force", [default])[0].lower() == "true"


def _result(deployment):
    return Response(200, {"deploymentId": deployment, "version": _VERSION})


def _app(marathon, app, embed):
    view = app.definition | {
        "version": _VERSION,
        "tasksRunning": int(bool(app.task and app.task.reported_state == "TASK_RUNNING")),
        "deployments": [{"id": key} for key, apps in marathon.deployments.items() if app in apps],
    }
    if "tasks" in embed:
        view["tasks"] = [_task(app, app.task)] if app.task else []
    if "lastTaskFailure" in embed and app.failed:
        view["lastTaskFailure"] = {
            "appId": app.id,
            "taskId": app.failed.id,
            "state": app.failed.state,
            "message": app.failed.message,
            "host": app.failed.agent.hostname,
            "timestamp": _VERSION,
            "version": _VERSION,
        }
    return view


def _task(app, task):
    return {
        "id": task.id,
        "appId": app.id,
        "host": task.agent.hostname,
        "slaveId": task.agent.id,
        "state": task.reported_state,
        "role": task.role,
        "ports": task.ports,
        "stagedAt": datetime.fromtimestamp(task.staged_at, UTC).isoformat(),
    }


def _deployment(key, apps):
    return {"id": key, "affectedApps": [app.id for app in apps], "affectedPods": []}


def _queued(marathon, app):
    wait, processed = app.not_before - marathon.cluster.clock.monotonic(), app.declined.total()
    summary = [
        {"reason": reason, "declined": app.declined[reason], "processed": processed}
        for reason in _REASONS
    ]
    return {
        "app": app.definition,
        "count": app.definition["instances"],
        "role": app.definition["role"],
        "since": _VERSION,
        "delay": {"timeLeftSeconds": max(round(wait), 0), "overdue": wait <= 0},
        "processedOffersSummary": {
            "processedOffersCount": processed,
            "unusedOffersCount": processed,
            "rejectSummaryLastOffers": summary,
            "rejectSummaryLaunchAttempt": summary,
        },
    }
