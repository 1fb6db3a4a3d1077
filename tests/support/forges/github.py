"""A stand-in for GitHub Enterprise Server, written from the source of actions/scaleset at 6ce0259.

It has never been compared with GitHub. That source shows only the client's side, so the rest is a
guess: the statuses of most errors, and when messages are sent. Where it guesses, it takes the case
that is harder for a client: a job is offered only once, and a session never expires. The routes
under `/stand-in/` serve the stand-in runner, and are no part of GitHub's protocol.
"""

import base64
import itertools
import json
import re
import secrets
import threading
import time
import uuid
from contextlib import suppress
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from types import SimpleNamespace
from urllib.parse import parse_qsl, urlsplit

import jwt

SERVICE = "/tenant"
SETS = f"{SERVICE}/_apis/runtime/runnerscalesets"
AGENTS = f"{SERVICE}/_apis/distributedtask/pools/0/agents"
GROUPS = {"default": 1, "large": 2}
SCOPE = "(orgs/[^/]+|repos/[^/]+/[^/]+|enterprises/[^/]+)"


class Answer(Exception):
    def __init__(self, status, exception=None, message=""):
        self.status, self.body = status, {"message": message}
        if exception:
            self.body["typeName"] = f"GitHub.DistributedTask.WebApi.{exception}, GitHub.WebApi"


def require(condition, status=400, exception=None, message="bad request"):
    if not condition:
        raise Answer(status, exception, message)
    return condition


def listing(items):
    items = list(items)
    return 200, {"count": len(items), "value": items}


class GitHub:
    def __init__(self, app_key=None):
        self.secrets, self._tokens = [], {}
        self.token = self.issue("admin")
        self.app_key = app_key
        """The public key of the app `Iv1.app`, whose installation is 7."""
        self.sets, self.sessions, self.runners, self.jobs = {}, {}, {}, []
        self.requests, self._queues = [], {}
        self.assigns_directly = False
        """Assign jobs up to the listener's capacity without offering them first."""
        self.poll_seconds, self.admin_seconds = 1.0, 3600
        self.interfere = lambda method, path: None
        """It may return a status and a body, which then replace the answer."""
        self._ids = itertools.count(1)
        self.changed = threading.Condition()
        self._server = ThreadingHTTPServer(("127.0.0.1", 0), _Handler)
        self._server.github = self
        self.root = f"http://127.0.0.1:{self._server.server_port}"
        self.url = f"{self.root}/acme"
        threading.Thread(target=self._server.serve_forever, args=(0.02,), daemon=True).start()

    def close(self):
        self._server.shutdown()
        self._server.server_close()

    def issue(self, kind, token=None):
        token = token or secrets.token_hex(20)
        self.secrets.append(token)
        self._tokens[token] = kind
        return token

    def expire(self, kind):
        self._tokens = {token: each for token, each in self._tokens.items() if each != kind}

    def queue(self, label, script="true", name="test"):
        with self.changed:
            job = SimpleNamespace(id=next(self._ids), label=label, script=script, name=name)
            job.state, job.runner, job.result = "queued", None, None
            self.jobs.append(job)
            self.changed.notify_all()
        return job

    def requeue(self, job):
        """Take back a job that no runner has picked up in time, and offer it again."""
        with self.changed:
            (scale_set,) = (each for each in self.sets.values() if each["name"] == job.label)
            self._tell(scale_set, "JobCompleted", job, result="canceled", runnerName="")
            job.state, job.id = "queued", next(self._ids)
            self.changed.notify_all()

    def answer(self, request):
        self.requests.append((request.method, request.path))
        if replaced := self.interfere(request.method, request.path):
            return replaced
        for method, pattern, handler in ROUTES:
            if method == request.method and (found := re.fullmatch(pattern, request.path)):
                with self.changed:
                    try:
                        if request.path.startswith(SERVICE):
                            require(request.query.get("api-version") == "6.0-preview")
                            is_queue = handler is GitHub._acquire
                            self._check(request, "queue" if is_queue else "service")
                        return handler(self, request, *found.groups())
                    except Answer as answer:
                        return answer.status, answer.body
                    finally:
                        self.changed.notify_all()
        return 404, {"message": "Not Found"}

    def _check(self, request, kind, scheme="Bearer"):
        given, _, token = request.headers.get("Authorization", "").partition(" ")
        require(given == scheme and token in self._tokens, 401, message="Bad credentials")
        require(self._tokens[token] == kind, 403, message="Resource not accessible")

    # Logging in

    def _installation_token(self, request, installation):
        token = request.headers["Authorization"].removeprefix("Bearer ")
        try:
            claims = jwt.decode(token, self.app_key, ["RS256"], issuer="Iv1.app")
        except jwt.PyJWTError:
            raise Answer(401, message="A JSON web token could not be decoded") from None
        require(claims["exp"] - claims["iat"] <= 600, 401)
        require(installation == "7", 404, message="Not Found")
        return 201, {"token": self.issue("admin"), "expires_at": "2100-01-01T00:00:00Z"}

    def _registration_token(self, request, scope):
        self._check(request, "admin")
        require(scope.split("/")[1] == "acme", 404, message="Not Found")
        return 201, {"token": self.issue("registration"), "expires_at": "2100-01-01T00:00:00Z"}

    def _connect(self, request):
        self._check(request, "registration", "RemoteAuth")
        require(request.body["runner_event"] == "register")
        require(request.body["url"].startswith(self.root))
        claims = {"exp": int(time.time() + self.admin_seconds), "jti": secrets.token_hex(8)}
        token = self.issue("service", jwt.encode(claims, secrets.token_hex(32)))
        return 200, {"url": f"{self.root}{SERVICE}/", "token": token}

    # Scale sets and their sessions

    def _find_group(self, request):
        name = request.query["groupName"]
        return listing([{"id": GROUPS[name], "name": name}] if name in GROUPS else [])

    def _find_set(self, request):
        wanted = int(request.query["runnerGroupId"]), request.query["name"]
        return listing(s for s in self.sets.values() if (s["runnerGroupId"], s["name"]) == wanted)

    def _create_set(self, request):
        body = request.body
        require(body["labels"] and all(label["type"] for label in body["labels"]))
        taken = [(each["runnerGroupId"], each["name"]) for each in self.sets.values()]
        require((body["runnerGroupId"], body["name"]) not in taken, message="it already exists")
        made = body | {"id": next(self._ids)}
        self.sets[made["id"]] = made
        self._queues[made["id"]] = SimpleNamespace(items=[], message=None, offered=set())
        return 200, made

    def _set(self, set_id):
        return require(self.sets.get(int(set_id)), 404, "RunnerScaleSetNotFoundException")

    def _delete_set(self, request, set_id):
        del self.sets[self._set(set_id)["id"]]
        self.sessions.pop(int(set_id), None)
        return 204, None

    def _open_session(self, request, set_id):
        scale_set = self._set(set_id)
        if other := self.sessions.get(scale_set["id"]):
            message = f"The scale set already has an active session for owner {other.owner}."
            raise Answer(409, "RunnerScaleSetSessionConflictException", message)
        session = SimpleNamespace(id=str(uuid.uuid4()), owner=request.body["ownerName"])
        session.set, session.queue = scale_set, self._queues[scale_set["id"]]
        self.sessions[scale_set["id"]] = session
        return self._refresh_session(request, set_id, session.id)

    def _session(self, set_id, session_id):
        session = self.sessions.get(int(set_id))
        require(session and session.id == session_id, 404, message="no such session")
        return session

    def _refresh_session(self, request, set_id, session_id):
        session = self._session(set_id, session_id)
        return 200, {
            "sessionId": session.id,
            "ownerName": session.owner,
            "runnerScaleSet": session.set,
            "messageQueueUrl": f"{self.root}/queue/{set_id}/messages?sessionId={session.id}",
            "messageQueueAccessToken": self.issue("queue"),
            "statistics": self._statistics(session.set),
        }

    def _end_session(self, request, set_id, session_id):
        del self.sessions[self._session(set_id, session_id).set["id"]]
        return 204, None

    # Messages

    def _jobs(self, scale_set, *states):
        return [job for job in self.jobs if job.label == scale_set["name"] and job.state in states]

    def _statistics(self, scale_set):
        running = len(self._jobs(scale_set, "running"))
        registered = sum(each.set is scale_set for each in self.runners.values())
        return {
            "totalAvailableJobs": len(self._jobs(scale_set, "queued")),
            "totalAcquiredJobs": len(self._jobs(scale_set, "assigned")),
            "totalAssignedJobs": len(self._jobs(scale_set, "assigned", "running")),
            "totalRunningJobs": running,
            "totalRegisteredRunners": registered,
            "totalBusyRunners": running,
            "totalIdleRunners": registered - running,
        }

    def _tell(self, scale_set, kind, job, **more):
        item = {"messageType": kind, "runnerRequestId": job.id, "jobId": f"job-{job.id}"}
        item |= {"ownerName": "acme", "repositoryName": "app", "workflowRunId": 1000 + job.id}
        item |= {"jobDisplayName": job.name, "requestLabels": [job.label], "eventName": "push"}
        self._queues[scale_set["id"]].items.append(item | more)

    def _assign(self, scale_set, job):
        job.state = "assigned"
        self._tell(scale_set, "JobAssigned", job)

    def _hand_out(self, session):
        for job in self._jobs(session.set, "queued"):
            if self.assigns_directly:
                if len(self._jobs(session.set, "assigned", "running")) < self.capacity:
                    self._assign(session.set, job)
            elif job.id not in session.queue.offered:
                session.queue.offered.add(job.id)
                self._tell(session.set, "JobAvailable", job)

    def _poll(self, request, set_id):
        self._check(request, "queue")
        require(request.headers["Accept"] == "application/json; api-version=6.0-preview")
        self.capacity = int(require(request.headers["X-ScaleSetMaxCapacity"]))
        deadline = time.monotonic() + self.poll_seconds
        while True:
            session = self._session(set_id, request.query.get("sessionId"))
            self._hand_out(session)
            queue = session.queue
            if queue.items and not queue.message:
                items, queue.items = queue.items[:50], queue.items[50:]
                queue.message = {
                    "messageId": next(self._ids),
                    "messageType": "RunnerScaleSetJobMessages",
                    "body": json.dumps(items),
                }
            last_id = int(request.query.get("lastMessageId", 0))
            if queue.message and queue.message["messageId"] > last_id:
                return 200, queue.message | {"statistics": self._statistics(session.set)}
            if not self.changed.wait(deadline - time.monotonic()):
                return 202, None

    def _delete_message(self, request, set_id, message_id):
        self._check(request, "queue")
        queue = self._session(set_id, request.query.get("sessionId")).queue
        require(queue.message and queue.message["messageId"] == int(message_id), 404)
        queue.message = None
        return 204, None

    def _acquire(self, request, set_id):
        scale_set = self._set(set_id)
        won = [job for job in self._jobs(scale_set, "queued") if job.id in request.body]
        for job in won:
            self._assign(scale_set, job)
        return listing(job.id for job in won)

    # Runners

    def _register(self, request, set_id):
        name, scale_set = request.body["name"], self._set(set_id)
        require(len(name) <= 64)
        is_free = all(each.name != name for each in self.runners.values())
        require(is_free, 409, "AgentExistsException", f"{name} already exists")
        runner = SimpleNamespace(id=next(self._ids), name=name, set=scale_set, job=None)
        runner.key = self.issue("runner")
        self.runners[runner.id] = runner
        own = json.dumps({"url": f"{self.root}/stand-in/{runner.id}", "key": runner.key})
        files = {".runner": base64.b64encode(own.encode()).decode()}
        self.secrets.append(config := base64.b64encode(json.dumps(files).encode()).decode())
        return 200, {"runner": _reference(runner), "encodedJITConfig": config}

    def _runner(self, runner_id):
        return require(self.runners.get(int(runner_id)), 404, "AgentNotFoundException", "no agent")

    def _get_runner(self, request, runner_id):
        return 200, _reference(self._runner(runner_id))

    def _find_runner(self, request):
        name = request.query["agentName"]
        return listing(_reference(each) for each in self.runners.values() if each.name == name)

    def _remove_runner(self, request, runner_id):
        runner = self._runner(runner_id)
        require(not runner.job, 409, "JobStillRunningException", "it is still running a job")
        del self.runners[runner.id]
        return 204, None

    def _take_job(self, request, runner_id):
        runner = self._runner(runner_id)
        require(request.body["key"] == runner.key, 401)
        if not runner.job and (jobs := self._jobs(runner.set, "assigned")):
            runner.job = job = jobs[0]
            job.state, job.runner = "running", runner.name
            self._tell(runner.set, "JobStarted", job, runnerId=runner.id, runnerName=runner.name)
        return 200, runner.job and {"name": runner.job.name, "script": runner.job.script}

    def _finish_job(self, request, runner_id):
        runner = self.runners.pop(self._runner(runner_id).id)
        job = runner.job
        job.state, job.result = "completed", request.body["result"]
        about = {"runnerId": runner.id, "runnerName": runner.name, "result": job.result}
        self._tell(runner.set, "JobCompleted", job, **about)
        return 200, None


def _reference(runner):
    return {"id": runner.id, "name": runner.name, "runnerScaleSetId": runner.set["id"]}


ROUTES = [
    ("POST", r"/api/v3/app/installations/(\d+)/access_tokens", GitHub._installation_token),
    ("POST", f"/api/v3/{SCOPE}/actions/runners/registration-token", GitHub._registration_token),
    ("POST", "/api/v3/actions/runner-registration", GitHub._connect),
    ("GET", f"{SERVICE}/_apis/runtime/runnergroups/", GitHub._find_group),
    ("GET", SETS, GitHub._find_set),
    ("POST", SETS, GitHub._create_set),
    ("DELETE", rf"{SETS}/(\d+)", GitHub._delete_set),
    ("POST", rf"{SETS}/(\d+)/sessions", GitHub._open_session),
    ("PATCH", rf"{SETS}/(\d+)/sessions/([\w-]+)", GitHub._refresh_session),
    ("DELETE", rf"{SETS}/(\d+)/sessions/([\w-]+)", GitHub._end_session),
    ("POST", rf"{SETS}/(\d+)/acquirejobs", GitHub._acquire),
    ("POST", rf"{SETS}/(\d+)/generatejitconfig", GitHub._register),
    ("GET", r"/queue/(\d+)/messages", GitHub._poll),
    ("DELETE", r"/queue/(\d+)/messages/(\d+)", GitHub._delete_message),
    ("GET", AGENTS, GitHub._find_runner),
    ("GET", rf"{AGENTS}/(\d+)", GitHub._get_runner),
    ("DELETE", rf"{AGENTS}/(\d+)", GitHub._remove_runner),
    ("POST", r"/stand-in/(\d+)/take", GitHub._take_job),
    ("POST", r"/stand-in/(\d+)/finish", GitHub._finish_job),
]


class _Handler(BaseHTTPRequestHandler):
    def serve(self):
        parts = urlsplit(self.path)
        content = self.rfile.read(int(self.headers.get("Content-Length", 0)))
        request = SimpleNamespace(method=self.command, path=parts.path, headers=self.headers)
        request.query, request.body = dict(parse_qsl(parts.query)), content and json.loads(content)
        status, body = self.server.github.answer(request)
        data = b"" if body is None else json.dumps(body).encode()
        if data and parts.path.startswith(SERVICE):
            data = b"\xef\xbb\xbf" + data
        with suppress(OSError):  # the client may have been killed
            self.send_response(status)
            self.send_header("Content-Type", "application/json")
            self.send_header("Content-Length", str(len(data)))
            self.end_headers()
            self.wfile.write(data)

    do_GET = do_POST = do_PATCH = do_DELETE = serve

    def log_message(self, *_):
        pass
