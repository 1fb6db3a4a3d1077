"""One seed, from its first action until all has settled."""

import tempfile
import traceback
from collections import Counter
from contextlib import nullcontext
from dataclasses import dataclass
from pathlib import Path
from unittest.mock import patch

from nodeyard.engine.reconcile import instances
from nodeyard.engine.state.errors import Refused
from nodeyard.engine.usage import history
from nodeyard.util import limits
from tests.simulation import trace
from tests.simulation.actions import Actions
from tests.simulation.checks.base import Broken
from tests.simulation.checks.deadlines import Deadlines
from tests.simulation.checks.durability import Durability
from tests.simulation.checks.holders import Holders
from tests.simulation.checks.jobs import JobEndings, JobLeases, JobResults
from tests.simulation.checks.leaks import Leaks
from tests.simulation.checks.limits import Limits
from tests.simulation.checks.machines import KeptMachines
from tests.simulation.checks.market import Notices, Variants
from tests.simulation.checks.order import Order
from tests.simulation.checks.ownership import Ownership
from tests.simulation.checks.placement import FullHosts, StackRules
from tests.simulation.checks.readiness import Readiness
from tests.simulation.checks.runners import RunningBuilds
from tests.simulation.checks.tenants import Bounds, FairTurns
from tests.simulation.checks.usage import PoolSizes, Usage
from tests.simulation.checks.work import ClusterWork, ImageUse
from tests.simulation.faults import Faults
from tests.simulation.flood import ENDED_LEASES, EVENTS_KEPT, Flood
from tests.simulation.job_clients import JobClients
from tests.simulation.market import Market
from tests.simulation.mishaps import Mishaps
from tests.simulation.runner_pools import Workflows
from tests.simulation.server import Server, Unanswered
from tests.simulation.settling import Settling
from tests.simulation.witness import Witness
from tests.simulation.world import World
from tests.support import usage
from tests.support.images import GOOD

PROMISES = (
    KeptMachines,
    Holders,
    Durability,
    Limits,
    Leaks,
    Ownership,
    Order,
    Deadlines,
    JobResults,
    JobEndings,
    JobLeases,
    Readiness,
    FairTurns,
    Bounds,
)
CHECKS = (
    *PROMISES,
    *(FullHosts, StackRules, ClusterWork, ImageUse, Notices, Variants, RunningBuilds),
    *(Usage, PoolSizes),
)
ACTIONS = 40
_PAUSES = [0, 0, 0.015, 0.5, 3, 10, 20, 60]


@dataclass
class Outcome:
    world: World
    entries: list
    figures: Counter
    broken: str | None
    """The name of the check that failed."""
    message: str

    def trace(self):
        return trace.lines(self.entries)

    def report(self, last=60):
        seed = self.world.seed
        return "\n".join(
            [
                f"seed {seed}: {self.message}",
                f"replay it with: .venv/bin/python -m tests.simulation --replay {seed}",
                self.world.describe(),
                *self.trace()[-last:],
            ]
        )


def run(seed, slices=True, jobs=True, flood=True, market=True, runners=True, sizing=True):
    world, broken, message = World(seed, jobs, flood, market, runners, sizing), None, "all is well"
    # Only a large fleet has its listings taken in slices, and these are small.
    size = patch.object(instances, "_CHUNK_SIZE", 1 if slices and seed % 2 else 1000)
    bounds = patch.multiple(limits, ENDED_LEASES=ENDED_LEASES, EVENTS_KEPT=EVENTS_KEPT)
    bounds = bounds if world.has("flood") else nullcontext()
    blocks = patch.object(history, "ENTRIES_IN_BLOCK", 7)
    with (
        size,
        bounds,
        blocks,
        tempfile.TemporaryDirectory(prefix="nodeyard-simulation-") as directory,
    ):
        server = Server(Path(directory), world)
        if world.has("sizing"):
            usage.go_to(server, 23.8)  # midnight comes soon after the first pass over the meters
        try:
            _play(server)
        except Broken as failure:
            broken, message = failure.name, str(failure)
        except Exception as error:
            broken, message = "exception", f"{error!r}\n{traceback.format_exc(limit=-6)}"
    figures = Counter(
        {
            "batches": server.batches,
            "commits": server.store.commits,
            "calls": server.performed,
            "terms": server.terms,
            "jobs": sum(key.startswith("jobs/") for key in server.store.items),
            "virtual seconds": round(server.now - 10_000),
        }
    )
    return Outcome(world, server.lines, figures, broken, message)


def _play(server):
    witness, world, rng = Witness(server), server.world, server.random
    server.watch(witness, *(check(server, witness) for check in CHECKS))
    actions = Actions(server, witness)
    faults = Faults(server, witness, actions)
    server.start()
    strangers = faults.plant_strangers()
    mishaps = Mishaps(server, witness, actions)
    clients = JobClients(server, actions, mishaps)
    if world.has("jobs"):
        clients.begin()
    workflows = Workflows(server, witness) if world.has("runners") else None
    if workflows:
        workflows.begin()
    if world.has("heartbeats"):
        actions.send_heartbeats()
    if world.has("images"):
        _attempt(server, lambda: actions.add_version(GOOD))
    server.run(rng.choice([0, 1, 1]))
    for action in actions.opening():
        server.run(1)
        _attempt(server, action)
        server.run(rng.choice([0, 45, 45]))
    choices = actions.choices() | faults.choices() | mishaps.choices()
    weights = [weight * rng.choice([0.3, 1, 1, 2]) for weight in choices.values()]
    for action in rng.choices(list(choices), weights, k=ACTIONS):
        if world.has("jobs"):
            _attempt(server, clients.act)
        if world.has("flood"):
            _attempt(server, Flood(server, actions).act)
        if world.has("market"):
            _attempt(server, Market(server, witness, actions).act)
        if workflows:
            workflows.act()
        _attempt(server, action)
        server.run(rng.choice(_PAUSES))
        server.tell("stepped")
    Settling(server, witness, actions, faults, strangers).run()
    server.tell("settled")


def _attempt(server, action):
    try:
        action()
    except Refused as refusal:
        server.log(f"  refused: {refusal}")
    except Unanswered:
        server.log("  no reply")
