"""A whole server: the store, the service and the API, on one event loop."""

import asyncio
import os
import resource
import signal
import threading
from collections.abc import AsyncIterator, Callable
from concurrent.futures import Future
from contextlib import ExitStack, asynccontextmanager, closing, suppress

import uvloop
from starlette.types import ASGIApp, Receive, Scope, Send

from nodeyard import __version__, limits, statedir
from nodeyard.api.app import create_app
from nodeyard.api.keyring import Keyring
from nodeyard.api.listener import CannotListen, Listener
from nodeyard.api.problems import problem
from nodeyard.config.loading import Config
from nodeyard.engine import leases
from nodeyard.engine.callers import ADMIN
from nodeyard.engine.provider import Provider
from nodeyard.engine.state import State
from nodeyard.model.records import Stage
from nodeyard.runtime import interpreter
from nodeyard.runtime.assembly import Assembler
from nodeyard.runtime.coordinator import Coordinator
from nodeyard.runtime.leadership import Replica
from nodeyard.runtime.logs import log, start_logging
from nodeyard.runtime.service import ANY_CHANGE, Service
from nodeyard.sdk import SystemClock
from nodeyard.store.sqlite import SQLiteStore

_FIRST_LISTING_SECONDS = 1.0


class StartError(Exception):
    """The server cannot start, for a cause outside its config and its store."""


class Server:
    """Holds the store and the port from the start, so that it fails before it does anything.

    A `temporary` one lives inside `nodeyard run`: it serves only runs, keeps no warm pools,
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
        """With a `log_level`, it takes over the process's logging."""
        if config.settings.store != "sqlite":
            raise StartError(
                "a store in etcd is served only by `nodeyard serve`; start that, "
                "or name the replicas with --url"
            )
        self._temporary = temporary
        state_dir = config.settings.state_dir
        assembler = Assembler(SystemClock(), lasting=not temporary)
        if log_level is not None:
            start_logging(log_level, assembler.redact)
        with ExitStack() as opened:
            try:
                state_dir.mkdir(0o700, parents=True, exist_ok=True)
                store = opened.enter_context(closing(SQLiteStore(state_dir / statedir.STORE_FILE)))
                self.token = token or _admin_token(config)
            except OSError as error:
                cause = f"cannot use the state directory {state_dir}: {error.strerror}"
                raise StartError(cause) from None
            assembler.redact.learn([self.token])
            self.listener = opened.enter_context(closing(_listen(config, temporary=temporary)))
            self.url = self.listener.url
            self._coordinator = Coordinator(config, store, assembler)
            self._opened = opened.pop_all()
        for warning in config.warnings:
            log.warning("%s", warning)

    @asynccontextmanager
    async def running(self) -> AsyncIterator[Service]:
        with self._opened, closing(Service(self._coordinator)) as service:
            # Once costs are known, a lease that can never be served is refused at once.
            await service.wait_until(ANY_CHANGE, _all_answered, _FIRST_LISTING_SECONDS)
            self.keyring = Keyring(service, self.token)
            async with self.listener.serving(create_app(service, self.keyring, self._temporary)):
                try:
                    yield service
                finally:
                    service.begin_stopping()


async def _serve_as_replica(config: Config, log_level: int) -> None:
    """Keep the port throughout, and answer 503 while another server leads."""
    assembler = Assembler(SystemClock(), lasting=True)
    start_logging(log_level, assembler.redact)
    state_dir = config.settings.state_dir
    try:
        state_dir.mkdir(0o700, parents=True, exist_ok=True)
        token = _admin_token(config)
    except OSError as error:
        raise StartError(f"cannot use the state directory {state_dir}: {error.strerror}") from None
    assembler.redact.learn([token, *config.secrets])
    for warning in config.warnings:
        log.warning("%s", warning)
    replica = Replica(config, assembler, token, given=bool(_given_token()))
    standby = problem("unavailable", "this server is a standby")
    app: ASGIApp = standby

    def on_leading(service: Service) -> None:
        nonlocal app
        keyring = Keyring(service, replica.token)
        app = create_app(service, keyring)
        _print_link(listener.url, keyring)

    async def switch(scope: Scope, receive: Receive, send: Send) -> None:
        await (app if replica.leads else standby)(scope, receive, send)

    with closing(replica), closing(_listen(config, temporary=False)) as listener:
        turns = asyncio.create_task(replica.run(listener.url, on_leading))
        reloads: set[asyncio.Task[None]] = set()

        def reload() -> None:
            listener.reload()
            reloads.add(task := asyncio.create_task(replica.reload()))
            task.add_done_callback(reloads.discard)

        loop = asyncio.get_running_loop()
        loop.add_signal_handler(signal.SIGHUP, reload)
        for number in (signal.SIGINT, signal.SIGTERM):
            loop.add_signal_handler(number, turns.cancel)
        async with listener.serving(switch):
            log.info("Nodeyard %s is listening on %s", __version__, listener.url)
            with suppress(asyncio.CancelledError):
                await turns
            log.info("stopping; leases and nodes stay as they are")


def serve(config: Config, log_level: int) -> None:
    """Run a server until SIGTERM or SIGINT. SIGHUP reloads the config."""

    async def main(server: Server) -> None:
        loop = asyncio.get_running_loop()
        signals: asyncio.Queue[int] = asyncio.Queue()
        for number in (signal.SIGHUP, signal.SIGINT, signal.SIGTERM):
            loop.add_signal_handler(number, signals.put_nowait, number)
        async with server.running() as service:
            log.info("Nodeyard %s is listening on %s", __version__, server.url)
            _print_link(server.url, server.keyring)
            reloads: set[asyncio.Task[None]] = set()
            while await signals.get() == signal.SIGHUP:
                server.listener.reload()
                reloads = {task for task in reloads if not task.done()}
                reloads.add(asyncio.create_task(service.reload()))
            log.info("stopping; leases and nodes stay as they are")

    _allow_many_files()
    interpreter.tune()
    if config.settings.store == "sqlite":
        with interpreter.loading():
            server = Server(config, log_level=log_level)
        uvloop.run(main(server))
    else:
        uvloop.run(_serve_as_replica(config, log_level))


class BackgroundServer:
    """A server on a thread of this process."""

    def __init__(self, server: Server) -> None:
        self.url, self.token = server.url, server.token
        started: Future[tuple[asyncio.AbstractEventLoop, Service, Callable[[], None]]] = Future()

        async def main() -> None:
            stop = asyncio.Event()
            try:
                async with server.running() as service:
                    started.set_result((asyncio.get_running_loop(), service, stop.set))
                    await stop.wait()
            except Exception as error:
                if started.done():
                    raise
                started.set_exception(error)

        self._thread = threading.Thread(target=lambda: asyncio.run(main()), daemon=True)
        self._thread.start()
        self._loop, self.service, self._stop = started.result()

    def command(self, change: Callable[[State], None]) -> None:
        asyncio.run_coroutine_threadsafe(self.service.command(change), self._loop).result()

    def release_temporary_leases(self) -> None:
        """End the leases of runs that were killed, or that gave up on releasing them."""

        def release(state: State) -> None:
            for lease in state.leases.values():
                if lease.ends_with_server:
                    leases.release(state, lease.id)

        self.command(release)

    def wait_until_tidy(self, seconds: float) -> bool:
        """Wait until nothing is being launched or deleted. Return False if that takes too long."""
        waiting = self.service.wait_until(ANY_CHANGE, _is_tidy, seconds)
        return asyncio.run_coroutine_threadsafe(waiting, self._loop).result()

    def close(self) -> None:
        self._loop.call_soon_threadsafe(self._stop)
        self._thread.join()


def _allow_many_files() -> None:
    """A running command takes up to six descriptors, and the usual limit is 1,024."""
    soft, hard = resource.getrlimit(resource.RLIMIT_NOFILE)
    wanted = limits.CONNECTIONS + 8 * limits.RUNNING_COMMANDS
    if 0 <= soft < wanted:
        with suppress(ValueError, OSError):
            resource.setrlimit(
                resource.RLIMIT_NOFILE, (min(wanted, hard) if hard >= 0 else wanted, hard)
            )


def _all_answered(state: State) -> bool:
    return not any(provider.awaited for provider in state.providers.values())


def _is_tidy(state: State) -> bool:
    def is_busy(provider: Provider) -> bool:
        if not provider.configured or provider.record.suspended:
            return False
        if provider.fault:  # only what this very run made is worth waiting for
            return any(f"-{state.term.id}-" in node_id for node_id in provider.changing)
        return bool(provider.changing or provider.removals or provider.polling.doubts)

    if state.policy.lasting:
        stages = (
            w.record.stage
            for c in state.clusters.values()
            if not c.fault
            for w in c.workers.values()
        )
        if Stage.DELETING in stages or any(each.withdrawn for each in state.versions.values()):
            return False
    return not any(map(is_busy, state.providers.values()))


def _given_token() -> str:
    return os.environ.get("NODEYARD_TOKEN", "").strip()


def _admin_token(config: Config) -> str:
    given = _given_token()
    token = given or statedir.ensure_token(config.settings.state_dir)
    if not (token.isascii() and token.isprintable()):
        source = "NODEYARD_TOKEN" if given else config.settings.state_dir / statedir.TOKEN_FILE
        raise StartError(f"the token in {source} must be one line of plain ASCII")
    return token


def _listen(config: Config, *, temporary: bool) -> Listener:
    try:
        return Listener(config.settings, temporary=temporary)
    except CannotListen as error:
        raise StartError(str(error)) from None


def _print_link(url: str, keyring: Keyring) -> None:
    """It goes to standard output, since it is a secret for a short while and so not for the log."""
    with suppress(OSError):
        print(f"Sign in to the web page: {url}{keyring.new_link(ADMIN)[0]}", flush=True)
