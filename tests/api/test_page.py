"""The web page's routes. tests/lab/web has the page in a browser."""

import re
from concurrent.futures import ThreadPoolExecutor, wait
from contextlib import closing
from importlib import resources

import pytest

from nodeyard.client import Client
from nodeyard.engine.state.caller import ADMIN
from nodeyard.services.dashboard.filters import Filters
from nodeyard.services.dashboard.snapshots import VIEWS, poll_delay
from nodeyard.util import units
from tests.support.processes import Yard, eventually

pytestmark = pytest.mark.slow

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


@pytest.fixture(scope="module")
def worked(tmp_path_factory):
    """The admin has a job that runs and 21 newer ones that have ended. The tenant `ci` has one."""
    with closing(Yard(tmp_path_factory.mktemp("worked"))) as yard:
        here = {"driver": "local", "admins-only": False, "labels": {"small": {"memory": "64MiB"}}}
        client = yard.configure({"here": here}).start().client
        yard.lease = client.acquire("small", name="nightly", metadata={"Branch": "Main"})
        yard.running = client.start_job("nightly", ["sleep", "600"]).id
        yard.ended = [client.start_job("nightly", ["false"]).id for _ in range(21)][::-1]
        yard.user = yard.new_token("runner", tenant="ci")
        with Client(yard.url, yard.user) as ci:
            yard.own = ci.start_job(ci.acquire("small").nodes[0].id, ["true"], release=True)
        eventually(lambda: len(list(client.jobs(states=["running"]))) == 1)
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


def test_jobs_that_run_come_first_and_then_the_newest(worked):
    assert ids(worked, "jobs") == [worked.running, worked.own.id, *worked.ended]
    counts = look(worked, "jobs", tenant="default")["content"]["states"]
    assert {state: count for state, count in counts.items() if count} == {
        "running": 1,
        "failed": 21,
    }


def test_jobs_are_found_by_their_own_fields_and_by_their_leases(worked):
    assert ids(worked, "jobs", search="SLEEP nightly branch=main") == [worked.running]
    assert ids(worked, "jobs", search=f"runner {worked.own.node}") == [worked.own.id]
    assert ids(worked, "jobs", state="succeeded", provider="here") == [worked.own.id]
    assert ids(worked, "jobs", label="large") == []


def test_a_lease_is_found_and_opened_by_its_name(worked):
    snapshot = look(worked, "leases", search="NIGHT", show="nightly")
    (row,) = snapshot["content"]["items"]
    assert (row["id"], row["name"]) == (worked.lease.id, "nightly")
    assert snapshot["detail"]["lease"]["id"] == worked.lease.id


def test_a_lease_and_a_node_list_their_first_jobs_even_after_the_node_is_gone(worked):
    def jobs_of(identifier):
        detail = look(worked, "jobs", show=identifier)["detail"]
        return [job["id"] for job in detail["jobs"]], detail["job_count"]

    for owner in (worked.lease, worked.lease.nodes[0]):
        assert jobs_of(owner.id) == ([worked.running, *worked.ended[:19]], 22)
    eventually(lambda: worked.own.node not in ids(worked, "nodes"))
    assert jobs_of(worked.own.node) == ([worked.own.id], 1)


def test_a_tenant_is_sent_only_its_own_jobs(worked):
    for token in (worked.user, worked.new_token("wall", role="viewer", tenant="ci")):
        content = look(worked, "jobs", token)["content"]
        assert [job["id"] for job in content["items"]] == [worked.own.id]
        assert sum(content["states"].values()) == 1
        assert ids(worked, "jobs", token=token, tenant="default") == []
        for other in (worked.running, worked.lease.id, worked.lease.nodes[0].id, "nightly"):
            assert look(worked, "jobs", token, show=other)["detail"] == {"id": other}


def test_a_job_comes_without_its_key_its_token_and_its_spool(worked):
    job = look(worked, "jobs", worked.user, show=worked.own.id)["detail"]["job"]
    assert (job["program"], job["status"], job["restricted"]) == ("true", 0, True)
    assert not {"key", "token", "spool"} & set(job)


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


@pytest.mark.parametrize(
    ("search", "text", "is_match"),
    [
        ("n-abcdefgh-1", "n-abcdefgh-12", False),
        ("N-abcdefgh-1", "it lost n-abcdefgh-1.", True),
        ("n-abcdefgh", "n-abcdefgh-12", True),
        ('"10.0.0.1"', "10.0.0.1.example.org", False),
        ("\u201cdb\u201d", "db-1", False),
        ('"a (b"', "A (b)", True),
        ('"two words"', "words, two", False),
        ('""', "anything", True),
    ],
)
def test_ids_and_quoted_terms_match_exactly(search, text, is_match):
    assert Filters(ADMIN, search).matches(text) is is_match


def test_the_page_counts_the_same_resources_in_bytes_as_the_server():
    assert f"/^{units._SIZED.pattern}$/" in FILES["format.js"].read_text()


def test_a_tenant_is_sent_no_hosts(busy):
    assert look(busy, "hosts")["content"]["total"] == len(HOSTS)
    assert look(busy, "hosts", token=busy.user)["content"]["total"] == 0


def test_signing_out_ends_what_the_browsers_token_made_and_no_other_sign_in(busy):
    def post(path, token):
        return busy.http.post(path, headers={"Authorization": f"Bearer {token}"}).json()

    def sign_in(token):
        code = post("/v1/sign-in-links", token)["path"].partition("=")[2]
        return post("/page/sign-in", code)["token"]

    own, other = sign_in(busy.user), sign_in(busy.user)
    grandchild = sign_in(sign_in(own))
    assert post("/page/sign-out", own) == {"ended": True}
    for token, status in ((own, 401), (grandchild, 401), (other, 200), (busy.user, 200)):
        look(busy, "nodes", token=token, status=status)
