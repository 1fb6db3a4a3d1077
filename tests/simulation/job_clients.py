"""What the clients of jobs do: they come, renew, retry, cancel and vanish."""

from dataclasses import dataclass, replace

from nodeyard.engine.auth import tokens
from nodeyard.engine.jobs import access, jobs
from nodeyard.engine.state.caller import ADMIN, Caller
from nodeyard.engine.state.errors import Refused
from nodeyard.model.records import Request
from tests.simulation.follower import ROUND_SECONDS, Follower
from tests.simulation.server import Unanswered
from tests.simulation.spools import Command


@dataclass(eq=False)
class Client:
    node: str
    caller: Caller
    request: jobs.Request
    command: Command
    is_direct: bool
    is_waiting: bool = True
    started_job: str | None = None
    """Once it has seen its job start, it asks for that job only, and sends no command."""
    next_at: float = 0.0


class JobClients:
    def __init__(self, server, actions, mishaps):
        self.server, self.actions, self.mishaps = server, actions, mishaps
        self.random = server.world.jobs_random
        self.follower = Follower(server)
        self.clients = []
        self._serial = 0

    def begin(self):
        self.server.watch(self.follower)
        self.server.later(ROUND_SECONDS, self.follower.follow)
        self.server.later(ROUND_SECONDS, self._come_back)

    def act(self):
        weights = {self.start: 6, self.retry: 2, self.cancel: 1.5, self.vanish: 1.5}
        weights |= {self.revoke: 0.4, self.actions.enable_tokens: 1, lambda: None: 5}
        weights |= {self.restore_while_jobs_run: 1.5 * self.server.world.has("restores")}
        self.random.choices(list(weights), list(weights.values()))[0]()

    def start(self):
        rng, server = self.random, self.server
        nodes = [node.id for node in server.nodes() if node.state in ("in-use", "held")]
        if not nodes:
            request = Request(nodes={"small": 1}, ttl=rng.choice([30, 120]), queue_timeout=400)
            self.actions.ask(request, self._name("lease"))
            return
        detached = rng.random() < 0.5
        request = jobs.Request(
            key=self._name("job"),
            program="make",
            timeout=rng.choice([None, None, 15, 100]),
            detached=detached,
            releases=detached and rng.random() < 0.7,
            hold_on_failure=rng.choice([None, 100]) if detached else None,
        )
        command = Command(
            seconds=rng.choice([0, 10, 60, 200, 500]),
            status=rng.choice([0, 0, 1]),
            on_sigterm=rng.choice([0, 143, None]),
        )
        is_direct = not detached and rng.random() < 0.2
        self._arrive(Client(rng.choice(nodes), self._caller(), request, command, is_direct))

    def retry(self):
        """Send a recent request again, as if none of the replies had arrived."""
        if client := self._any(self.clients[-4:]):
            client.is_waiting = False
            self._arrive(replace(client, is_waiting=True, started_job=None))

    def cancel(self):
        if job_id := self._any(self.server.state.jobs.open):
            force, leaves = self.random.random() < 0.3, self.random.random() < 0.2

            def cancel(state):
                job = access.find_own(state, ADMIN, job_id)
                if leaves and not job.detached:
                    jobs.abandon(state, job, "its client has left")
                else:
                    jobs.cancel(state, job, "it is not wanted", force=force)

            self.actions.order("cancel-job", [job_id], cancel)

    def vanish(self):
        if client := self._any([each for each in self.clients if each.is_waiting]):
            self.server.log(f"the client of {client.request.key} vanishes")
            client.is_waiting = False

    def revoke(self):
        if name := self._any(self.server.state.tokens_by_name):
            self.actions.order("revoke", [name], tokens.revoke, name)

    def restore_while_jobs_run(self):
        """By chance alone, few jobs would last from a backup to its restore."""

        def meanwhile():
            self.random.choice([self.start, self.cancel, self.retry])()
            self.server.run(self.random.choice([0, 5, 20]))

        self.start()
        self.server.run(self.random.choice([0, 3, 8, 8]))
        self.mishaps.undo_by_restore(meanwhile)

    def _caller(self):
        """Most use a stored token, which can be revoked, and which a restore disables."""
        if self.random.random() < 0.4:
            return ADMIN
        if not (token := self._any(self.server.state.tokens.values())):
            name = self._name("token")
            terms = {"name": name, "role": ADMIN.role, "tenant": None, "ttl": None}
            token = self.actions.order("token", [name], tokens.create, ADMIN, name, **terms)
        return Caller.of(token)

    def _arrive(self, client):
        self.server.log(f"ORDER: on {client.node}, {client.request}")
        self.clients.append(client)
        self._connect(client)

    def _come_back(self):
        self.server.later(ROUND_SECONDS, self._come_back)
        for client in self.clients:
            if client.is_waiting and client.next_at <= self.server.now:
                self._connect(client)

    def _connect(self, client):
        """Create the job or attach to it again, which also renews it."""
        try:
            job = self.server.do(_find_or_create, client)
        except Unanswered:
            return
        except Refused as refusal:
            self.server.log(f"  {client.request.key} is refused: {refusal}")
            client.is_waiting = client.caller.digest in self.server.state.tokens and (
                refusal.code == "unauthorized"
            )
            client.next_at = self.server.now + 20
            return
        self.server.tell("connected", job)
        client.next_at = self.server.now + min(job.ttl / 3, 40)
        self.follower.attached[job.id] = client
        if job.state != "starting":
            client.started_job = job.id
        elif not client.started_job:
            self.follower.offers[job.id] = client
        is_broken = job.not_durable and job.id not in self.follower.direct
        client.is_waiting = (job.has_client or job.state == "starting") and not is_broken

    def _name(self, kind):
        self._serial += 1
        return f"{kind}{self._serial}"

    def _any(self, among):
        return self.random.choice(list(among)) if among else None


def _find_or_create(state, client):
    tokens.require_valid(state, client.caller, state.journal.wall)
    known = access.find_by_key(state, client.caller, client.node, client.request.key)
    if client.started_job and not (known and known.id == client.started_job):
        raise Refused("not-found", "a restored store has forgotten it")
    job = jobs.create(state, client.caller, client.node, client.request)
    if not job.detached:
        jobs.renew(state, job)
    return job
