"""The stand-in's Mesos: agents, tasks and the quotas of roles."""

import itertools
import math
from collections import Counter
from dataclasses import dataclass, field


class Refused(Exception):
    def __init__(self, status, message):
        super().__init__(message)
        self.status = status


@dataclass(eq=False)
class Agent:
    id: str
    hostname: str
    resources: dict
    attributes: dict
    address: str
    reachable: bool = True
    """If not, the master lists its tasks but not the agent."""
    connected: bool = True
    """False between losing its connection and being found unreachable."""
    recovered: bool = False
    """A new leader has not heard from it yet, and knows none of its tasks."""
    deactivated: bool = False
    drain: str | None = None
    can_drain: bool = True
    in_maintenance: bool = False
    in_transition: bool = False
    """The master is writing a change of its state to the registry."""
    region: str | None = None
    reserved: dict = field(default_factory=dict)
    """Parts of `resources`, by role."""
    volumes: dict = field(default_factory=dict)
    """Sizes of persistent volumes, by role and id. They are parts of the role's reserved disk."""

    @property
    def registered(self):
        return self.reachable and not self.recovered

    @property
    def active(self):
        return self.registered and self.connected and not self.deactivated


@dataclass(eq=False)
class Executor:
    id: str
    framework: str
    role: str
    resources: dict
    agent: Agent


@dataclass(eq=False)
class Task:
    id: str
    role: str
    resources: dict
    agent: Agent
    ports: list
    staged_at: float
    state: str = "TASK_STAGING"
    message: str = ""
    due: float = math.inf
    """When it is done with starting, or with being killed."""
    fate: tuple = ("TASK_RUNNING", "")
    """The state and message that it then gets."""
    framework: str = "spark-id"
    pending: bool = False
    """The master has yet to send it to its agent."""
    drained: bool = False

    @property
    def live(self):
        return self.state in ("TASK_STAGING", "TASK_RUNNING", "TASK_KILLING")

    @property
    def reported_state(self):
        return "TASK_UNREACHABLE" if self.live and not self.agent.reachable else self.state


@dataclass
class Cluster:
    clock: object
    agents: list = field(default_factory=list)
    tasks: list = field(default_factory=list)
    """Those of every framework, until they end."""
    unacknowledged: list = field(default_factory=list)
    """Tasks that have ended, which the master lists as before until their framework has heard."""
    completed: list = field(default_factory=list)
    executors: list = field(default_factory=list)
    frameworks: dict = field(default_factory=lambda: {"spark-id": "spark"})
    """Names by id. Only Marathon is partition-aware."""
    gone: set = field(default_factory=set)
    hidden_frameworks: set = field(default_factory=set)
    hidden_roles: set = field(default_factory=set)
    forbidden_calls: set = field(default_factory=set)
    quotas: dict = field(default_factory=dict)
    """Limits by role."""
    missing_images: set = field(default_factory=set)
    start_seconds: float = 0
    kill_seconds: float = 0

    def __post_init__(self):
        self._ports = itertools.count(31000)
        self._numbers = itertools.count(1)

    def add_agent(self, cpus=64, mem=262_144, disk=1_000_000, gpus=0, **attributes):
        number = next(self._numbers)
        resources = {"cpus": cpus, "mem": mem, "disk": disk, "gpus": gpus}
        name, address = f"agent-{number}.invalid", f"127.1.0.{number}"
        self.agents.append(Agent(f"S{number}", name, resources, attributes, address))
        return self.agents[-1]

    def tasks_on(self, agent):
        return [task for task in self.tasks if task.agent is agent]

    def used(self, agent):
        return _total(each for each in (*self.tasks, *self.executors) if each.agent is agent)

    def deactivate(self, agent_id):
        self._find(agent_id, Refused(400, "Unknown agent")).deactivated = True

    def reactivate(self, agent_id):
        agent = self._find(agent_id, refusal := Refused(400, "Agent is not deactivated"))
        if not agent.deactivated:
            raise refusal
        if agent.drain == "DRAINING":
            raise Refused(400, "Agent is still in the DRAINING state")
        agent.deactivated, agent.drain = False, None
        if not agent.registered:
            raise Refused(409, "Agent removed while processing the call")

    def drain(self, agent_id):
        agent = self._find(agent_id, Refused(400, "Unknown agent"))
        if agent.in_maintenance:
            raise Refused(400, f"Agent {agent_id} is part of a maintenance schedule")
        if not agent.can_drain:
            raise Refused(400, f"Agent {agent_id} is not capable of draining")
        if agent.in_transition:
            raise Refused(409, "Agent is currently being marked gone")
        agent.deactivated, agent.drain = True, "DRAINING"
        for task in self.tasks_on(agent):
            task.drained = True
            self.kill(task)

    def mark_gone(self, agent_id):
        if agent_id in self.gone:
            return
        agent = self._find(agent_id, Refused(404, f"Agent '{agent_id}' not found"))
        if agent.in_transition:
            raise Refused(503, f"Agent '{agent_id}' is being transitioned to unreachable")
        for task in self.tasks_on(agent):
            self.end(task, "TASK_GONE_BY_OPERATOR")
        self.executors = [each for each in self.executors if each.agent is not agent]
        self.agents.remove(agent)
        self.gone.add(agent_id)

    def consumed(self, role):
        return _total(task for task in self.tasks if task.role == role and task.agent.reachable)

    def offers(self, role):
        """Return what is free on each agent, cut down to the role's quota. At it, nothing is."""
        consumed = self.consumed(role)
        left = {name: most - consumed[name] for name, most in self.quotas.get(role, {}).items()}
        if any(amount <= 0 for amount in left.values()):
            return []
        offers = []
        for agent in (each for each in self.agents if each.active):
            used = self.used(agent)
            for other in agent.reserved.keys() - {role}:
                used.update(agent.reserved[other])
            free = {
                name: round(min(amount - used[name], left.get(name, math.inf)), 3)
                for name, amount in agent.resources.items()
            }
            if free["cpus"] > 0 or free["mem"] > 0:
                offers.append((agent, free))
        return offers

    def launch(self, task_id, role, resources, agent=None, ports=0, image=None):
        now, numbers = self.clock.monotonic(), [next(self._ports) for _ in range(ports)]
        task = Task(task_id, role, resources, agent or self.agents[0], numbers, now)
        task.due = now + self.start_seconds
        if image in self.missing_images:
            task.fate = ("TASK_FAILED", f"Failed to launch container: no such image {image}")
        self.tasks.append(task)
        return task

    def kill(self, task):
        if task.live and task.state != "TASK_KILLING":
            task.state, task.fate = "TASK_KILLING", ("TASK_KILLED", "")
            task.due = self.clock.monotonic() + self.kill_seconds

    def end(self, task, state, message=""):
        task.state, task.message = state, message
        self.tasks.remove(task)
        self.completed.append(task)

    def catch_up(self):
        """Do all that is due by now."""
        for task in list(self.tasks):
            if task.agent.reachable and task.due <= self.clock.monotonic():
                task.due = math.inf
                if task.fate[0] == "TASK_RUNNING":
                    task.state = "TASK_RUNNING"
                else:
                    self.end(task, *task.fate)
        for agent in self.agents:
            if agent.drain == "DRAINING" and agent.registered and not self.tasks_on(agent):
                agent.drain = "DRAINED"

    def _find(self, agent_id, refusal):
        for agent in self.agents:
            if agent.id == agent_id:
                return agent
        raise refusal


def _total(tasks):
    total = Counter()
    for task in tasks:
        total.update(task.resources)
    return Counter({name: round(amount, 3) for name, amount in total.items()})
