"""Converts the error responses of Marathon and Mesos to typed errors."""

import html
import re
from collections.abc import Mapping

from nodeyard.sdk import (
    AuthFailed,
    DriverError,
    NoCapacity,
    RateLimited,
    Rejected,
    json_object,
    retry_after,
)


class ServerError(Exception):
    """One server failed to answer a request. Another server of the same service may succeed."""

    def __init__(self, cause: str, *, arrived: bool, leader: str = "") -> None:
        super().__init__(cause)
        self.arrived = arrived
        """Whether the request may have taken effect. False only if it certainly did not."""
        self.leader = leader
        """The `host:port` of the leader, if the server redirected to one."""


class TooManyDeployments(NoCapacity):
    """Marathon is at its limit of deployments, and refuses even a forced delete."""


class Locked(Rejected):
    """The app is locked by a running deployment."""


class Missing(Rejected):
    """A 404. Unless the request named an app, a deployment or an agent, the URL is wrong."""


def error_for(
    name: str, status: int, headers: Mapping[str, str], text: str, now: float
) -> Exception:
    """Return the exception for an answer other than a success, from the service `name`."""
    if status < 400:
        # A Mesos follower writes `//host:port/path`.
        target = re.match(r"(?:https?:)?//(?:[^/@]*@)?([^/?#]*)", headers.get("Location", ""))
        leader = target[1] if target else ""
        cause = f"redirects to {leader or 'another path'}, which is not in `servers`"
        return ServerError(cause, arrived=status not in (307, 308), leader=leader)
    body = json_object(text)
    words = f"HTTP {status}: {_words(body, text)}".removesuffix(": ")
    if status >= 500:
        # Even a follower's 502 can come after the leader has taken the request.
        return ServerError(words, arrived=True)
    if status == 401:
        return AuthFailed(f"{name} refused the credentials ({words})")
    if status == 429:
        seconds = retry_after(headers.get("Retry-After"), now)
        return RateLimited(f"{name} asked for a pause ({words})", retry_after=seconds)
    if status == 409 and "deployments" not in body:
        # App names are never reused, so the app may exist because a proxy resent our request.
        return DriverError(f"{name} answered {words}")
    full = status == 403 and "of running deployments" in words
    kind = TooManyDeployments if full else {404: Missing, 409: Locked}.get(status, Rejected)
    return kind(f"{name} answered {words}")


def _words(body: Mapping[str, object], text: str) -> str:
    """Return the server's own words, from JSON, plain text or a web server's error page."""
    if "message" not in body:
        return " ".join(html.unescape(re.sub("<[^<>]*>", " ", text[:65536])).split())
    details = body.get("details")
    if isinstance(details, list):
        details = "; ".join(map(_detail, details))
    return f"{body['message']} ({details})" if details else str(body["message"])


def _detail(detail: object) -> str:
    match detail:
        case {"path": path, "errors": list(errors)}:
            return f"{path}: {', '.join(map(str, errors))}"
    return str(detail)
