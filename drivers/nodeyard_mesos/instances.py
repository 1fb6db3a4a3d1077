"""Derives an instance from a Marathon app, its task and its entry in the launch queue."""

import re
from collections.abc import Collection

from nodeyard.sdk import Connection, DriverError, Instance, NoCapacity, State
from nodeyard_mesos import resources
from nodeyard_mesos.replies import UNREACHABLE, App, Offers, Queued, Task

_STATES = {"TASK_RUNNING": State.RUNNING, UNREACHABLE: State.UNKNOWN}
# The last number of a task's id counts its launches.
_RELAUNCHED = re.compile(r"\._app\.(?!1$)\d+$")


def instance_of(app: App, queued: Queued | None, silent: Collection[str] = ()) -> Instance:
    task = next(iter(app.live_tasks), None)
    state, error = _state(app, task, queued)
    if task and task.host in silent and state in (State.STARTING, State.RUNNING):
        state = State.UNKNOWN
    return Instance(
        id=app.id,
        tags=app.labels,
        state=state,
        error=error,
        host=task.host if task else None,
        connection=_connection(app, task) if task else None,
        cost=resources.as_amounts(app.needs),
        incarnation=task.id if task else None,
    )


def _state(app: App, task: Task | None, queued: Queued | None) -> tuple[State, DriverError | None]:
    if app.instances == 0:
        return State.DELETING, None
    if loss := _loss(app, task, queued):
        return State.FAILED, DriverError(loss)
    if task:
        return _STATES.get(task.state, State.STARTING), None
    if queued:
        return State.STARTING, NoCapacity(_why_waiting(queued.processed_offers_summary))
    return State.STARTING, None


def _loss(app: App, task: Task | None, queued: Queued | None) -> str | None:
    """Return why the app's first task ended, or None if it has not."""
    failure = app.last_task_failure
    if failure and not (task and task.id == failure.task_id):
        words = failure.message or "Mesos gives no cause"
        return f"its task ended on {failure.host} with {failure.state}: {words}"
    # A task that is killed, or that exits with 0, leaves no failure on record.
    if task is None and app.tasks:
        return f"its task ended on {app.tasks[0].host} with {app.tasks[0].state}"
    if task is None:
        held_back = queued and not queued.delay.overdue
        return "its task ended; a node's command must keep running" if held_back else None
    if task.state == "TASK_KILLING":
        return f"its task is being killed on {task.host}"
    return "its task ended, and Marathon started another" if _RELAUNCHED.search(task.id) else None


def _why_waiting(offers: Offers) -> str:
    # Each summary names every reason, most of them with a count of 0.
    for summary in (offers.reject_summary_last_offers, offers.reject_summary_launch_attempt):
        if reasons := [f"{each.reason} ({each.declined:,})" for each in summary if each.declined]:
            return f"Marathon declined the offers of Mesos: {', '.join(reasons)}"
    if offers.processed_offers_count:
        return "Marathon has used none of the offers of Mesos yet"
    return "Mesos has made no offer: its hosts are full, or the role is at its quota"


def _connection(app: App, task: Task) -> Connection:
    asked = (app.container and app.container.port_mappings) or app.port_definitions or []
    ports = {
        f"port/{port.name}": str(number)
        for port, number in zip(asked, task.ports, strict=False)
        if port.name
    }
    return Connection(
        type="mesos",
        address=task.host,
        port=next(iter(task.ports), None),
        details={"app": app.id, "task": task.id, **ports},
    )
