"""A JSON client for the API server. Requests are throttled, have a time-out and are not retried."""

import json
import math
import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass, replace
from typing import TYPE_CHECKING, Any, TypeAlias, TypeVar
from urllib.parse import urlencode

from nodeyard.sdk import AuthFailed, Context, DriverError
from nodeyard_kubernetes.errors import Expired
from nodeyard_kubernetes.kubeconfig import Choice, choose
from nodeyard_kubernetes.login import Login, log_in
from nodeyard_kubernetes.options import KubernetesOptions

if TYPE_CHECKING:
    from nodeyard_kubernetes.transport import Transport

T = TypeVar("T")
Json: TypeAlias = dict[str, Any]

PAGE_SIZE = 500
# How often to reread the kubeconfig. Token files are rotated well before they expire.
_REREAD_SECONDS = 60.0


@dataclass(frozen=True, repr=False, slots=True)
class Session:
    choice: Choice
    login: Login
    transport: "Transport"

    def headers(self) -> dict[str, str]:
        return {"Authorization": self.login.authorization} if self.login.authorization else {}


class Api:
    """A thread-safe client that connects at first use."""

    def __init__(self, options: KubernetesOptions, context: Context) -> None:
        self._options = options
        self._context = context
        self._lock = threading.Lock()
        self._session: Session | None = None
        self._reread_at = -math.inf
        self._refused = False

    def get(self, path: str, **query: object) -> Json:
        return self._json("GET", path, None, query)

    def create(self, path: str, manifest: Json, **query: object) -> Json:
        # Without strict validation, the server silently drops a mistyped key.
        return self._json("POST", path, manifest, query | {"fieldValidation": "Strict"})

    def patch(self, path: str, operations: list[Json]) -> None:
        """Apply a JSON Patch, wholly or not at all."""
        self.request("PATCH", path, operations, {})

    def delete(self, path: str, options: Json | None = None) -> None:
        self.request("DELETE", path, options, {})

    def items(self, path: str, convert: Callable[[Json], T], **query: object) -> list[T]:
        """Return a consistent snapshot of a whole collection, converting it page by page."""
        with suppress(Expired):
            return self._pages(path, convert, query)
        # The page token expired. Start again, because continuing could miss an object.
        return self._pages(path, convert, query)

    def request(self, method: str, path: str, body: object, query: Json) -> bytes:
        with self.throttled_session() as session:
            timeout = self._context.remaining()
            # Pass on the time-out, so that the server creates nothing long after we give up.
            target = f"{path}?{urlencode(query | {'timeout': f'{math.ceil(timeout)}s'})}"
            form = "json-patch+json" if method == "PATCH" else "json"
            headers = {"Content-Type": f"application/{form}", "User-Agent": "nodeyard"}
            return session.transport.send(
                method, target, headers | session.headers(), body, timeout
            )

    @contextmanager
    def throttled_session(self) -> Iterator[Session]:
        """Yield the session for one throttled request. If its login is refused, renew it next."""
        session = self.session()
        self._context.throttle()
        try:
            yield session
        except AuthFailed:
            self._refused = True
            raise

    def session(self) -> Session:
        if not self._lock.acquire(timeout=self._context.remaining()):
            raise TimeoutError("another call is still logging in")
        try:
            now = self._context.clock.monotonic()
            if not self._session or self._refused or now >= self._reread_at:
                self._session, self._refused = self._renewed(self._session), False
                life = self._session.login.expires_at - self._context.clock.time()
                self._reread_at = now + min(_REREAD_SECONDS, max(life / 2, 1))
            return self._session
        finally:
            self._lock.release()

    def close(self) -> None:
        if self._session:
            self._session.transport.close()

    def _renewed(self, old: Session | None) -> Session:
        from nodeyard_kubernetes.transport import Transport

        # Keep the first context, or `kubectl config use-context` would switch clusters under us.
        choice = choose(
            self._options.kubeconfig, old.choice.context if old else self._options.context
        )
        if server := self._options.server:
            choice = replace(choice, cluster=choice.cluster.model_copy(update={"server": server}))
        if old and choice == old.choice and choice.user.plugin and not self._refused:
            life = old.login.expires_at - self._context.clock.time()
            if life > _REREAD_SECONDS:
                return old
        login = log_in(choice, self._context)
        # A replaced transport may still be in use, and closes when it is collected.
        return Session(
            choice, login, old.transport if old and login == old.login else Transport(login)
        )

    def _pages(self, path: str, convert: Callable[[Json], T], query: Json) -> list[T]:
        found: list[T] = []
        position: Json = {}
        while True:
            page = self.get(path, **query, **position, limit=PAGE_SIZE)
            if not page["kind"].endswith("List"):
                raise DriverError(f"the API server listed {path} as a {page['kind']}")
            found += map(convert, page["items"] or ())
            if not (token := page["metadata"].get("continue")):
                return found
            position = {"continue": token}

    def _json(self, method: str, path: str, body: Json | None, query: Json) -> Json:
        content = self.request(method, path, body, query)
        try:
            answer = json.loads(content)
        except ValueError:
            answer = None
        if not isinstance(answer, dict) or "kind" not in answer:
            raise DriverError(f"the answer to {path} is not from a Kubernetes API server")
        return answer
