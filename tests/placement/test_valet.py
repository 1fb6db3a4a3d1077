import pytest

from nodeyard.placement.errors import Malformed
from nodeyard.placement.problem import Level, Rule
from nodeyard.placement.stack import GroupSpec, NodeSpec
from nodeyard.placement.stack_file import read_stack, write_stack

GROUPS = {"g1": {"name": "db", "type": "diversity", "level": "cluster"}}


def server(**properties):
    return {"type": "OS::Nova::Server", "name": "vm", "properties": properties or {"flavor": "m"}}


def assignment(*resources, kind="OS::Valet::GroupAssignment", **properties):
    return {"type": kind, "properties": {"resources": list(resources), **properties}}


def request(groups=GROUPS, **resources):
    resources = {"a": server(), "b": server()} | resources
    return {"action": "create", "stack_id": "s1", "groups": groups, "resources": resources}


@pytest.mark.parametrize(
    "data",
    [
        request(c=assignment("a", "b", group="g1")),
        request(c=assignment("a", group="db"), d=assignment({"get_resource": "b"}, group="g1")),
        request(
            a=server(flavor="m", metadata={"valet": {"groups": ["g1"]}}),
            b=server(flavor="m", image="i", metadata={"valet": {"groups": "db"}}),
        ),
        request(
            None,
            c=assignment("a", "b", "v", group={"get_resource": "g"}),
            g={"type": "OS::Valet::Group", "properties": GROUPS["g1"]},
            v={"type": "OS::Cinder::Volume"},
            p={"type": "ATT::Valet::Pipe"},
        ),
        request(
            None,
            c=assignment(
                *"ab",
                kind="ATT::Valet::GroupAssignment",
                group_type="diversity",
                level="cluster",
                group_name="db",
            ),
        ),
    ],
)
def test_each_way_of_joining_a_group_reads_alike(data):
    stack = read_stack(data)
    assert (stack.name, stack.nodes) == ("s1", dict.fromkeys("ab", NodeSpec(label="m")))
    assert stack.groups == {
        "db": GroupSpec(type=Rule.DIVERSITY, level=Level.ZONE, members=("a", "b"), name="db")
    }
    assert read_stack(write_stack(stack)) == stack


def test_an_assignment_may_nest_a_later_one():
    outer = assignment("inner", "c", group_type="diversity", level="rack")
    inner = assignment("a", "b", group_type="affinity", level="host")
    groups = read_stack(request(None, outer=outer, inner=inner, c=server())).groups
    assert {key: (group.members, group.name) for key, group in groups.items()} == {
        "outer": (("inner", "c"), None),
        "inner": (("a", "b"), None),
    }


def test_a_group_may_have_a_servers_name():
    stack = read_stack(request(db=server(), c=assignment("a", "db", group="g1")))
    assert [(g.name, g.members) for g in stack.groups.values()] == [("db", ("a", "db"))]


def test_amounts_zones_and_locations():
    data = request(
        a=server(vcpus=2, mem=512, local_volume=1, availability_zone="z1"),
        b=server(label="small", availability_zone="z2:h2"),
    )
    amounts = {"cores": 2, "memory": 512 << 20, "disk": 1 << 30}
    assert read_stack(data | {"locations": ["h1", "h2"]}).nodes == {
        "a": NodeSpec(resources=amounts, zone="z1", hosts=("h1", "h2")),
        "b": NodeSpec(label="small", zone="z2", hosts=("h2",)),
    }


@pytest.mark.parametrize(
    ("data", "message"),
    [
        (request() | {"action": "replan"}, "action: only Valet's create request"),
        (request() | {"stack_id": "a/b"}, "stack_id: 'a/b' is not a valid name"),
        (request() | {"resources": {}}, "resources: there is no OS::Nova::Server"),
        (request(a=server(image="i")), "resources.a.properties: a server needs a flavor"),
        (request(a=server(vcpus=-1)), "resources.a.properties.vcpus: it is negative"),
        (request(c=assignment("x", group="g1")), "c.properties.resources.0: unknown member 'x'"),
        (request(c=assignment("a", group="g2")), "c.properties.group: unknown group 'g2'"),
        (request(c=assignment("a")), "c.properties: it needs a `group`"),
        (request(c=assignment("a", group_type="near")), "c.properties.group_type: 'near' is"),
        (request(c=assignment("c", group_type="affinity")), "resources.c.properties: .* cycle"),
        (
            request(c={"type": "OS::Valet::Assignment"}),
            "c.type: .* did you mean 'OS::Valet::GroupA",
        ),
        (request(c={"type": "OS::Heat::ResourceGroup"}), "c.type: .* is not read"),
        (request(GROUPS | {"g2": {"name": "db", "type": "affinity"}}), "groups.g2: another group"),
        (
            request(c=assignment("a", "d", group="g1"), d=assignment("b", group_type="diversity")),
            "resources.c.properties.resources.1: diversity can nest only affinity",
        ),
    ],
)
def test_a_fault_has_its_place_in_the_request(data, message):
    with pytest.raises(Malformed, match=message):
        read_stack(data)
