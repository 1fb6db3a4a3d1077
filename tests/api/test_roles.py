"""Every route, with every kind of token. A route that is not in the table fails the first test."""

import itertools
import re
from contextlib import closing

import httpx
import pytest
from websockets.exceptions import InvalidStatus
from websockets.sync.client import connect

from nodeyard.api.app import create_routes
from nodeyard.testing import Server
from tests.support.processes import PATIENCE
from tests.support.stacks import lab, stack

pytestmark = pytest.mark.slow

TOKENS = {
    "other-admin": {"role": "admin"},
    "overseer": {"role": "viewer"},
    "red-user": {"tenant": "red"},
    "red-viewer": {"tenant": "red", "role": "viewer"},
    "blue-user": {"tenant": "blue"},
    "blue-viewer": {"tenant": "blue", "role": "viewer"},
}
ADMINS = {"other-admin"}
OVERSEERS = ADMINS | {"overseer"}
USERS = ADMINS | {"red-user", "blue-user"}
EVERYONE = set(TOKENS)
OPEN = None

KEY = {"ssh_keys": ["ssh-ed25519 AAAA"]}
# Each route, who may use it, and a body. The leases, nodes and stacks that they name are red's.
ROUTES = {
    "GET /healthz": (OPEN, None),
    "HEAD /healthz": (OPEN, None),
    "GET /metrics": (OPEN, None),
    "GET /openapi.json": (OPEN, None),
    "HEAD /openapi.json": (OPEN, None),
    "GET /": (OPEN, None),
    "GET /page/{file}": (OPEN, None),
    "GET /page/api/{view}": (EVERYONE, None),
    "POST /page/sign-in": (set(), None),  # it takes a link's code, and no token
    "POST /page/sign-out": (set(), None),  # it takes only a browser's token
    "POST /v1/leases": (USERS, {"nodes": {"small": 1}, "ttl": "1s"}),
    "GET /v1/leases": (EVERYONE, None),
    "GET /v1/leases/{lease_id}": (EVERYONE, None),
    "POST /v1/leases/{lease_id}/renew": (USERS, None),
    "DELETE /v1/leases/{lease_id}": (USERS, None),
    "GET /v1/nodes": (EVERYONE, None),
    "GET /v1/nodes/{node_id}": (EVERYONE, None),
    "POST /v1/nodes/{node_id}/hold": (USERS, {"reason": "for a look", "ttl": "1s"}),
    "DELETE /v1/nodes/{node_id}": (USERS, None),
    "POST /v1/nodes/{node_id}/forget": (ADMINS, None),
    "POST /v1/nodes/{node_id}/keys": (USERS, KEY),
    "POST /v1/nodes/{node_id}/credential": (USERS, None),
    "GET /v1/nodes/{node_id}/console": (USERS, None),
    "WS /v1/nodes/{node_id}/exec": (USERS, None),
    "POST /v1/jobs": (USERS, {"node": "{node_id}", "command": ["true"]}),
    "GET /v1/jobs": (EVERYONE, None),
    "GET /v1/jobs/{job_id}": (EVERYONE, None),
    "GET /v1/jobs/{job_id}/log": (USERS, None),
    "POST /v1/jobs/{job_id}/cancel": (USERS, None),
    "GET /v1/providers": (EVERYONE, None),
    "GET /v1/providers/{name}": (EVERYONE, None),
    "POST /v1/providers/{name}/pause": (ADMINS, None),
    "POST /v1/providers/{name}/resume": (ADMINS, None),
    "POST /v1/providers/{name}/purge": (ADMINS, {}),
    "GET /v1/usage": (EVERYONE, None),
    "GET /v1/usage/leases": (EVERYONE, None),
    "GET /v1/hosts": (OVERSEERS, None),
    "GET /v1/hosts/{name}": (OVERSEERS, None),
    "POST /v1/hosts/{name}/disable": (ADMINS, None),
    "POST /v1/hosts/{name}/enable": (ADMINS, None),
    "POST /v1/hosts/{name}/heartbeat": (ADMINS, None),
    "POST /v1/stacks": (USERS, {"stack": stack("new", web=("small", 1)), "dry_run": True}),
    "GET /v1/stacks": (EVERYONE, None),
    "GET /v1/stacks/{name}": (EVERYONE, None),
    "POST /v1/stacks/{name}/replan": (USERS, {}),
    "POST /v1/stacks/{name}/migrate": (USERS, {"member": "web-0", "replace": True}),
    "DELETE /v1/stacks/{name}": (USERS, None),
    "GET /v1/clusters": (OVERSEERS, None),
    "GET /v1/clusters/{name}": (OVERSEERS, None),
    "POST /v1/clusters/{name}/scale": (ADMINS, {"size": 1}),
    "GET /v1/runner-pools": (EVERYONE, None),
    "GET /v1/images": (EVERYONE, None),
    "GET /v1/images/{name}/versions/{version}": (EVERYONE, None),
    "POST /v1/images/{name}/versions": (ADMINS, {"path": "/nonexistent"}),
    "PUT /v1/images/{name}/versions": (ADMINS, "a raw image"),
    "POST /v1/images/{name}/build": (ADMINS, None),
    "DELETE /v1/images/{name}/versions/{version}": (ADMINS, None),
    "GET /v1/status": (EVERYONE, None),
    "GET /v1/explain/{identifier}": (EVERYONE, None),
    "GET /v1/events": (EVERYONE, None),
    "GET /v1/labels": (EVERYONE, None),
    "POST /v1/config/reload": (ADMINS, None),
    "POST /v1/tokens": (ADMINS, {"name": "newcomer", "tenant": "blue"}),
    "GET /v1/tokens": (ADMINS, None),
    "DELETE /v1/tokens/{name}": (ADMINS, None),
    "POST /v1/tokens/{name}/rotate": (ADMINS, None),
    "POST /v1/tokens/{name}/enable": (ADMINS, None),
    "POST /v1/store/confirm": (ADMINS, None),
    "POST /v1/store/promote": (ADMINS, None),
    "GET /v1/tenants": (EVERYONE, None),
    "GET /v1/whoami": (EVERYONE, None),
    "POST /v1/sign-in-links": (EVERYONE, None),
}
# These routes record no event: they are called too often, or change nothing in this test.
UNRECORDED = ("/renew", "/heartbeat", "/purge", "/sign-in-links", "/v1/stacks", "/replan")
UNRECORDED += ("/tokens/{name}/enable", "/store/confirm", "/cancel")


class Scene:
    def __init__(self, server):
        self.url, self.names = server.url, (f"reds-{n}" for n in itertools.count())
        self.http = httpx.Client(base_url=server.url, timeout=PATIENCE, trust_env=False)
        self.tokens = {"admin": server.token, "nobody": "", "stranger": "ny_wrong"}
        for name, terms in TOKENS.items():
            self.tokens[name] = self.must("admin", "POST /v1/tokens", {"name": name} | terms)[
                "token"
            ]
        self.must("admin", "PUT /v1/images/os/versions", "a raw image")
        self.reds = ["red"]

    def send(self, who, route, body=None):
        """Return the status and the text."""
        method, path = route.split()
        headers = {"Authorization": f"Bearer {self.tokens[who]}"} if self.tokens[who] else {}
        if isinstance(body, dict) and body.get("node") == "{node_id}":
            body = body | {"node": self.node}
        if method != "WS":
            reply = self.http.request(method, path, json=body, headers=headers)
            return reply.status_code, reply.text
        try:
            with connect(f"ws{self.url[4:]}{path}", additional_headers=headers, proxy=None) as ws:
                ws.send('{"command": ["true"]}')
                text = ws.recv(PATIENCE)
                return 404 if "not-found" in text else 403 if "forbidden" in text else 200, text
        except InvalidStatus as error:
            return error.response.status_code, ""

    def must(self, who, route, body=None):
        status, text = self.send(who, route, body)
        assert status < 300, text
        return httpx.Response(status, text=text or "null").json()

    def filled(self, route):
        """Return the route with the ids of fresh things, and whether those are red's."""
        kind = "".join(route.split("/")[2:3])
        name = {"providers": "cloud", "hosts": "h1", "clusters": "ci", "images": "os"}.get(kind)
        lease = self.must("red-user", "POST /v1/leases?wait=60", {"nodes": {"small": 1}})
        node = lease["nodes"][0]["id"]
        self.reds += [lease["id"], node]
        if kind == "stacks":
            self.reds.append(name := next(self.names))
            self.must("red-user", "POST /v1/stacks", {"stack": stack(name, web=("small", 1))})
            self.must("red-user", f"GET /v1/stacks/{name}?wait=60")
        if route.endswith("/enable"):
            self.must("admin", "POST /v1/hosts/h1/disable")
        if kind == "tokens":
            name = next(self.names)
            self.must("admin", "POST /v1/tokens", {"name": name, "role": "viewer"})
        ids = {"lease_id": lease["id"], "identifier": lease["id"], "node_id": node}
        self.node = node
        if kind == "jobs":  # a fake node runs no command, but the job's record stays
            self.send("red-user", "POST /v1/jobs", {"node": node, "command": ["true"]})
            (job,) = self.must("red-user", f"GET /v1/jobs?node={node}")["items"]
            self.reds.append(job["id"])
            ids["job_id"] = job["id"]
        is_reds = "{" in route and kind in ("leases", "nodes", "stacks", "explain", "jobs")
        is_reds |= route == "POST /v1/jobs"
        return route.format(name=name, version=1, file="main.js", view="nodes", **ids), is_reds

    def deeds(self, who):
        events = self.must("admin", "GET /v1/events?order=newest&limit=1000")["items"]
        return {event["id"] for event in events if event["actor"] == who}

    def close(self):
        self.http.close()


@pytest.fixture(scope="module")
def server():
    site = {f"h{n}": {"capacity": {"cores": 500, "memory": "999GiB"}} for n in (1, 2)}
    labels = {"small": {}, "worker": {"joins": True}}
    config = {
        "providers": {"cloud": lab(site, labels=labels, poll_interval="0.01s")},
        "clusters": {"ci": {"manager": "cloud", "label": "worker", "cordon-pause": "0.1s"}},
        "images": {"os": {"providers": ["cloud"], "format": "raw", "keep": 9, "build": "false"}},
    }
    with Server(config) as running:
        yield running


@pytest.fixture(scope="module")
def scene(server):
    with closing(Scene(server)) as made:
        yield made


def test_the_table_has_every_route(server):
    app = create_routes(
        server._server.engine, authenticator=None, followers=None, reloader=None, temporary=False
    )
    served = {
        f"{method} {route.path}"
        for route in app.routes
        for method in getattr(route, "methods", None) or ["WS"]
    }
    assert served == set(ROUTES)


@pytest.mark.parametrize("route", ROUTES)
def test_a_route_serves_its_roles_and_no_others(scene, route):
    allowed, body = ROUTES[route]
    filled, is_reds = scene.filled(route)
    refusals = {} if allowed is OPEN else {"nobody": 401, "stranger": 401}
    for who in TOKENS if allowed is not OPEN else ():
        if who not in allowed:
            refusals[who] = 403 if allowed else 401
        elif is_reds and who.startswith("blue"):
            refusals[who] = 404
    for who, status in refusals.items():
        before = scene.deeds(who)
        assert scene.send(who, filled, body)[0] == status, who
        assert scene.deeds(who) <= before

    for who in sorted(set(TOKENS) - set(refusals)) + ["nobody"] * (allowed is OPEN):
        before = scene.deeds(who)
        status, text = scene.send(who, filled, body)
        assert status < 300 or status in (409, 422), (who, text)
        if who.startswith("blue") or who == "nobody":
            assert not set(scene.reds) & set(re.findall(r"[\w-]+", text)), who
        if not filled.startswith(("GET", "HEAD")):
            if status < 300 and not route.endswith(UNRECORDED):
                assert scene.deeds(who) - before, f"no event says what {who} did"
            _put_back(scene, route)
            filled, _ = scene.filled(route)
    _put_back(scene, route)


def test_a_tenants_status_has_only_its_own_counts_and_no_alarm(server, scene):
    server._server.command(lambda state: state.journal.alarm("stack", "reds-0", "reds-0 is down"))
    scene.filled("GET /v1/status")
    whole = scene.must("overseer", "GET /v1/status")
    assert whole["alarms"]
    assert whole["leases"]["active"]
    green = scene.must("admin", "POST /v1/tokens", {"name": "green", "tenant": "green"})
    scene.tokens["green"] = green["token"]
    seen = scene.must("green", "GET /v1/status")
    assert not any([*seen["leases"].values(), *seen["nodes"].values(), *seen["alarms"]])


def _put_back(scene, route):
    if route.endswith("/pause"):
        scene.must("admin", "POST /v1/providers/cloud/resume")
    if route.endswith("able"):
        scene.must("admin", "POST /v1/hosts/h1/enable")
