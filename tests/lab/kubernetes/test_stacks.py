"""A stack through a real server and command line, on the real cluster."""

import json

from tests.lab.kubernetes.cluster import SMALL
from tests.support.processes import eventually

DOOMED = "node-20"
STACK = {
    "name": "shop",
    "strategy": "pack",  # which, without the rule, would put them all on one host
    "nodes": {"db": {"label": "small", "count": 3}},
    "groups": {"apart": {"type": "diversity", "level": "host", "members": ["db"]}},
}


def test_a_stack_lands_apart_and_a_killed_hosts_member_comes_back_elsewhere(place, kubectl, yard):
    def pods():
        listed = kubectl.get("-n", place.name, "pods")["items"]
        return {each["metadata"]["labels"]["nodeyard-node"]: each for each in listed}

    def whole_without(host=None):
        """Return each member's node, and its host as the cluster has it."""
        stack = client.get_stack("shop")
        if stack.state != "ready" or host in (each.host for each in stack.members):
            return None
        listed = pods()
        for member in stack.members:
            pod = listed[member.node.id]
            assert (pod["status"]["phase"], pod["spec"]["nodeName"]) == ("Running", member.host)
        return {each.host: (each.name, each.node.id) for each in stack.members}

    kubectl.lab.run("start-node", "20")
    place.callback(kubectl, "delete", "node", DOOMED)
    place.callback(kubectl.lab.run, "stop-node", "20")
    place.callback(kubectl, "-n", place.name, "delete", "pods", "--all", "--force")
    place.callback(kubectl, "uncordon", "node-3")
    kubectl("cordon", "node-3")
    section = place.section({"small": SMALL}, place.placing(), placement={"dead-after": "1s"})
    client = yard.configure({"k8s": section}).start().client
    (yard.directory / "shop.json").write_text(json.dumps(STACK))
    yard.cli("stack", "apply", yard.directory / "shop.json", "--wait")
    before = eventually(whole_without)
    assert sorted(before) == ["node-1", "node-2", DOOMED]

    kubectl("uncordon", "node-3")
    kubectl.lab.run("stop-node", "20")
    after = eventually(lambda: whole_without(DOOMED), 180)
    member, old_node = before.pop(DOOMED)
    assert after.pop("node-3")[0] == member
    assert after == before, "the others stayed as they were"

    # For all that anybody knows, the old pod still runs until its host is back.
    eventually(lambda: "deletionTimestamp" in pods()[old_node]["metadata"])
    assert {node.id: node.state for node in client.nodes()}[old_node] == "deleting"
    kubectl.lab.run("start-node", "20")
    eventually(lambda: old_node not in (node.id for node in client.nodes()))
    assert old_node not in pods()

    client.delete_stack("shop")
    eventually(lambda: not list(client.nodes()))
    assert place.pods() == []
