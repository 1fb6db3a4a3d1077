"""A node is what its record says, and a provider's notices are heeded and never made up."""

from nodeyard.model.job_records import Job
from nodeyard.model.records import Node
from tests.simulation.checks.base import Check
from tests.simulation.cloud import node_of
from tests.simulation.world import VARIANTS


class Variants(Check):
    name = "variants"

    def created(self, cloud, thing):
        record = self.witness.stored("nodes", node_of(thing))
        if thing.kind != "server" or not record or record["label"] != "mixed":
            return
        real = (thing.variant, thing.cost["cores"], VARIANTS[thing.variant].get("list-price"))
        stored = (record.get("variant"), record["cost"]["cores"], record.get("price"))
        if stored != real:
            self.fail(f"{record['id']} is stored as {stored}, and is really {real}")
        if cloud.find(thing.parent).name != "stock-new":
            self.fail(f"{record['id']} does not boot the newest image")


class Notices(Check):
    name = "notices"

    def __init__(self, server, witness):
        super().__init__(server, witness)
        self.told = {}
        """By provider, the instances that had a notice in the last listing."""
        self.ever_told = set()
        self.instances = {}
        self.unused = set()

    def began(self):
        self.told, self.unused = {}, set()

    def listed(self, call, observation):
        self.told[call.provider] = set(observation.notices or ())
        self.ever_told.update((call.provider, each) for each in observation.notices or ())

    def answered(self, batch, records, first):
        for record in records:
            if isinstance(record, Node):
                self._check_node(record)
            elif isinstance(record, Job) and record.reclaimed:
                instance = (record.provider, self.instances.get(record.node))
                if record.state != "lost" or instance not in self.ever_told:
                    self.fail(f"{record.id} is {record.state}, and is wrongly called reclaimed")

    def _check_node(self, node):
        self.instances[node.id] = node.instance_id or self.instances.get(node.id)
        is_handed_over = node.state == "in-use" and node.id in self.unused
        has_notice = node.instance_id in self.told.get(node.provider, ())
        if is_handed_over and has_notice and node.label != "worker":
            self.fail(f"{node.id} is handed over, although its provider has given notice")
        (self.unused.add if node.state == "ready" else self.unused.discard)(node.id)
