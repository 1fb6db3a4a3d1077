"""A stand-in for services/jobs/, which drives each job on its node and reports to the engine.

It keeps the real order of steps, but takes only one in each round, so that faults fall between
them. Like the real one, it forgets everything when the process dies.
"""

from contextlib import suppress

from nodeyard.engine.jobs import jobs
from tests.simulation.server import Unanswered
from tests.simulation.spools import Spools

ROUND_SECONDS = 2
_UNREACHABLE_SECONDS, _GRACE_SECONDS = 120, 10


class Follower:
    def __init__(self, server):
        self.server, self.spools = server, Spools(server)
        self.offers = {}
        """By job that is starting, the client that has sent its command."""
        self.attached = {}
        """By job, the client that has connected to this process."""
        self.direct = {}
        """By job without a spool, its process."""
        self._failing_since, self._stopping_since = {}, {}

    def died(self):
        for process in self.direct.values():
            process.stop(force=True)
        for memory in (self.offers, self.attached, self.direct):
            memory.clear()
        self._failing_since, self._stopping_since = {}, {}

    def follow(self):
        self.server.later(ROUND_SECONDS, self.follow)
        for job_id in dict.fromkeys([*self.server.state.jobs.open, *self.direct]):
            # A report can end the term, and so replace every record.
            with suppress(Unanswered):
                self._step(self.server.state.jobs.by_id[job_id])

    def _step(self, job):
        name, client = (job.node, job.key), self.offers.get(job.id)
        if job.id in self.direct:
            self._relay(job, self.direct[job.id])
        elif not (job.spool or (client and job.state == "starting" and not job.not_durable)):
            return
        elif not self._connect(job):
            self._note_failure(job)
        elif job.spool:
            self._serve(job, name)
        elif client.is_direct:
            self._report(jobs.run_without_spool, job, "it runs in a terminal")
            self.direct[job.id] = self.spools.execute(name, client.command)
        else:
            self._report(jobs.prepared, job, self.spools.prepare(name))

    def _serve(self, job, name):
        process, client = self.spools.directories.get(name), self.attached.get(job.id)
        is_gone = name not in self.spools.directories or not (process or job.state == "starting")
        if is_gone or (job.state.has_ended and not job.has_client):
            self.spools.remove(name)
            self.server.tell("losing", job.id)
            self._report(jobs.spool_removed, job)
        elif not process:
            if job.id in self.offers:
                self.spools.start(name, self.offers.pop(job.id).command)
                self.server.perhaps_crash("after", "the start of a job", 10)
        elif job.state == "starting":
            self._report(jobs.started, job)
        elif process.status is None:
            self._pass_stop(job, process)
        elif not job.state.has_ended:
            log = "its output" if job.detached else None
            self._report(jobs.exited, job, process.status, was_stopped=process.was_stopped, log=log)
        elif client and client.is_waiting:
            self._report(jobs.delivered, job, (1, 0))

    def _relay(self, job, process):
        if job.state.has_ended or not self._connect(job):
            self.direct.pop(job.id).stop(force=True)
            self._lose(job, "its connection broke")
        elif job.state == "starting":
            self._report(jobs.started, job)
        elif process.status is None:
            self._pass_stop(job, process)
        else:
            del self.direct[job.id]
            self._report(jobs.exited, job, process.status, was_stopped=True)

    def _pass_stop(self, job, process):
        if job.stop:
            waited = self.server.now - self._stopping_since.setdefault(job.id, self.server.now)
            process.stop(force=job.stop.force or waited >= _GRACE_SECONDS)

    def _connect(self, job):
        state = self.server.state
        node = state.nodes.get(job.node)
        if node and state.providers[node.provider].configured and self.spools.connect(node):
            self._failing_since.pop(job.id, None)
            return True
        return False

    def _note_failure(self, job):
        waited = self.server.now - self._failing_since.setdefault(job.id, self.server.now)
        is_awaited = job.has_client or not job.state.has_ended
        if is_awaited and (not job.spool or waited >= _UNREACHABLE_SECONDS):
            self._lose(job, "its node cannot be reached")

    def _lose(self, job, cause):
        self.server.tell("losing", job.id)
        self._report(jobs.lose_contact, job, cause)

    def _report(self, change, job, *args, **named):
        self.server.log(f"REPORT: {change.__name__} {job.id} {' '.join(map(str, args))}")
        self.server.do(lambda state: change(state, state.jobs.by_id[job.id], *args, **named))
