"""The stand-in's Marathon: apps, deployments and the launch queue. An app has at most one task."""

import uuid
from collections import Counter
from dataclasses import dataclass, field

from tests.support.mesos import rules

_LACKING = {
    "cpus": "InsufficientCpus",
    "mem": "InsufficientMemory",
    "disk": "InsufficientDisk",
    "gpus": "InsufficientGpus",
}


class Denied(Exception):
    def __init__(self, status, message, **more):
        super().__init__(message)
        self.status, self.body = status, {"message": message, **more}


@dataclass(eq=False)
class App:
    definition: dict
    instance: str = field(default_factory=lambda: str(uuid.uuid4()))
    launches: int = 0
    task: object = None
    failed: object = None
    """The last task that failed. One that is killed or finishes leaves no trace."""
    not_before: float = 0
    declined: Counter = field(default_factory=Counter)
    """The last offers, by the reason for declining them."""

    @property
    def id(self):
        return self.definition["id"]

    @property
    def queued(self):
        return self.definition["instances"] > 0 and self.task is None

    @property
    def settled(self):
        if self.definition["instances"] == 0:
            return self.task is None
        return self.task is not None and self.task.reported_state == "TASK_RUNNING"


class Marathon:
    def __init__(self, cluster):
        self.cluster = cluster
        self.framework_id = f"{uuid.uuid4()}-0000"
        cluster.frameworks[self.framework_id] = "marathon"
        self.default_role = "*"
        self.deployment_limit = 100
        self.apps = {}
        self.deployments = {}
        """The apps that each deployment holds, by its id."""
        self.cancelled = []
        """The ids of the apps whose deployments were cut short."""
        self._deleted = []

    def find(self, app_id):
        app_id = "/" + app_id.strip("/")
        if app_id not in self.apps:
            raise Denied(404, f"App '{app_id}' does not exist")
        return self.apps[app_id]

    def create(self, body):
        app = App(self._valid(rules.with_defaults(body, self.default_role)))
        self._check_limit()
        if app.id in self.apps:
            raise Denied(409, f"An app with id [{app.id}] already exists.")
        self.deploy([app])
        self.apps[app.id] = app
        return app

    def update(self, app_id, changes, force):
        self._check_limit()
        app = self.find(app_id)
        definition = self._valid(app.definition | changes)
        deployment = self.deploy([app], force)
        app.definition = definition
        return deployment

    def delete(self, app_id, force):
        """The app is gone at once, and its task some time later."""
        self._check_limit()
        app = self.find(app_id)
        deployment = self.deploy([app], force)
        app.definition["instances"] = 0
        self._deleted.append(self.apps.pop(app.id))
        return deployment

    def deploy(self, apps, force=False):
        ids = {app.id for app in apps}
        locks = [key for key, held in self.deployments.items() if ids & {app.id for app in held}]
        if locks and not force:
            holders = [{"id": key} for key in locks]
            raise Denied(409, "App is locked by one or more deployments.", deployments=holders)
        for key in locks:
            self.cancel(key)
        self.deployments[key := str(uuid.uuid4())] = apps
        return key

    def cancel(self, deployment):
        if deployment not in self.deployments:
            raise Denied(404, f"DeploymentPlan {deployment} does not exist")
        apps = self.deployments.pop(deployment)
        self.cancelled += [app.id for app in apps]
        return apps

    def catch_up(self):
        """Do all that is due by now."""
        for step in (self._stop, self._note_end, self._start):
            for app in (*self.apps.values(), *self._deleted):
                step(app)
            self.cluster.catch_up()
        self._deleted = [app for app in self._deleted if app.task]
        self.deployments = {
            key: apps
            for key, apps in self.deployments.items()
            if not all(app.settled for app in apps)
        }

    def _valid(self, definition):
        faults = rules.faults(definition, self.default_role)
        if details := [{"path": path, "errors": [words]} for path, words in faults]:
            raise Denied(422, "Object is not valid", details=details)
        return definition

    def _check_limit(self):
        if len(self.deployments) >= (most := self.deployment_limit):
            raise Denied(403, f"Max number ({most}) of running deployments is achieved.")

    def _stop(self, app):
        if not app.task:
            return
        impatient = app.definition["unreachableStrategy"] != "disabled"
        if not app.task.agent.reachable and (impatient or app.id not in self.apps):
            # It is forgotten, and dies if its agent comes back.
            self.cluster.kill(app.task)
            app.task, app.instance, app.launches = None, str(uuid.uuid4()), 0
        elif app.definition["instances"] == 0:
            self.cluster.kill(app.task)

    def _note_end(self, app):
        if app.task and not app.task.live:
            if app.task.state not in ("TASK_FINISHED", "TASK_KILLED"):
                app.failed = app.task
            first, factor = app.definition["backoffSeconds"], app.definition["backoffFactor"]
            delay = first * factor ** (app.launches - 1)
            delay = min(delay, app.definition["maxLaunchDelaySeconds"])
            delay = 0 if app.task.drained else delay
            app.task, app.not_before = None, self.cluster.clock.monotonic() + delay

    def _start(self, app):
        if not app.queued or self.cluster.clock.monotonic() < app.not_before:
            return
        definition, app.declined = app.definition, Counter()
        needs = {name: definition[name] for name in _LACKING}
        for agent, free in self.cluster.offers(definition["role"]):
            reasons = [_LACKING[name] for name in needs if needs[name] > free[name]]
            if not all(rules.meets(agent, each) for each in definition.get("constraints", ())):
                reasons.insert(0, "UnfulfilledConstraint")
            if reasons:
                app.declined[reasons[0]] += 1
                continue
            app.launches += 1
            name = f"{app.id[1:].replace('/', '_')}.instance-{app.instance}._app.{app.launches}"
            ports, image = len(rules.ports_of(definition)), rules.image_of(definition)
            app.task = self.cluster.launch(name, definition["role"], needs, agent, ports, image)
            app.task.framework = self.framework_id
            return
