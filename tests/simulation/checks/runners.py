"""Runner pools: a running build is never killed, and a pool keeps to its `max`."""

import json

from tests.simulation.checks.base import Check


class RunningBuilds(Check):
    name = "runners"

    def __init__(self, server, witness):
        super().__init__(server, witness)
        self._seen = set()

    def registering(self, runner):
        if (self.witness.stored("runners", runner.id) or {}).get("state") != "registering":
            self.fail(f"{runner.name} is registered before the store says that it may")
        if self.witness.stored("leases", runner.id)["state"] == "pending":
            self.fail(f"{runner.name} is registered without a node")

    def committed(self, changes):
        for key, text in changes.items() if self.witness.forge else ():
            lease = json.loads(text) if text and key.startswith("leases/") else {}
            if "runner_pool" not in lease:
                continue
            if "closed_at" in lease and lease["id"] not in self.witness.released:
                self._check_release(lease)
            elif lease["id"] not in self._seen:
                self._check_max()
            self._seen.add(lease["id"])

    def killing(self, name):
        program = self.witness.forge.programs.get(name)
        if program and self.witness.forge.is_building(program) and not self._is_excused(program):
            self.fail(f"{name} is killed while it runs a job")

    def _check_release(self, lease):
        """Tell the other checks of the release, as if a holder had ordered it."""
        program = self.witness.forge.programs.get(f"{lease['runner_pool']}-{lease['id']}")
        if program and self.witness.forge.is_building(program) and not self._is_excused(program):
            self.fail(f"lease {lease['id']} ends while its runner has a job: {lease['reason']}")
        self.witness.released.add(lease["id"])
        self.server.tell("ordering", "release", lease["id"])

    def _is_excused(self, program):
        node, witness = program.node.id, self.witness
        lease = witness.stored("leases", program.node.lease) or {}
        is_ordered = node in witness.doomed or program.node.lease in witness.released
        return is_ordered or node in lease.get("lost_nodes", ()) or witness.has_restored

    def _check_max(self):
        state = self.server.state
        own = [each for each in state.leases.values() if each.runner_pool]
        count = sum(each.state in ("pending", "active") for each in own)
        if count > self.server.world.runner_pool["max"]:
            self.fail(f"the pool has {count} leases")
