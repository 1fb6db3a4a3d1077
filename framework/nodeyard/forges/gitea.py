"""Gitea Actions. The server registers each runner itself, so no node sees a registration token."""

import json
import math
from collections.abc import Collection
from time import sleep
from typing import Generic, TypeVar
from urllib.parse import urlsplit

from pydantic import AliasChoices, BaseModel, Field

from nodeyard.forges.base import (
    TOKEN_CURE,
    Forge,
    ForgeOptions,
    NeedsOperator,
    Registration,
    RunnerBusy,
    token_of,
)
from nodeyard.forges.facts import FAILED, Build, Reading, Sighting
from nodeyard.forges.http import Http, Reply
from nodeyard.sdk import DriverError
from nodeyard.sdk.http import json_object

T = TypeVar("T")

_PAGE = 50
_UNUSED_LABEL = "nodeyard-is-removing-this-runner"
# A runner gives up on a request for a build after this long.
_FETCH_SECONDS = 5.0


class _Job(BaseModel):
    name: str = ""
    status: str
    labels: list[str] | None = None
    html_url: str = ""
    runner_id: int = 0
    runner_name: str = ""


class _Runner(BaseModel):
    id: int
    name: str
    status: str


class _List(BaseModel, Generic[T]):
    items: list[T] | None = Field(validation_alias=AliasChoices("jobs", "runners"))
    total_count: int


class _Token(BaseModel):
    token: str


class _Login(_Token):
    id: int
    uuid: str
    ephemeral: bool = False


class _Registered(BaseModel):
    runner: _Login


def _split(options: ForgeOptions) -> tuple[str, list[str]]:
    """Return the server's root, and the names of the owner and perhaps the repository."""
    parts = urlsplit(options.url)
    root = options.root_url or f"{parts.scheme}://{parts.netloc}"
    names = options.url.removeprefix(root).split("/")[1:]
    if not options.url.startswith(f"{root}/") or len(names) > 2:
        raise ValueError(
            "the url must be that of an organization or a repository; "
            "if Gitea is served under a path, also set `root-url`"
        )
    return root, names


class Gitea(Forge):
    default_command = ("gitea-runner", "daemon")
    credential_file = ".runner"
    connected_pattern = r"declare successfully"
    build_pattern = r"task \d+ repo is "

    def __init__(
        self, pool: str, options: ForgeOptions, installation: str, memo: dict[str, str]
    ) -> None:
        super().__init__(pool, options, installation, memo)
        self._http = Http(options.ca)
        self._root, names = _split(options)
        self._kind = "organization" if len(names) == 1 else "repository"
        scope = "orgs" if len(names) == 1 else "repos"
        self._api = f"{self._root}/api/v1/{scope}/{'/'.join(names)}/actions"
        self._may_write = False

    @classmethod
    def check_options(cls, options: ForgeOptions) -> None:
        if options.app or options.group:
            raise ValueError("`app` and `group` are for GitHub only")
        if not options.token:
            raise ValueError("the key 'token' is missing or empty")
        token_of(options)
        _split(options)

    def read(self, capacity: int, runners: Collection[str]) -> Reading:
        if not self._may_write:  # a token that can only read must fail before nodes are leased
            self._registration_token()
            self._may_write = True
        jobs = self._whole(_List[_Job], "jobs?status=queued&status=in_progress")
        listed = self._whole(_List[_Runner], "runners")
        waiting = sum(
            job.status == "queued" and set(job.labels or ()) == {self.pool} for job in jobs
        )
        builds = {job.runner_name: self._build(job) for job in jobs if job.runner_name}
        return Reading(
            demand=waiting + sum(name in builds for name in runners),
            builds=builds,
            online={runner.name: runner.status != "offline" for runner in listed},
        )

    def register(self, name: str) -> Registration:
        token = self._registration_token()
        body = {"name": name, "token": token, "labels": [self.pool], "ephemeral": True}
        reply = self._as_runner("Register", {}, body)
        reply.secrets.append(token)
        login = reply.read(_Registered).runner
        if not login.ephemeral:
            raise NeedsOperator("this Gitea has no ephemeral runners; upgrade it to 1.25 or later")
        # With `host`, the runner runs a build's steps on the node itself, and needs no Docker.
        more = {"name": name, "address": self._root, "labels": [f"{self.pool}:host"]}
        credential = json.dumps(login.model_dump() | more)
        return Registration(id=str(login.id), credential=credential, secret=login.token)

    def look_up(self, runner_id: str) -> Sighting:
        if (
            self._call("GET", f"runners/{runner_id}", may_be_gone=True).expect(200, 404).status
            == 200
        ):
            return Sighting(is_registered=True)
        # Gitea deletes an ephemeral runner when its build ends.
        failed = (job for job in self._latest_failures() if str(job.runner_id) == runner_id)
        build = next((self._build(job, FAILED) for job in failed), Build(result="ended"))
        return Sighting(is_registered=False, build=build)

    def remove(self, name: str, runner_id: str | None, credential: str | None) -> None:
        """Gitea would delete a runner that has a build, so first make sure that it gets none."""
        ids = {str(each.id) for each in self._whole(_List[_Runner], "runners") if each.name == name}
        if runner_id and runner_id not in ids:
            reply = self._call("GET", f"runners/{runner_id}", may_be_gone=True)
            ids.update([runner_id] if reply.expect(200, 404).status == 200 else [])
        if not ids:
            return
        self._refuse_if_busy(ids)
        if credential:
            self._take_labels_away(credential)
            sleep(_FETCH_SECONDS)
            self._refuse_if_busy(ids)
        for each in ids:
            self._call("DELETE", f"runners/{each}", may_be_gone=True).expect(204, 404)

    def _registration_token(self) -> str:
        return self._call("POST", "runners/registration-token").read(_Token).token

    def _refuse_if_busy(self, ids: set[str]) -> None:
        running = self._whole(_List[_Job], "jobs?status=in_progress")
        if any(str(job.runner_id) in ids for job in running):
            raise RunnerBusy("Gitea has given it a job")

    def _take_labels_away(self, credential: str) -> None:
        saved = json_object(credential)
        login = {f"x-runner-{key}": str(saved.get(key)) for key in ("uuid", "token")}
        self._as_runner("Declare", login, {"labels": [_UNUSED_LABEL]}).expect(200)

    def _latest_failures(self) -> list[_Job]:
        """Read both ends of the list, since its order is not documented."""
        query = f"jobs?status=failure&limit={_PAGE}&page="
        first = self._call("GET", f"{query}1").read(_List[_Job])
        last, found = math.ceil(first.total_count / _PAGE), first.items or []
        for page in range(max(last - 1, 2), last + 1):
            found += self._call("GET", f"{query}{page}").read(_List[_Job]).items or []
        return found

    def _whole(self, shape: type[_List[T]], path: str) -> list[T]:
        """Ask for no page, since entries move between pages. Gitea then sends the whole list."""
        # Gitea counts and lists in two queries, so a job that ends between them is no fault.
        for _ in range(3):
            found = self._call("GET", path).read(shape)
            if len(found.items or ()) >= found.total_count:
                return found.items or []
        raise DriverError(f"Gitea sent only a part of the list {path}")

    def _build(self, job: _Job, result: str | None = None) -> Build:
        repository = "/".join(job.html_url.rpartition("/actions/runs/")[0].split("/")[-2:])
        return Build(name=job.name, repository=repository, url=job.html_url, result=result)

    def _as_runner(self, method: str, login: dict[str, str], body: object) -> Reply:
        url = f"{self._root}/api/actions/runner.v1.RunnerService/{method}"
        return self._http.send("POST", url, login, body)

    def _call(self, method: str, path: str, *, may_be_gone: bool = False) -> Reply:
        login = {"Authorization": f"token {token_of(self.options)}"}
        reply = self._http.send(method, f"{self._api}/{path}", login)
        cures = {
            401: f"Gitea does not know the pool's `token`; {TOKEN_CURE}",
            403: f"the pool's `token` must be that of an owner of the {self._kind}, and have the "
            f"scope write:{self._kind}; also check the pool's `url`",
            404: f"check that the pool's `url` is right, that the token can see the {self._kind}, "
            "that Actions are turned on, and that Gitea is 1.25 or later",
        }
        if reply.status in cures and not (may_be_gone and reply.status == 404):
            raise NeedsOperator(f"{cures[reply.status]} ({reply.complaint()})")
        return reply
