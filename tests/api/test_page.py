"""The web page's routes. tests/lab/web has the page in a browser."""

import re
from concurrent.futures import ThreadPoolExecutor, wait
from contextlib import closing
from importlib import resources

import pytest

from nodeyard.client import Client
from nodeyard.services.dashboard.snapshots import VIEWS, poll_delay
from tests.support.processes import Yard, eventually

FILES = {each.name: each for each in (resources.files("nodeyard.api.page") / "static").iterdir()}
NO_TOKEN = {"Authorization": ""}
HOSTS = {f"h{n}": {"capacity": {"cores": 100, "memory": "100GiB"}} for n in (1, 2)}


def look(yard, view, token=None, status=200, **query):
    headers = {"Authorization": f"Bearer {token or yard.token}"}
    reply = yard.http.get(f"/page/api/{view}", params=query, headers=headers)
    assert reply.status_code == status, reply.text
    return reply.json()


def ids(yard, view, **query):
    return [item["id"] for item in look(yard, view, **query)["content"]["items"]]


@pytest.fixture(scope="module")
def busy(tmp_path_factory):
    """The admin has a stack, a cluster and leases; the tenant `ci` has a lease and a wait."""
    cloud = {"driver": "fake", "limits": {"instances": 62}}
    cloud["labels"] = {"small": {}, "worker": {"joins": True}}
    metal = {"driver": "fake", "options": {"hosts": HOSTS}, "labels": {"db": {}}}
    clusters = {"builds": {"manager": "cloud", "label": "worker", "min-size": 1}}
    with closing(Yard(tmp_path_factory.mktemp("busy"))) as yard:
        client = yard.configure({"cloud": cloud, "metal": metal}, clusters=clusters).start().client
        client.apply_stack({"name": "shop", "nodes": {"db": {"label": "db", "count": 125}}})
        yard.large = client.acquire({"small": 60}, metadata={"Job": "Nightly"})
        yard.user = yard.new_token("runner", tenant="ci")
        with Client(yard.url, yard.user) as ci:
            yard.own = ci.acquire("small")
            yard.waits = [
                ci.create_lease("small"),
                client.create_lease("small", priority=5),
                ci.create_lease("small"),
            ]
        assert client.get_stack("shop", wait=60).state == "ready"
        eventually(lambda: client.get_cluster("builds").workers)
        yield yard


def test_the_files_need_no_token_and_come_under_a_strict_policy(busy):
    for path in ("/", *(f"/page/{name}" for name in FILES)):
        reply = busy.http.get(path, headers=NO_TOKEN)
        assert (reply.status_code, reply.headers["X-Content-Type-Options"]) == (200, "nosniff")
        policy = reply.headers["Content-Security-Policy"]
        assert set(re.findall(r"-src ([^;]*)", policy)) == {"'none'", "'self'"}
        assert "require-trusted-types-for 'script'" in policy
        again = busy.http.get(path, headers={"If-None-Match": reply.headers["ETag"]})
        assert again.status_code == 304


@pytest.mark.parametrize("name", ["files.py", "..%2Ffiles.py", "%2E%2E", "nothing.js"])
def test_nothing_else_is_served(busy, name):
    assert busy.http.get(f"/page/{name}").json()["code"] == "not-found"


def test_the_page_is_no_part_of_the_public_api(busy):
    paths = busy.http.get("/openapi.json").json()["paths"]
    assert [path for path in paths if path == "/" or path.startswith("/page")] == []


def test_a_list_comes_by_pages_newest_first_and_a_page_past_the_end_is_the_last(busy):
    wanted = [node.id for node in busy.client.nodes(provider="cloud")][::-1]
    pages = [ids(busy, "nodes", provider="cloud", page=page) for page in (1, 2, 99)]
    assert pages == [wanted[:50], wanted[50:], wanted[50:]]


def test_filters_combine_and_states_are_counted_within_the_others(busy):
    assert ids(busy, "leases", search="job=NIGHTLY small") == [busy.large.id]
    assert ids(busy, "leases", search="job=nightly worker") == []
    assert ids(busy, "nodes", tenant="ci", label="small") == [busy.own.nodes[0].id]
    content = look(busy, "leases", tenant="ci", state="active")["content"]
    assert (content["total"], content["states"]["pending"]) == (1, 2)


def test_the_queue_is_in_order_of_service_and_explains_each_wait(busy):
    older, urgent, newer = (lease.id for lease in busy.waits)
    first, second, third = look(busy, "queue")["content"]["items"]
    assert [first["id"], second["id"], third["id"]] == [urgent, older, newer]
    assert f"Held by: lease {busy.large.id} (60)" in first["details"][1]
    assert urgent in second["details"][0]
    assert third["behind"] == older


def test_a_large_stack_is_cut_short_and_a_search_finds_the_rest(busy):
    (stack,) = look(busy, "stacks")["content"]["items"]
    assert (stack["size"], len(stack["members"])) == (125, 120)
    (stack,) = look(busy, "stacks", search="db-124")["content"]["items"]
    assert [member["name"] for member in stack["members"]] == ["db-124"]
    assert look(busy, "stacks", search="db-125")["content"]["items"] == []


@pytest.mark.parametrize("view", VIEWS)
def test_a_user_is_sent_nothing_of_other_tenants(busy, view):
    own = {busy.own.id, busy.own.nodes[0].id, busy.waits[0].id, busy.waits[2].id}
    for query in ({}, {"tenant": "default"}, {"show": busy.waits[0].id}):
        sent = str(look(busy, view, busy.user, **query))
        assert set(re.findall(r"\b[ln]-\w{8}-\d+", sent)) <= own
        assert not re.search("shop|builds|Nightly|'default'", sent)


def test_another_tenants_detail_looks_like_one_that_is_not_there(busy):
    for identifier in (busy.large.id, busy.large.nodes[0].id, "l-none"):
        assert look(busy, "queue", busy.user, show=identifier)["detail"] == {"id": identifier}
    assert look(busy, "queue", busy.user, show=busy.own.id)["detail"]["lease"]["nodes"] == 1


@pytest.mark.parametrize(
    ("view", "query", "status", "cause"),
    [
        ("node", {}, 404, "did you mean 'nodes'?"),
        ("nodes", {"state": "helt"}, 422, "did you mean 'held'?"),
        ("nodes", {"serch": "a"}, 422, "did you mean 'search'?"),
        ("nodes", {"search": "a" * 201}, 422, "at most 200 characters"),
        ("nodes", {"page": 0}, 422, "page: "),
    ],
)
def test_a_bad_request_is_refused_with_its_cause(busy, view, query, status, cause):
    assert cause in look(busy, view, status=status, **query)["detail"]


def test_a_reply_is_held_until_a_change_and_is_not_sent_to_a_token_revoked_meanwhile(yard):
    yard.fake(**{"idle-poll-interval": "1h"}).start()
    viewer = yard.new_token("wall", role="viewer")

    def at_rest():
        mark = look(yard, "nodes")["mark"]
        return look(yard, "nodes", after=mark, wait=0.3)["mark"] == mark and mark

    with ThreadPoolExecutor() as pool:
        query = {"after": eventually(at_rest), "wait": 3600}
        admins = pool.submit(look, yard, "events", **query)
        viewers = pool.submit(look, yard, "events", viewer, 401, **query)
        assert not wait([admins, viewers], timeout=0.3).done
        yard.http.delete("/v1/tokens/wall")
        assert admins.result()["content"]["items"][0]["kind"] == "token.revoked"
        assert viewers.result()["code"] == "unauthorized"


def test_a_costly_snapshot_earns_a_longer_rest():
    assert [poll_delay(work) for work in (0.001, 0.1, 10)] == [1, 5, 30]
