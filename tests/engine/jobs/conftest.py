"""A simulation in which the test itself reports what the node has said about each job."""

import itertools
from functools import partial

import pytest

from nodeyard.engine.auth import tokens
from nodeyard.engine.jobs import jobs
from nodeyard.engine.state.caller import ADMIN, Caller
from nodeyard.model.token_records import Role
from nodeyard.runtime.drivers.factory import DriverFactory
from tests.support import simulation

DAY = 86_400


class Site:
    def __init__(self, sim, monkeypatch):
        self.sim = sim
        self._monkeypatch = monkeypatch
        self._keys = (f"key{number}" for number in itertools.count())

    def __getitem__(self, job_id):
        return self.sim.state.jobs.by_id[job_id]

    def token(self, name, tenant="red", ttl=None):
        terms = {"name": name, "role": Role.USER, "tenant": tenant, "ttl": ttl}
        return Caller.of(self.sim.do(tokens.create, ADMIN, f"digest of {name}", **terms))

    def node(self, caller=ADMIN, ttl=30 * DAY):
        lease = self.sim.active(tenant=caller.owner, restricted=not caller.is_admin, ttl=ttl)
        return self.sim.node_of(lease).id

    def create(self, node=None, caller=ADMIN, key=None, program="make", **terms):
        request = jobs.Request(key=key or next(self._keys), program=program, **terms)
        return self.sim.do(jobs.create, caller, node or self.node(caller), request).id

    def prepared(self, *args, **terms):
        job = self.create(*args, **terms)
        self.tell(job, jobs.prepared, "/spool")
        return job

    def running(self, *args, **terms):
        job = self.prepared(*args, **terms)
        self.tell(job, jobs.started)
        return job

    def direct(self, *args, **terms):
        job = self.create(*args, **terms)
        self.tell(job, jobs.run_without_spool, "it runs in a terminal")
        self.tell(job, jobs.started)
        return job

    def tell(self, job, change, *args, **named):
        self.sim.do(lambda state: change(state, self[job], *args, **named))

    def exit(self, job, status=0, was_stopped=False, log=None):
        self.tell(job, jobs.exited, status, was_stopped=was_stopped, log=log)

    def finish(self, job, log=None):
        self.exit(job, log=log)
        self.tell(job, jobs.spool_removed)
        return job

    def result(self, job):
        return self[job].state, self[job].status

    def is_open(self, job):
        return job in self.sim.state.jobs.open

    def lease_state(self, job):
        return self.sim.state_of(self[job].lease)

    def check_deadline(self, seconds, has_passed):
        """Check that `has_passed()` becomes true `seconds` from now, and no sooner."""
        self.sim.run(seconds - 0.5)
        assert not has_passed()
        self.sim.run(1)
        assert has_passed()

    def check_ends_in(self, seconds, job):
        self.check_deadline(seconds, lambda: self[job].state.has_ended)

    def stall(self, seconds):
        self.sim.clock.advance(seconds)
        self.sim.together()

    def restart(self, *, permanent):
        factory = partial(DriverFactory, permanent=permanent)
        self._monkeypatch.setattr(simulation, "DriverFactory", factory)
        self.sim.restart()

    def configure(self, **tenants):
        self.sim.sections["tenants"] = tenants
        self.sim.reload(_providers())


def _providers():
    return {"cloud": simulation.provider(idle_poll_interval="6h")}


@pytest.fixture
def site(simulate, monkeypatch):
    return Site(simulate(_providers()), monkeypatch)


@pytest.fixture
def sim(site):
    return site.sim
