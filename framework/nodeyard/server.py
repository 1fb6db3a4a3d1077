"""A whole server: the store, the engine and the API, on one event loop."""

import asyncio
import os
import resource
import signal
import socket
import threading
from collections.abc import AsyncIterator, Callable, Iterator
from concurrent.futures import Future
from contextlib import ExitStack, asynccontextmanager, closing, contextmanager, suppress
from pathlib import Path
from urllib.parse import urlsplit

import uvloop
from starlette.types import ASGIApp, Receive, Scope, Send

from nodeyard import __version__
from nodeyard.api.app import create_app
from nodeyard.api.http.listener import CannotListen, Listener
from nodeyard.api.http.tls import BadCertificate
from nodeyard.api.page.standby import Standby
from nodeyard.config.loading import Config
from nodeyard.config.settings import split_address
from nodeyard.engine.leases import leases
from nodeyard.engine.state import State
from nodeyard.engine.state.caller import ADMIN
from nodeyard.engine.state.provider import Provider
from nodeyard.model.records import Stage
from nodeyard.runtime.coordinator import Coordinator
from nodeyard.runtime.drivers.factory import DriverFactory
from nodeyard.runtime.leadership import Replica
from nodeyard.runtime.logs import log, start_logging
from nodeyard.runtime.loop import ANY_CHANGE, EngineLoop
from nodeyard.runtime.reloading import Reloader
from nodeyard.sdk import SystemClock
from nodeyard.services.authentication import SECRET_PREFIX, Authenticator
from nodeyard.store.base import Leader
from nodeyard.store.sqlite import SQLiteStore
from nodeyard.util import limits, state_files

_FIRST_LISTING_SECONDS = 1.0


class StartError(Exception):
    """The server cannot start, for a cause outside its config and its store."""


class Server:
    """A server on SQLite. It opens the store and the port first, so a conflict fails early.

    A `temporary` server runs within `nodeyard run`: it serves only runs, keeps no warm pools,
    changes no cluster or image, and listens on any free port.
    """

    def __init__(
        self,
        config: Config,
        *,
        log_level: int | None = None,
        temporary: bool = False,
        token: str | None = None,
    ) -> None:
        """With a `log_level`, the server configures logging for the whole process."""
        if config.settings.store != "sqlite":
            raise StartError(
                "a store in etcd is served only by `nodeyard serve`; start that, "
                "or name the replicas with --url"
            )
        self._temporary = temporary
        state_dir = config.settings.state_dir
        factory = DriverFactory(SystemClock(), permanent=not temporary)
        if log_level is not None:
            start_logging(log_level, factory.redact, config.settings.log_format)
        with ExitStack() as opened:
            with _using_state_dir(state_dir):
                store = SQLiteStore(state_dir / state_files.STORE_FILE)
                opened.callback(store.close)
                self.token = token or _admin_token(config)
            factory.redact.learn([self.token])
            self.listener = opened.enter_context(closing(_listen(config, temporary=temporary)))
            self.url = self.listener.url
            self._coordinator = Coordinator(config, store, factory)
            self._opened = opened.pop_all()
        for warning in config.warnings:
            log.warning("%s", warning)

    @asynccontextmanager
    async def running(self) -> AsyncIterator[EngineLoop]:
        with self._opened, closing(EngineLoop(self._coordinator)) as engine:
            # Wait briefly for the providers' costs, so that infeasible leases are refused at once.
            if not self._coordinator.is_copy:
                await engine.wait_until(ANY_CHANGE, _all_answered, _FIRST_LISTING_SECONDS)
            self.authenticator = Authenticator(engine, self.token)
            self.reloader = Reloader(engine)
            self.reloader.after_reload.append(self.listener.reload)
            app = create_app(engine, self.authenticator, self.reloader, self._temporary)
            async with self.listener.serving(app):
                try:
                    yield engine
                finally:
                    engine.begin_stopping()
                    for finish in engine.before_stopping:
                        await finish()


async def _serve_as_replica(config: Config, log_level: int) -> None:
    """Serve a store in etcd. The port stays open, and answers 503 while another server leads."""
    factory = DriverFactory(SystemClock(), permanent=True)
    start_logging(log_level, factory.redact, config.settings.log_format)
    with _using_state_dir(config.settings.state_dir):
        token = _admin_token(config)
    factory.redact.learn([token, *config.secrets])
    for warning in config.warnings:
        log.warning("%s", warning)
    replica = Replica(config, factory, token, given=bool(_given_token()))
    app: ASGIApp

    def on_leading(engine: EngineLoop, reloader: Reloader) -> None:
        nonlocal app
        authenticator = Authenticator(engine, replica.token)
        reloader.after_reload.append(listener.reload)
        app = create_app(engine, authenticator, reloader, temporary=False)
        _print_link(listener.url, authenticator)

    async def switch(scope: Scope, receive: Receive, send: Send) -> None:
        await (app if replica.leads else standby)(scope, receive, send)

    with closing(replica), closing(_listen(config, temporary=False)) as listener:
        url = _url_for_others(config, listener.url)
        app = standby = Standby(Leader(url=url), lambda: replica.leader)
        election = asyncio.create_task(replica.run(url, on_leading))
        reloads: set[asyncio.Task[None]] = set()

        def reload() -> None:
            listener.reload()
            reloads.add(task := asyncio.create_task(replica.reload()))
            task.add_done_callback(reloads.discard)

        loop = asyncio.get_running_loop()
        loop.add_signal_handler(signal.SIGHUP, reload)
        for number in (signal.SIGINT, signal.SIGTERM):
            loop.add_signal_handler(number, election.cancel)
        async with listener.serving(switch):
            log.info("Nodeyard %s is listening on %s", __version__, listener.url)
            with suppress(asyncio.CancelledError):
                await election
            log.info("stopping; leases and nodes stay as they are")


def serve(config: Config, log_level: int) -> None:
    """Run a server until SIGTERM or SIGINT. SIGHUP reloads the config."""

    async def main(server: Server) -> None:
        loop = asyncio.get_running_loop()
        signals: asyncio.Queue[int] = asyncio.Queue()
        for number in (signal.SIGHUP, signal.SIGINT, signal.SIGTERM):
            loop.add_signal_handler(number, signals.put_nowait, number)
        async with server.running():
            log.info("Nodeyard %s is listening on %s", __version__, server.url)
            _print_link(server.url, server.authenticator)
            reloads: set[asyncio.Task[None]] = set()
            while await signals.get() == signal.SIGHUP:
                server.listener.reload()
                reloads = {task for task in reloads if not task.done()}
                reloads.add(asyncio.create_task(server.reloader.reload_and_log()))
            log.info("stopping; leases and nodes stay as they are")

    _allow_many_files()
    if config.settings.store == "sqlite":
        uvloop.run(main(Server(config, log_level=log_level)))
    else:
        uvloop.run(_serve_as_replica(config, log_level))


class BackgroundServer:
    """A server on a thread of this process."""

    def __init__(self, server: Server) -> None:
        self.url, self.token = server.url, server.token
        started: Future[tuple[asyncio.AbstractEventLoop, EngineLoop, Callable[[], None]]] = Future()

        async def main() -> None:
            stop = asyncio.Event()
            try:
                async with server.running() as engine:
                    started.set_result((asyncio.get_running_loop(), engine, stop.set))
                    await stop.wait()
            except Exception as error:
                if started.done():
                    raise
                started.set_exception(error)

        self._thread = threading.Thread(target=lambda: asyncio.run(main()), daemon=True)
        self._thread.start()
        self._loop, self.engine, self._stop = started.result()

    def command(self, change: Callable[[State], None]) -> None:
        asyncio.run_coroutine_threadsafe(self.engine.command(change), self._loop).result()

    def release_temporary_leases(self) -> None:
        """End the leases of runs that were killed, or that gave up on releasing them."""

        def release(state: State) -> None:
            for lease in state.leases.values():
                if lease.ends_with_server:
                    leases.release(state, lease.id, "the temporary server of `nodeyard run`")

        if not self.engine.coordinator.is_copy:
            self.command(release)

    def wait_until_idle(self, seconds: float) -> bool:
        """Wait until nothing is being launched or deleted. Return False if that takes too long."""
        waiting = self.engine.wait_until(ANY_CHANGE, _is_idle, seconds)
        return asyncio.run_coroutine_threadsafe(waiting, self._loop).result()

    def close(self) -> None:
        self._loop.call_soon_threadsafe(self._stop)
        self._thread.join()


@contextmanager
def _using_state_dir(state_dir: Path) -> Iterator[None]:
    try:
        state_dir.mkdir(0o700, parents=True, exist_ok=True)
        yield
    except OSError as error:
        raise StartError(f"cannot use the state directory {state_dir}: {error.strerror}") from None


def _allow_many_files() -> None:
    """Raise the limit on open files, usually 1,024, since a running command takes up to six."""
    soft, hard = resource.getrlimit(resource.RLIMIT_NOFILE)
    wanted = limits.CONNECTIONS + 8 * limits.RUNNING_COMMANDS
    if 0 <= soft < wanted:
        allowed = min(wanted, hard) if hard >= 0 else wanted
        with suppress(ValueError, OSError):
            resource.setrlimit(resource.RLIMIT_NOFILE, (allowed, hard))


def _all_answered(state: State) -> bool:
    return not any(provider.awaited for provider in state.providers.values())


def _is_idle(state: State) -> bool:
    def is_busy(provider: Provider) -> bool:
        if not provider.configured or provider.record.suspended:
            return False
        if provider.fault:  # on a failing provider, wait only for the nodes of this run
            return any(f"-{state.term.id}-" in node_id for node_id in provider.changing)
        return bool(provider.changing or provider.removals or provider.polling.needs_recheck)

    if state.policy.permanent:
        working = (cluster for cluster in state.clusters.values() if not cluster.fault)
        stages = (each.record.stage for cluster in working for each in cluster.workers.values())
        if Stage.DELETING in stages or any(each.withdrawn for each in state.versions.values()):
            return False
    return not any(map(is_busy, state.providers.values()))


def _given_token() -> str:
    """Return the admin token in NODEYARD_TOKEN. Clients use that variable too: ignore theirs."""
    given = os.environ.get("NODEYARD_TOKEN", "").strip()
    return "" if given.startswith(SECRET_PREFIX) else given


def _admin_token(config: Config) -> str:
    if (given := _given_token()) != os.environ.get("NODEYARD_TOKEN", "").strip():
        log.warning(
            "NODEYARD_TOKEN holds a token from `nodeyard token create`, so the server ignores it; "
            "the admin token is the one in the state directory"
        )
    token = given or state_files.ensure_token(config.settings.state_dir)
    if not (token.isascii() and token.isprintable()):
        source = "NODEYARD_TOKEN" if given else config.settings.state_dir / state_files.TOKEN_FILE
        raise StartError(f"the token in {source} must be one line of plain ASCII")
    return token


def _listen(config: Config, *, temporary: bool) -> Listener:
    try:
        return Listener(config.settings, temporary=temporary)
    except (BadCertificate, CannotListen) as error:
        raise StartError(str(error)) from None


def _url_for_others(config: Config, url: str) -> str:
    """If the server listens on every address, put its machine's name in place of loopback."""
    if split_address(config.settings.listen)[0] not in ("0.0.0.0", "::"):
        return url
    parts = urlsplit(url)
    return f"{parts.scheme}://{socket.gethostname()}:{parts.port}"


def _print_link(url: str, authenticator: Authenticator) -> None:
    """Print a sign-in link to standard output. It is a secret, so it must not reach the log."""
    with suppress(OSError):
        print(f"Sign in to the web page: {url}{authenticator.new_link(ADMIN).path}", flush=True)
