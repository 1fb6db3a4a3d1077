"""The stand-in as a whole: one model behind several Marathon servers and Mesos masters."""

import base64
import json
import threading
from contextlib import contextmanager

from nodeyard.sdk import SystemClock
from tests.support.mesos import marathon_api, mesos_api
from tests.support.mesos.cluster import Cluster
from tests.support.mesos.marathon import Marathon
from tests.support.mesos.server import Response, Server

PASSWORD = "s3cret-of-the-stand-in"


def basic(username, password):
    return "Basic " + base64.b64encode(f"{username}:{password}".encode()).decode()


class StandIn:
    """It has two agents, and the role `nodeyard` with a quota of 100 cores."""

    def __init__(self, clock=None):
        self.cluster = Cluster(clock or SystemClock(), quotas={"nodeyard": {"cpus": 100}})
        self.cluster.add_agent(rack="r1")
        self.cluster.add_agent(rack="r2")
        self.marathon = Marathon(self.cluster)
        self.marathons = [Server(self._as_marathon) for _ in range(2)]
        self.masters = [Server(self._as_master) for _ in range(3)]
        self.marathon_has_leader = True
        self.leading_master = self.masters[0]
        self.marathon_login = basic("yard", PASSWORD)
        self.mesos_login = basic("reader", PASSWORD)
        self._lock = threading.RLock()

    def options(self, **changes):
        """Return the provider options that reach it. A mapping among `changes` is merged."""
        options = {
            "role": "nodeyard",
            "marathon": _service(self.marathons, "yard"),
            "mesos": _service(self.masters, "reader"),
        }
        for key, value in changes.items():
            options[key] = options[key] | value if isinstance(value, dict) else value
        return {key: value for key, value in options.items() if value is not None}

    @contextmanager
    def now(self):
        """Surround a look at the model, or a change to it, while requests may be coming in."""
        with self._lock:
            self.marathon.catch_up()
            yield
            self.marathon.catch_up()

    def contents(self):
        """Return the ids of all apps, tasks and deployments."""
        with self.now():
            tasks = (task.id for task in self.cluster.tasks)
            return [*self.marathon.apps, *tasks, *self.marathon.deployments]

    def requests(self, start=""):
        """Return the requests to Marathon that begin so, such as `POST /v2`."""
        made = (request for server in self.marathons for request in server.requests)
        return [request for request in made if str(request).startswith(start)]

    def calls(self, kind):
        """Return the operator calls of this type that were sent to any master."""
        bodies = (request.body for server in self.masters for request in server.requests)
        return [call for call in map(json.loads, filter(None, bodies)) if call["type"] == kind]

    def close(self):
        for server in (*self.marathons, *self.masters):
            server.close()

    def _as_marathon(self, server, request):
        """A follower passes requests on, so all servers answer alike."""
        if not self.marathon_has_leader:
            return marathon_api.error_page(502, "Could not determine the current leader")
        if request.headers.get("Authorization") != self.marathon_login:
            return Response(401, "")
        with self.now():
            return marathon_api.answer(self.marathon, request)

    def _as_master(self, server, request):
        if request.headers.get("Authorization") != self.mesos_login:
            return Response(401, "")
        if (leader := self.leading_master) is None:
            return Response(503, "No leader elected")
        if server is not leader:
            return Response(307, "", {"Location": f"//{leader.address}{request.target}"})
        with self.now():
            return mesos_api.answer(self.cluster, request)


def _service(servers, username):
    return {"servers": [each.url for each in servers], "username": username, "password": PASSWORD}
