"""Makes the calls that the engine asks for on behalf of one runner, and reads its output."""

import asyncio
import base64
from collections.abc import Callable
from contextlib import suppress
from functools import partial
from typing import Concatenate, ParamSpec, TypeVar

from nodeyard.engine.runners import reports, runners
from nodeyard.engine.state import State
from nodeyard.engine.state.caller import ADMIN
from nodeyard.engine.state.errors import Refused, find
from nodeyard.forges.base import RunnerBusy
from nodeyard.forges.plugins import load_forge
from nodeyard.model.codec import key_for
from nodeyard.model.runner_records import Runner, Step
from nodeyard.sdk import Command, DriverError, RateLimited, Stream
from nodeyard.services.jobs.followers import Followers
from nodeyard.services.jobs.handle import JobHandle
from nodeyard.services.jobs.service import JobService
from nodeyard.services.runners import program
from nodeyard.services.runners.link import Link
from nodeyard.util.tasks import first_of

P = ParamSpec("P")
T = TypeVar("T")

# A runner that has just been given a build needs a moment to say so.
_LAST_WORDS_SECONDS = 3.0
_READ_FILE = '[ ! -e "$1" ] || cat "$1"'


class Steps:
    def __init__(self, link: Link, followers: Followers, lease_id: str) -> None:
        self._link, self._followers, self._id = link, followers, lease_id
        self._engine = link.engine
        self._scanner = program.Scanner(load_forge(link.pool.record.forge))
        self._offsets = dict.fromkeys(Stream, 0)

    async def run(self) -> None:
        """Return, or raise Refused, when the runner's record has gone."""
        await first_of(self._take_steps(), self._watch_output())

    @property
    def _runner(self) -> Runner:
        return find("runner", self._id, self._link.pool.runners, suggest=False)

    async def _take_steps(self) -> None:
        actions = {
            Step.REGISTER: self._register,
            Step.REMOVE: self._remove,
            Step.LOOK_UP: self._look_up,
            Step.CHECK_OUTPUT: self._check_output,
        }
        while await self._wait_until(lambda runner: runner.step):
            if step := self._runner.step:
                await actions[step]()

    async def _register(self) -> None:
        """The credential goes from the forge to the node, and never into the engine."""
        name = self._runner.name
        try:
            forge = self._link.forge()
            registration = await self._link.call(lambda forge: forge.register(name))
        except DriverError as error:
            await self._report(reports.not_registered, str(error))
            return
        settings = self._link.settings
        argv = (settings and settings.command) or forge.default_command
        if job := await self._report(reports.registered, registration.id, argv[0]):
            self._followers.follow(job).offer(
                program.command(forge, argv, registration), merge=True
            )

    async def _remove(self) -> None:
        name, forge_id = self._runner.name, self._runner.forge_id
        try:
            credential = await self._read_credential()
            await self._link.call(lambda forge: forge.remove(name, forge_id, credential))
        except RunnerBusy:
            await self._report(reports.removal_refused)
        except (DriverError, TimeoutError) as error:
            wait = error.retry_after if isinstance(error, RateLimited) else None
            await self._report(reports.not_removed, str(error), wait or 0)
        else:
            await self._report(reports.removed)

    async def _read_credential(self) -> str | None:
        runner, state, file = self._runner, self._engine.state, self._link.forge().credential_file
        if not (file and runner.job and runners.is_running(state, runner)):
            return None
        if state.runners.status_of(runner).is_unreachable:
            return None
        try:
            command = Command(argv=("sh", "-c", _READ_FILE, "sh", file))
            process = await JobHandle(self._engine, runner.job).execute(command)
        except Refused as refusal:
            raise DriverError(str(refusal)) from None
        status, content, _ = await self._engine.in_thread(partial(process.collect, 30))
        if status:
            raise DriverError(f"{file} cannot be read on its node")
        return content.decode(errors="replace")

    async def _look_up(self) -> None:
        forge_id, sighting = self._runner.forge_id, None
        if forge_id:
            with suppress(DriverError):
                sighting = await self._link.call(lambda forge: forge.look_up(forge_id))
        await self._report(reports.looked_up, sighting)

    async def _check_output(self) -> None:
        if runners.is_running(self._engine.state, self._runner):
            await asyncio.sleep(_LAST_WORDS_SECONDS)
        with suppress(Refused):  # its job's record may have been dropped
            await self._read_output(0)
        await self._report(reports.output_checked, self._scanner.signs)

    async def _watch_output(self) -> None:
        """Report each new sign, until the runner has a build or has exited."""
        await self._wait_until(lambda runner: runner.job)
        reported, is_finished = (False, False), False
        with suppress(Refused):
            while not (is_finished or reported[1] or self._engine.stopping):
                is_finished = await self._read_output(30)
                signs = self._scanner.signs
                if reported != (found := (signs.has_connected, signs.has_build)):
                    await self._report(reports.see_output, signs)
                    reported = found
                await asyncio.sleep(0.1)

    async def _read_output(self, wait: float) -> bool:
        """Return whether the output has ended."""
        job_id, after = self._runner.job or "", dict(self._offsets)
        found = await JobService(self._engine, self._followers).log(ADMIN, job_id, after, wait)
        for chunk in found.chunks:
            stream, data = Stream[chunk.stream.upper()], base64.b64decode(chunk.data)
            # Both tasks read, and the other may have had this piece meanwhile.
            self._scanner.feed(data[max(self._offsets[stream] - chunk.offset, 0) :])
            self._offsets[stream] = max(self._offsets[stream], chunk.offset + len(data))
        return found.finished

    async def _wait_until(self, condition: Callable[[Runner], object]) -> bool:
        def is_met(state: State) -> bool:
            runner = state.runners.by_lease.get(self._id)
            return runner is None or bool(condition(runner))

        return await self._engine.wait_until(key_for(Runner, self._id), is_met)

    async def _report(
        self, report: Callable[Concatenate[State, Runner, P], T], *args: P.args, **named: P.kwargs
    ) -> T:
        def change(state: State) -> T:
            runner = find("runner", self._id, state.runners.by_lease, suggest=False)
            return report(state, runner, *args, **named)

        return await self._engine.own_command(change)
