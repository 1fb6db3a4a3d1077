"""Exchanging a token or an app's key for a connection to GitHub's Actions service."""

import threading
import time
from dataclasses import dataclass, field
from urllib.parse import urlsplit

import jwt
from pydantic import BaseModel, Field

from nodeyard.forges.base import TOKEN_CURE, AppOptions, ForgeOptions, NeedsOperator, token_of
from nodeyard.forges.http import Http, Reply
from nodeyard.sdk import DriverError

_HOSTED = ("github.com", "www.github.com")
_CLASSIC_SCOPES = {"orgs": "admin:org", "repos": "repo", "enterprises": "manage_runners:enterprise"}
_PERMISSIONS = {"orgs": "Self-hosted runners", "repos": "Administration"}


class _Token(BaseModel):
    token: str = Field(min_length=1)


class _Service(_Token):
    url: str = Field(min_length=1)


@dataclass(frozen=True, slots=True)
class Connection:
    url: str
    token: str = field(repr=False)
    expires_at: float


def bearer(token: str) -> dict[str, str]:
    return {"Authorization": f"Bearer {token}"}


def api_url(url: str) -> str:
    parts = urlsplit(url)
    host = parts.netloc.lower()
    if host in _HOSTED or host.endswith(".ghe.com"):
        return f"{parts.scheme}://api.{'github.com' if host in _HOSTED else host}"
    return f"{parts.scheme}://{parts.netloc}/api/v3"


def scope_of(url: str) -> tuple[str, str]:
    """Return the kind and the name of what the URL stands for, as the REST API spells them."""
    match urlsplit(url).path.split("/")[1:]:
        case [organization]:
            return "orgs", organization
        case [first, enterprise] if first.lower() == "enterprises":
            return "enterprises", enterprise
        case [owner, repository]:
            return "repos", f"{owner}/{repository}"
    raise ValueError("the url must be that of an organization, a repository or an enterprise")


def sign(app: AppOptions) -> str:
    issued = int(time.time()) - 60  # GitHub's clock may be behind ours
    claims = {"iss": app.id, "iat": issued, "exp": issued + 540}
    try:
        return jwt.encode(claims, app.key.get_secret_value(), "RS256")
    except (jwt.PyJWTError, ValueError, TypeError, AttributeError):
        raise ValueError("the app's key must be an RSA private key, as PEM") from None


class Login:
    def __init__(self, options: ForgeOptions, http: Http) -> None:
        self._options, self._http = options, http
        self._api = api_url(options.url)
        self._lock = threading.Lock()
        self._connection: Connection | None = None

    def connection(self) -> Connection:
        with self._lock:
            if not self._connection or self._connection.expires_at < time.time() + 60:
                self._connection = self._connect()
            return self._connection

    def forget(self) -> None:
        with self._lock:
            self._connection = None

    def _connect(self) -> Connection:
        kind, name = scope_of(self._options.url)
        app = self._options.app
        token = self._installation_token(app) if app else token_of(self._options)
        reply = self._post(f"{kind}/{name}/actions/runners/registration-token", bearer(token))
        if reply.status == 401:
            cure = f"GitHub does not accept the pool's `token`; {TOKEN_CURE}"
            raise NeedsOperator(f"{cure} ({reply.complaint()})")
        if reply.status in (403, 404):
            cure = (
                f"check the pool's `url`; a classic token needs the scope {_CLASSIC_SCOPES[kind]}"
            )
            if kind in _PERMISSIONS:
                cure += f", and an app or a fine-grained token write access to {_PERMISSIONS[kind]}"
            raise NeedsOperator(f"{cure} ({reply.complaint()})")
        login = {"Authorization": f"RemoteAuth {reply.read(_Token, 201).token}"}
        body = {"url": self._options.url, "runner_event": "register"}
        # A new registration token may not be known everywhere yet.
        for pause in (0, 1, 2, 4):
            time.sleep(pause)
            reply = self._post("actions/runner-registration", login, body)
            if reply.status not in (401, 403):
                break
        service = reply.read(_Service, reply.status if 200 <= reply.status < 300 else 200)
        try:
            expires_at = jwt.decode(service.token, options={"verify_signature": False})["exp"]
            return Connection(service.url, service.token, float(expires_at))
        except (jwt.PyJWTError, KeyError, TypeError, ValueError):
            raise DriverError(f"{reply.request} gave a token with no time of expiry") from None

    def _installation_token(self, app: AppOptions) -> str:
        reply = self._post(f"app/installations/{app.installation}/access_tokens", bearer(sign(app)))
        if reply.status in (401, 403, 404):
            cure = "check the app's `id`, `installation` and `key`, and this machine's clock"
            raise NeedsOperator(f"{cure} ({reply.complaint()})")
        return reply.read(_Token, 201).token

    def _post(self, path: str, login: dict[str, str], body: object = None) -> Reply:
        headers = {} if body else {"Content-Type": "application/vnd.github+json"}
        return self._http.send("POST", f"{self._api}/{path}", login, body, headers=headers)
