"""`nodeyard stack` and `nodeyard host`, and their routes, against a real server on the fake."""

import json

import pytest

from nodeyard.client import APIError
from nodeyard.config.errors import ConfigError
from nodeyard.testing import Server
from tests.support.processes import eventually
from tests.support.stacks import LABELS, hosts, stack

SHOP = stack(rule="diversity", level="rack", db=("large", 2))


def lab(**settings):
    section = {"driver": "fake", "options": {"hosts": hosts()}, "labels": LABELS}
    return {"lab": section | {"idle-poll-interval": "0.1s"} | settings}


@pytest.fixture(scope="module")
def server():
    with Server({"providers": lab()}) as running:
        yield running


def test_a_stack_is_applied_drawn_moved_and_deleted(yard):
    yard.configure(lab()).start()
    file = yard.directory / "shop.json"
    file.write_text(json.dumps(SHOP))
    assert "add 2. Nothing was changed." in yard.cli("stack", "apply", file, "--dry-run").stdout
    assert list(yard.client.stacks()) == []

    applied = yard.json("stack", "apply", file)
    placed = {each["name"]: each["host"] for each in applied["result"]["members"]}
    assert placed == {each["member"]: each["target"] for each in applied["members"]}
    drawn = yard.cli("stack", "migrate", "shop", "db-0").stdout.splitlines()
    first = yard.client.get_stack("shop").members[0]
    assert (first.host != placed["db-0"], first.node.host) == (True, first.host)
    assert any(f"{first.host}  db-0  ({first.node.id})" in line for line in drawn)

    yard.client.disable_host(placed["db-0"])
    stuck = yard.cli("host", "disable", first.host, "--evacuate", status=1)
    assert (
        "shop/db-0 did not leave it, and the server keeps trying: no host was found" in stuck.stderr
    )
    assert "evacuating: an operator asked for it" in yard.cli("host", "list").stdout
    yard.client.enable_host(placed["db-0"])
    eventually(lambda: yard.client.get_host(placed["db-0"]).members == ["shop/db-0"])

    assert yard.json("stack", "delete", "shop")["deleting"] == []
    assert list(yard.client.nodes()) == []


def test_valets_request_is_applied(server):
    def vm(name):
        return {"type": "OS::Nova::Server", "name": name, "properties": {"flavor": "small"}}

    tie = {
        "type": "OS::Valet::GroupAssignment",
        "properties": {"group": "g", "resources": ["a", "b"]},
    }
    request = {
        "action": "create",
        "stack_id": "s1",
        "groups": {"g": {"name": "db", "type": "diversity", "level": "rack"}},
        "resources": {"a": vm("db1"), "b": vm("db2"), "c": tie},
    }
    server.client.apply_stack(request)
    applied = server.client.get_stack("s1", wait=30)
    assert (applied.state, {each.rack for each in applied.members}) == ("ready", {"r1", "r2"})
    assert {each.action for each in server.client.apply_stack(applied.spec).members} == {"keep"}
    server.client.delete_stack("s1", wait=30)
    assert server.driver("lab").cloud.things() == []


@pytest.mark.parametrize(
    ("wanted", "code", "cause"),
    [
        (stack(rule="diversity", level="rack", db=("small", 3)), "impossible", "needs 3 racks"),
        (stack(db=("small", -1)), "invalid-request", "nodes.db.count"),
        (stack(db=("small", 10_001)), "invalid-request", "the limit is 10,000"),
        (
            stack(db={"label": "small", "count": 400, "host-count": 1000}) | {"strategy": "each"},
            "invalid-request",
            "400,000 members, and the limit is 10,000",
        ),
        (SHOP | {"provider": "lob"}, "not-found", "did you mean 'lab'"),
    ],
)
def test_refusals_have_a_code_and_a_cause(server, wanted, code, cause):
    with pytest.raises(APIError, match=cause) as refusal:
        server.client.apply_stack(wanted)
    assert refusal.value.code == code


def test_a_lease_names_its_host_and_the_host_shows_it(server):
    with server.client.lease("large", host="h3") as lease:
        host = server.client.get_host("h3")
        assert (lease.node.host, host.nodes) == ("h3", [lease.node.id])
        assert (host.resources["cores"].ours, host.resources["cores"].free) == (4, 0)


def test_heartbeats_are_taken_for_known_hosts():
    placement = {"liveness": "heartbeat", "suspect-after": "1h"}
    with Server({"providers": lab(placement=placement)}) as server:
        server.client.send_heartbeat("h1")
        assert {host.state for host in server.client.hosts()} == {"alive"}
        with pytest.raises(APIError, match="there is no host 'h5'"):
            server.client.send_heartbeat("h5")


@pytest.mark.parametrize(
    ("settings", "cause"),
    [
        ({"placement": {"standby": 10}}, "is not a percentage"),
        ({"placement": {"standby": "10%"}, "options": {}}, "no host inventory in use"),
    ],
)
def test_bad_placement_settings_are_refused(settings, cause):
    with pytest.raises(ConfigError, match=cause):
        Server({"providers": lab(**settings)})


def test_each_with_a_quorum_is_planned_and_a_likely_slip_is_a_warning(server):
    agent = {"label": "small", "count": 2, "excluded-hosts": ["h11"]}
    wanted = stack(rule="quorum-diversity", agent=agent) | {"strategy": "each"}
    change = server.client.apply_stack(wanted, dry_run=True)
    assert len(change.members) == 8
    (warning,) = change.warnings
    assert warning.startswith("nodes.agent.excluded-hosts: there is no host 'h11'")


def test_an_evacuation_ends_with_an_empty_host_whatever_else_troubles_the_stack(yard):
    options = {"hosts": hosts(), "live-migration": False, "delete-time": "0.5s"}
    yard.configure(lab(options=options, **{"poll-interval": "0.1s"})).start()
    client = yard.client
    client.apply_stack(stack(db={"label": "small", "hosts": ["h3"]}, web=("large", 1)))
    web = client.get_stack("shop", wait=30).members[1]
    client.disable_host("h3", evacuate=True)
    eventually(lambda: client.get_stack("shop").reason)
    emptied = yard.cli("host", "disable", web.host, "--evacuate", "--replace")
    assert "It is empty." in emptied.stdout
