"""A cluster loses no work, and nobody is handed a node whose image is unproved."""

from nodeyard.model.records import Node
from tests.simulation.checks.base import Check
from tests.simulation.cloud import node_of


class ClusterWork(Check):
    name = "clusters"

    def deleting(self, cloud, thing):
        if thing.kind not in ("server", "host") or not self.server.world.has("cluster"):
            return
        server = thing if thing.kind == "server" else cloud.find(thing.parent)
        if server is None or server.gone_at is not None:
            return  # its work has been lost already
        node, witness = node_of(server), self.witness
        if server.fault or node in witness.doomed or node in witness.obscured:
            return
        if server.stopped and "ready_at" not in (witness.stored("nodes", node) or {}):
            return  # it was powered off before it ever became ready
        hosts = {host.id for host in cloud.things("host") if host.parent == server.id}
        if work := [each.id for each in cloud.things("workload") if each.parent in hosts]:
            self.fail(f"{thing.id} of {node} is deleted with {work} on it")


class ImageUse(Check):
    name = "images"

    def __init__(self, server, witness):
        super().__init__(server, witness)
        self.proved, self.handed = set(), set()

    def answered(self, batch, records, first):
        state = self.server.state
        for node in records if state.uploads else ():
            if not (isinstance(node, Node) and node.upload) or node.id in self.handed:
                continue
            if node.state != "in-use":
                continue
            self.handed.add(node.id)
            cloud, upload = self.server.clouds[node.provider], state.uploads.get(node.upload)
            server = cloud.find(node.instance_id)
            if first or state.leases[node.lease].checks or not server:
                continue
            if not (upload and upload.state == "ready" and upload.checked):
                self.fail(f"{node.id} is handed over, and {node.upload} is not in service")
            if server.parent != upload.image_id:
                self.fail(f"{node.id} runs {server.parent}, and not {upload.image_id}")
            if (cloud.name, server.parent) not in self.proved:
                self.fail(f"{node.id} runs {server.parent}, which no other node has booted")

    def created(self, cloud, thing):
        if thing.kind == "server" and thing.parent and not thing.fault:
            record = self.witness.stored("nodes", node_of(thing)) or {}
            if "checks" in (self.witness.stored("leases", record.get("lease")) or {}):
                self.proved.add((cloud.name, thing.parent))

    def deleting(self, cloud, thing):
        for server in cloud.things("server") if thing.kind == "image" else ():
            if server.parent == thing.id and node_of(server) not in self.witness.obscured:
                self.fail(f"{thing.id} is deleted while {server.id} runs it")
