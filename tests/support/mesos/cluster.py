"""The stand-in's Mesos: agents, tasks and the quotas of roles."""

import itertools
import math
from collections import Counter
from dataclasses import dataclass, field


@dataclass(eq=False)
class Agent:
    id: str
    hostname: str
    resources: dict
    attributes: dict
    reachable: bool = True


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
    quotas: dict = field(default_factory=dict)
    """Limits by role."""
    missing_images: set = field(default_factory=set)
    start_seconds: float = 0
    kill_seconds: float = 0

    def __post_init__(self):
        self._ports = itertools.count(31000)

    def add_agent(self, cpus=64, mem=262_144, disk=1_000_000, gpus=0, **attributes):
        number = len(self.agents) + 1
        resources = {"cpus": cpus, "mem": mem, "disk": disk, "gpus": gpus}
        self.agents.append(Agent(f"S{number}", f"agent-{number}.invalid", resources, attributes))
        return self.agents[-1]

    def consumed(self, role):
        return _total(task for task in self.tasks if task.role == role and task.agent.reachable)

    def offers(self, role):
        """Return what is free on each agent, cut down to the role's quota. At it, nothing is."""
        consumed = self.consumed(role)
        left = {name: most - consumed[name] for name, most in self.quotas.get(role, {}).items()}
        if any(amount <= 0 for amount in left.values()):
            return []
        offers = []
        for agent in (each for each in self.agents if each.reachable):
            used = _total(task for task in self.tasks if task.agent is agent)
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

    def catch_up(self):
        """Do all that is due by now."""
        for task in list(self.tasks):
            if task.agent.reachable and task.due <= self.clock.monotonic():
                task.due = math.inf
                if task.fate[0] == "TASK_RUNNING":
                    task.state = "TASK_RUNNING"
                else:
                    self.end(task, *task.fate)


def _total(tasks):
    total = Counter()
    for task in tasks:
        total.update(task.resources)
    return Counter({name: round(amount, 3) for name, amount in total.items()})
