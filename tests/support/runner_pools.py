"""Stand-ins for a forge, for runner programs and for services/runners/, on the virtual clock.

Each `tick` takes one step for each runner, so that faults can fall between the steps. The server's
part forgets everything when the process dies.
"""

import math
from dataclasses import dataclass

from nodeyard.engine.jobs import jobs
from nodeyard.engine.runners import pools, readings, reports
from nodeyard.forges.facts import Build, Reading, Sighting, Signs
from nodeyard_fake import FakeCloud
from tests.simulation.spools import Command, Spools
from tests.support.simulation import Simulation, provider

TICK_SECONDS = 2
_GIVE_UP_SECONDS, _UNREACHABLE_SECONDS = 600, 120


def pool(**settings):
    section = {"forge": "gitea", "url": "https://forge.test/acme", "token": "secret"}
    section |= {"label": "small", "max": 5}
    return section | {key.replace("_", "-"): value for key, value in settings.items()}


@dataclass(eq=False)
class WorkflowJob:
    seconds: float
    outcome: str = "succeeded"
    runner: str | None = None
    began: float = 0.0
    result: str | None = None


@dataclass(eq=False)
class Program:
    name: str
    node: object
    process: object
    behaviour: str
    """`works`, `silent` (it never connects), `too-old` or `hangs` (after its job)."""
    has_connected: bool = False
    job: WorkflowJob | None = None

    @property
    def signs(self):
        said = "Runner version is deprecated" if self.behaviour == "too-old" else ""
        return Signs(has_connected=self.has_connected, has_build=bool(self.job), last_lines=said)


class Stage:
    def __init__(self, server):
        self.server, self.spools = server, Spools(server)
        self.jobs, self.programs = [], {}
        self.registered = set()
        self.is_down = False
        self.lists_runners = True
        """Like Gitea. Otherwise it reports the builds that have ended, like GitHub."""
        self.hidden = set()
        """The runners that readings leave out, with their jobs."""
        self.reported_demand = None
        self.removes_busy_runners = False
        self.behaviour_of = lambda name: "works"
        self.refuses_to_register = lambda name: False
        self.before_removal = lambda name: None
        self._offers, self._failing_since = set(), {}

    def queue(self, count=1, seconds=10, outcome="succeeded"):
        self.jobs += [WorkflowJob(seconds, outcome) for _ in range(count)]

    def results(self):
        return [job.result for job in self.jobs]

    def is_alive(self, program):
        return program.process.status is None and bool(self.spools.connect(program.node))

    def is_building(self, program):
        return program.job and not program.job.result and self.is_alive(program)

    def died(self):
        self._offers.clear()
        self._failing_since.clear()

    def tick(self):
        self.run_programs()
        for job_id in list(self.server.state.jobs.open):
            self._follow(self.server.state.jobs.by_id[job_id])
        for lease_id in list(self.server.state.runners.by_lease):
            if runner := self.server.state.runners.by_lease.get(lease_id):
                self._serve(runner)
        for each in list(self.server.state.runners.pools.values()):
            self._read(each)

    # The forge, and the programs on the nodes

    def run_programs(self):
        for program in list(self.programs.values()):
            job, now = program.job, self.server.now
            if not self.is_alive(program):
                if job and not job.result and now > job.began + _GIVE_UP_SECONDS:
                    self._end(program, "lost")
            elif program.behaviour == "too-old":
                program.process.exit(0)
            elif job and not job.result and now >= job.began + job.seconds:
                self._end(program, job.outcome)
                if program.behaviour != "hangs":
                    program.process.exit(0)
            elif not (job or self.is_down or program.behaviour == "silent"):
                self._ask_for_a_job(program)

    def _ask_for_a_job(self, program):
        waiting = next((job for job in self.jobs if not job.runner), None)
        if program.name in self.registered and program.has_connected and waiting:
            program.job, waiting.runner, waiting.began = waiting, program.name, self.server.now
            self.server.log(f"forge: {program.name} takes a job of {waiting.seconds}s")
        program.has_connected |= program.name in self.registered

    def _end(self, program, result):
        program.job.result = result
        self.registered.discard(program.name)

    def _job_of(self, name):
        return self.programs[name].job if name in self.programs else None

    # The server's part

    def _read(self, pool):
        def report(change, *args):
            self.server.do(lambda state: change(state, state.runners.pools[pool.id], *args))

        if self.is_down:
            if pool.failed_readings < pools.FAILURES_BEFORE_ALARM:
                report(readings.failed, "no answer")
            return
        names = set(readings.names_to_count(self.server.state, pool)) - self.hidden
        demand = sum(not job.result and job.runner in (None, *names) for job in self.jobs)
        builds = {
            job.runner: Build(name="test", url="https://forge.test/run", result=job.result)
            for job in self.jobs
            if job.runner not in (None, *self.hidden) and not (job.result and self.lists_runners)
        }
        online = {
            name: name in self.programs and self.programs[name].has_connected
            for name in sorted(self.registered - self.hidden)
        }
        reading = Reading(
            demand=demand if self.reported_demand is None else self.reported_demand,
            builds=builds,
            online=online if self.lists_runners else None,
        )
        if pool.runners or online or pool.demand != reading.demand:
            report(readings.take, reading)

    def _serve(self, runner):
        def report(change, *args):
            self.server.log(f"REPORT: {change.__name__} {runner.name}")
            return self.server.do(
                lambda state: change(state, state.runners.by_lease[runner.id], *args)
            )

        name, program = runner.name, self.programs.get(runner.name)
        signs = program.signs if program and runner.job else Signs()
        if runner.step == "register":
            if self.is_down or self.refuses_to_register(name):
                report(reports.not_registered, "status 500")
                return
            self.server.tell("registering", runner)
            self.registered.add(name)
            if job := report(reports.registered, name, "runner"):
                self._offers.add(job.id)
        elif runner.step == "remove":
            self.before_removal(name)
            job = self._job_of(name)
            if self.is_down:
                report(reports.not_removed, "no answer")
            elif job and not job.result and not self.removes_busy_runners:
                report(reports.removal_refused)
            else:
                self.registered.discard(name)
                report(reports.removed)
        elif runner.step == "look-up":
            report(reports.looked_up, None if self.is_down else self._sighting(name))
        elif runner.step == "check-output":
            report(reports.output_checked, signs)
        elif (signs.has_build and not runner.build) or (
            signs.has_connected and runner.state == "starting"
        ):
            report(reports.see_output, signs)

    def _sighting(self, name):
        job = self._job_of(name)
        has_ended = job and job.result and self.lists_runners
        build = Build(result=job.result) if has_ended else None
        return Sighting(is_registered=name in self.registered, build=build)

    def _follow(self, job):
        def report(change, *args, **named):
            self.server.do(lambda state: change(state, state.jobs.by_id[job.id], *args, **named))

        state, key = self.server.state, (job.node, job.key)
        node, process = state.nodes.get(job.node), self.spools.directories.get(key)
        if not (job.spool or job.id in self._offers):
            return
        if not (node and state.providers[node.provider].configured and self.spools.connect(node)):
            since = self._failing_since.setdefault(job.id, self.server.now)
            if self.server.now >= since + _UNREACHABLE_SECONDS:
                del self._failing_since[job.id]
                report(reports.unreachable, "its node could not be reached")
            return
        self._failing_since.pop(job.id, None)
        if not job.spool:
            if not job.state.has_ended:
                report(jobs.prepared, self.spools.prepare(key))
        elif job.state.has_ended or key not in self.spools.directories:
            self.server.tell("killing", job.key)
            self.spools.remove(key)
            self.server.tell("losing", job.id)
            report(jobs.spool_removed)
        elif not process and job.id in self._offers:
            self.spools.start(key, Command(seconds=math.inf, status=0, on_sigterm=143))
            process, behaviour = self.spools.directories[key], self.behaviour_of(job.key)
            self.programs[job.key] = Program(job.key, node, process, behaviour)
        elif process and job.state == "starting":
            report(jobs.started)
        elif process and process.status is not None:
            report(jobs.exited, process.status, was_stopped=False, log="its output")


class _Cloud(FakeCloud):
    def find(self, thing_id):
        return self._storage.get(thing_id)


class PoolSimulation(Simulation):
    """A simulation with the pool `small`. No step may take the node of a running build."""

    def __init__(self, directory, providers=None, labels=None, **settings):
        self.providers = providers or {"cloud": provider()}
        super().__init__(directory, self.providers, labels, runners={"small": pool(**settings)})
        self.forge = Stage(self)
        self.most_leases = 0
        self.checks.append(self._check_builds)

    def log(self, *_):
        pass

    tell = log

    def _cloud_for(self, name, options):
        if name not in self.clouds:
            self.clouds[name] = _Cloud(options, seed=options.seed, clock=self.clock)
        return self.clouds[name]

    def stop(self):
        super().stop()
        self.forge.died()

    def set_pools(self, **by_name):
        self.sections["runners"] = by_name
        self.reload(self.providers)

    def play(self, seconds):
        for _ in range(int(seconds // TICK_SECONDS)):
            self.forge.tick()
            self.run(TICK_SECONDS)

    def play_until(self, condition, within=3600):
        began = self.now
        while not condition():
            assert self.now < began + within, self.trace()
            self.play(TICK_SECONDS)
        return self.now - began

    def runners(self, state=None):
        found = self.state.runners.by_lease.values()
        return [runner for runner in found if state in (None, runner.state)]

    def finish(self):
        """Wait until every job has ended, and nothing is left on either side."""
        self.play_until(lambda: all(self.forge.results()))
        self.play_until(lambda: not (self.runners() or self.forge.registered or self.servers()))

    def _check_builds(self):
        leases = [each for each in self.state.leases.values() if each.closed_at is None]
        self.most_leases = max(self.most_leases, len(leases))
        for program in filter(self.forge.is_building, self.forge.programs.values()):
            assert self.state.leases[program.node.lease].closed_at is None, self.trace()
