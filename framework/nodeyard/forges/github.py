"""GitHub Actions. A pool is a runner scale set, whose news arrive through a long poll."""

from collections.abc import Callable, Collection
from urllib.parse import parse_qsl, urlencode, urlsplit

from nodeyard.forges import github_replies as replies
from nodeyard.forges.base import (
    Forge,
    ForgeOptions,
    NeedsOperator,
    Registration,
    RunnerBusy,
    token_of,
)
from nodeyard.forges.facts import Build, Reading, Sighting
from nodeyard.forges.github_login import Login, bearer, scope_of, sign
from nodeyard.forges.http import Http, Reply
from nodeyard.sdk import DriverError
from nodeyard.sdk.http import json_object

_SETS, _AGENTS = "_apis/runtime/runnerscalesets", "_apis/distributedtask/pools/0/agents"
_VERSION = "6.0-preview"
_DEFAULT_GROUP = 1
# GitHub answers a poll after about 50 seconds.
_POLL_SECONDS = 120.0
_FAILED_ACQUISITIONS_TO_REPORT = 3


def _url(base: str, path: str, query: dict[str, object]) -> str:
    """Add to a URL's path and to its query."""
    parts = urlsplit(base)
    whole_path = f"{parts.path.rstrip('/')}/{path}" if path else parts.path
    whole_query = urlencode(dict(parse_qsl(parts.query, keep_blank_values=True)) | query)
    return parts._replace(path=whole_path, query=whole_query).geturl()


def _is(reply: Reply, exception: str) -> bool:
    """The status of one exception varies, so only its name can be trusted."""
    return reply.status >= 400 and exception in str(json_object(reply.body).get("typeName"))


class GitHub(Forge):
    default_command = ("./run.sh",)
    credential_variable = "ACTIONS_RUNNER_INPUT_JITCONFIG"
    variables = {  # noqa: RUF012
        "ACTIONS_RUNNER_RETURN_VERSION_DEPRECATED_EXIT_CODE": "1",
        "RUNNER_ALLOW_RUNASROOT": "1",
    }
    connected_pattern = r"Listening for Jobs"
    build_pattern = r"Running job: "

    def __init__(
        self, pool: str, options: ForgeOptions, installation: str, memo: dict[str, str]
    ) -> None:
        super().__init__(pool, options, installation, memo)
        self._http = Http(options.ca)
        self._login = Login(options, self._http)
        self._session: replies.Session | None = None
        self._message: replies.Envelope | None = None
        """The last message, until it is acknowledged."""
        self._last_id = self._demand = self._failed_acquisitions = 0
        self._is_closed = False

    @classmethod
    def check_options(cls, options: ForgeOptions) -> None:
        if options.root_url:
            raise ValueError("`root-url` is for Gitea only")
        if bool(options.token) == bool(options.app):
            raise ValueError("give either a `token` or an `app`")
        if scope_of(options.url)[0] == "enterprises" and options.app:
            raise ValueError("an app cannot serve an enterprise; give a `token`")
        _ = sign(options.app) if options.app else token_of(options)

    @property
    def pause(self) -> float:
        return 0.05

    def read(self, capacity: int, runners: Collection[str]) -> Reading:
        if not self._session:
            self._open_session()
            items = []
        else:
            items = self._poll(capacity)
        self._note_offers(items)
        fault = self._acquire_offers() if capacity else None
        builds = {
            each.runner_name: self._build(each)
            for kind in ("JobStarted", "JobCompleted")
            for each in items
            if each.message_type == kind and each.runner_name
        }
        return Reading(demand=self._demand, builds=builds, fault=fault)

    def _poll(self, capacity: int) -> list[replies.Item]:
        headers = {
            "Accept": f"application/json; api-version={_VERSION}",
            "X-ScaleSetMaxCapacity": str(capacity),
        }
        query: dict[str, object] = {"lastMessageId": self._last_id} if self._last_id else {}
        reply = self._with_queue(
            lambda url, login: self._http.send(
                "GET", _url(url, "", query), login, headers=headers, seconds=_POLL_SECONDS
            )
        )
        if reply.status == 202:
            return []
        if 400 <= reply.status < 500:  # the session, or the scale set, may be gone
            self._session = None
        self._message = reply.read(replies.Envelope)
        if self._message.message_type != "RunnerScaleSetJobMessages":
            return []
        message = reply.read(replies.JobMessages)
        if message.statistics:
            self._demand = message.statistics.total_assigned_jobs
        return message.body if isinstance(message.body, list) else []

    def acknowledge(self) -> None:
        if message := self._message:
            path = str(message.message_id)
            self._with_queue(
                lambda url, login: self._http.send("DELETE", _url(url, path, {}), login)
            ).expect(204, 404)
            self._message, self._last_id = None, message.message_id

    def register(self, name: str) -> Registration:
        body = {"name": name, "workFolder": "_work"}
        made = self._call("POST", f"{self._set}/generatejitconfig", body).read(replies.JitConfig)
        return Registration(id=str(made.runner.id), credential=made.config, secret=made.config)

    def look_up(self, runner_id: str) -> Sighting:
        reply = self._call("GET", f"{_AGENTS}/{runner_id}")
        if _is(reply, "AgentNotFoundException"):
            return Sighting(is_registered=False)
        reply.expect(200)
        return Sighting(is_registered=True)

    def remove(self, name: str, runner_id: str | None, credential: str | None) -> None:
        if not runner_id:
            found = self._find(_AGENTS, agentName=name)
            ours = None, int(self.memo.get("scale_set", 0))
            if not found or found.runner_scale_set_id not in ours:
                return
            runner_id = str(found.id)
        reply = self._call("DELETE", f"{_AGENTS}/{runner_id}")
        if _is(reply, "JobStillRunningException"):
            raise RunnerBusy("GitHub has given it a job")
        if not _is(reply, "AgentNotFoundException"):
            reply.expect(204)

    def close(self) -> None:
        self._is_closed = True
        self._end_session()

    def delete(self) -> None:
        self._end_session()
        if "scale_set" in self.memo:
            self._call("DELETE", self._set).expect(204, 404)
            self.memo = {}

    @property
    def _set(self) -> str:
        if not (set_id := self.memo.get("scale_set")):
            raise DriverError("the pool has no scale set yet")
        return f"{_SETS}/{set_id}"

    def _open_session(self) -> None:
        self._end_session()
        set_id = self._find_or_create_set()
        owner = {"ownerName": f"nodeyard-{self.installation}"}
        reply = self._call("POST", f"{_SETS}/{set_id}/sessions", owner)
        if reply.status == 409:
            raise NeedsOperator(
                f"something else is listening to the scale set {self.pool}; if that is a server "
                "that was killed, wait for GitHub to end its session, and otherwise stop the "
                f"other listener or rename the pool ({reply.complaint()})"
            )
        session = reply.read(replies.Session)
        self.memo |= {"scale_set": set_id, "session": session.session_id}
        if not session.statistics:
            raise DriverError(f"{reply.request} gave no statistics")
        self._session, self._message, self._last_id = session, None, 0
        self._demand = session.statistics.total_assigned_jobs

    def _end_session(self) -> None:
        self._session = None
        if session := self.memo.get("session"):
            reply = self._call("DELETE", f"{self._set}/sessions/{session}")
            # An expired session gets some 4xx, but so may a live one in an outage. Keep its id.
            if reply.status == 401 or not 400 <= reply.status < 500:
                reply.expect(204)
                self.memo.pop("session", None)

    def _find_or_create_set(self) -> str:
        group = _DEFAULT_GROUP
        if name := self.options.group:
            if not (found := self._find("_apis/runtime/runnergroups/", groupName=name)):
                raise NeedsOperator(
                    f"GitHub has no runner group {name}; correct the pool's `group`"
                )
            group = found.id
        if found := self._find(_SETS, runnerGroupId=group, name=self.pool):
            return str(found.id)
        body = {
            "name": self.pool,
            "runnerGroupId": group,
            "labels": [{"name": self.pool, "type": "System"}],
            "RunnerSetting": {"disableUpdate": True},
        }
        self.memo["scale_set"] = str(self._call("POST", _SETS, body).read(replies.Thing).id)
        return self.memo["scale_set"]

    def _note_offers(self, items: list[replies.Item]) -> None:
        """GitHub may offer a job only once, so the memo keeps each offer until it is taken."""
        offered = dict.fromkeys(self.memo.get("offered", "").split())
        for each in items:
            if each.message_type == "JobAvailable" and each.runner_request_id is not None:
                offered[str(each.runner_request_id)] = None
            else:
                offered.pop(str(each.runner_request_id), None)
        if offered:
            self.memo["offered"] = " ".join(offered)
        else:
            self.memo.pop("offered", None)

    def _acquire_offers(self) -> str | None:
        """Return the cause if this keeps failing. Jobs that are already ours go on meanwhile."""
        if offered := self.memo.get("offered"):
            try:
                self._acquire([int(each) for each in offered.split()])
            except DriverError as error:
                self._failed_acquisitions += 1
                is_lasting = self._failed_acquisitions >= _FAILED_ACQUISITIONS_TO_REPORT
                return str(error) if is_lasting else None
            del self.memo["offered"]
        self._failed_acquisitions = 0
        return None

    def _acquire(self, requests: list[int]) -> None:
        base = self._login.connection().url
        url = _url(base, f"{self._set}/acquirejobs", {"api-version": _VERSION})
        self._with_queue(lambda _, login: self._http.send("POST", url, login, requests)).expect(200)

    def _with_queue(self, send: Callable[[str, dict[str, str]], Reply]) -> Reply:
        """Send a request with the queue's URL and token. If that has expired, get a new one."""
        if not (session := self._session):
            raise DriverError("the message session has ended")
        reply = send(session.message_queue_url, bearer(session.message_queue_access_token))
        if reply.status != 401:
            return reply
        self._session = None
        refreshed = self._call("PATCH", f"{self._set}/sessions/{session.session_id}")
        self._session = session = refreshed.read(replies.Session)
        return send(session.message_queue_url, bearer(session.message_queue_access_token))

    def _build(self, item: replies.Item) -> Build:
        parts, repository = urlsplit(self.options.url), f"{item.owner_name}/{item.repository_name}"
        return Build(
            name=item.job_display_name,
            repository=repository,
            url=f"{parts.scheme}://{parts.netloc}/{repository}/actions/runs/{item.workflow_run_id}",
            result=(item.result or "ended").lower()
            if item.message_type == "JobCompleted"
            else None,
        )

    def _find(self, path: str, **query: object) -> replies.Thing | None:
        reply = self._call("GET", path, **query)
        found = reply.read(replies.Things).value
        if len(found) > 1:
            raise DriverError(f"{reply.request} found {len(found)} with one name")
        return found[0] if found else None

    def _call(self, method: str, path: str, body: object = None, **query: object) -> Reply:
        if self._is_closed and method == "POST":
            raise DriverError("the server is stopping")
        service = self._login.connection()
        url = _url(service.url, path, query | {"api-version": _VERSION})
        reply = self._http.send(method, url, bearer(service.token), body)
        if reply.status == 401:
            self._login.forget()
        return reply
