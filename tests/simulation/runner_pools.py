"""A forge with a runner pool: its workflows, its outages, and runners that misbehave."""

import math
from contextlib import suppress

from nodeyard.engine.runners.runners import slot_of
from tests.simulation.server import Unanswered
from tests.support.runner_pools import TICK_SECONDS, Stage


class Workflows:
    def __init__(self, server, witness):
        self.server, self.random = server, server.world.runners_random
        self.forge = witness.forge = Stage(server)
        self.forge.lists_runners = self.random.random() < 0.5
        self.forge.behaviour_of = self._behaviour
        self.forge.refuses_to_register = lambda name: self._befalls(0.05)
        self.forge.before_removal = self._perhaps_give_a_job
        # Only a pool with few jobs has idle runners to remove.
        pushes = self.random.choice([1, 4])
        self._acts = {"push": pushes, "cancel": 1, "outage": 1, "hide": 1, "kill": 0.5, "": 6}

    def begin(self):
        self.server.watch(self.forge)
        self._tick()

    def act(self):
        rng, forge = self.random, self.forge
        match rng.choices(list(self._acts), list(self._acts.values()))[0]:
            case "push":
                outcome = rng.choice(["succeeded", "succeeded", "failed"])
                forge.queue(rng.choice([1, 1, 3]), rng.choice([0, 20, 200]), outcome)
            case "cancel":
                self._cancel_waiting_jobs()
            case "outage":
                self.server.log("FAULT: the forge is down")
                forge.is_down = True
                self.server.later(rng.choice([5, 60, 200]), self._end_outage)
            case "hide":
                forge.hidden = {name for name in sorted(forge.registered) if rng.random() < 0.5}
            case "kill":
                if running := list(filter(forge.is_alive, forge.programs.values())):
                    rng.choice(running).process.exit(137)

    def _tick(self):
        forge = self.forge
        if self.server.calm:
            forge.is_down, forge.hidden = False, set()
        is_quiet = all(forge.results()) and not self.server.state.runners.by_lease
        self.server.later(TICK_SECONDS * (10 if is_quiet else 2), self._tick)
        # A report can end the term, and so replace every record.
        with suppress(Unanswered):
            forge.tick()
            self._perhaps_race_a_deadline()
            runners = self.server.state.runners.by_lease.values()
            if any(runner.state == "starting" for runner in runners) and self._befalls(0.1):
                self._cancel_waiting_jobs()

    def _cancel_waiting_jobs(self):
        self.forge.jobs = [job for job in self.forge.jobs if job.runner]

    def _perhaps_race_a_deadline(self):
        """An idle runner takes a job, and its idle time may end before the server hears of that."""
        state = self.server.state
        for pool in state.runners.pools.values():
            deadline = state.timers.when(slot_of(pool)) or math.inf
            is_near = deadline < state.now + TICK_SECONDS * 2
            has_idle = any(runner.state == "idle" for runner in pool.runners.values())
            if is_near and has_idle and self._befalls(0.5):
                self.forge.queue(seconds=100)
                self.forge.run_programs()

    def _end_outage(self):
        self.forge.is_down = False

    def _befalls(self, chance):
        return not self.server.calm and self.random.random() < chance

    def _behaviour(self, name):
        return self.random.choice(["silent", "too-old", "hangs"]) if self._befalls(0.2) else "works"

    def _perhaps_give_a_job(self, name):
        """The job arrives just before the removal, and the forge may not even refuse that."""
        program = self.forge.programs.get(name)
        self.forge.removes_busy_runners = False
        if program and not program.job and self._befalls(0.5):
            self.forge.queue(seconds=100)
            self.forge.run_programs()
            self.forge.removes_busy_runners = self._befalls(0.5)
