"""A browser that reaches a standby. The replicas share a real etcd."""

import json
import socket
from contextlib import ExitStack, closing

import pytest
from playwright.sync_api import expect

from nodeyard.store.gateway import Gateway, delete, put
from tests.lab.web.browser import sign_in_link
from tests.support.etcd import Etcd, free_ports
from tests.support.processes import Yard, eventually


@pytest.fixture(scope="module")
def etcd(tmp_path_factory):
    with Etcd(tmp_path_factory.mktemp("etcd")) as running:
        yield running


def start(opened, directory, store):
    yard = opened.enter_context(closing(Yard(directory)))
    yard.configure({"sandbox": {"driver": "fake", "labels": {"small": {}}}}, store=store)
    return yard.start({"NODEYARD_TOKEN": "shared-token"})


def known_leader(yard):
    return yard.http.get("/page/leader").json().get("leader")


@pytest.fixture(scope="module")
def pair(etcd, tmp_path_factory):
    with ExitStack() as opened:
        leader = start(opened, tmp_path_factory.mktemp("leader"), etcd.url("pair"))
        eventually(lambda: leader.http.get("/healthz").is_success)
        standby = start(opened, tmp_path_factory.mktemp("standby"), etcd.url("pair"))
        eventually(lambda: known_leader(standby))
        yield leader, standby


@pytest.fixture
def page(browser):
    """Unlike the usual page, this one may go to a second server."""
    with closing(browser.new_context()) as context:
        yield context.new_page()


def test_a_standby_leads_to_the_leader_and_keeps_the_rest_of_the_address(pair, page):
    leader, standby = pair
    page.goto(sign_in_link(leader).replace(leader.url, standby.url), wait_until="commit")
    expect(page.locator("#connection")).to_have_text("live")
    assert page.url == f"{leader.url}/"


def test_a_standby_still_answers_503_to_clients_and_health_checks(pair):
    _, standby = pair
    for path in ("/", "/healthz", "/metrics", "/v1/status", "/page/api/nodes"):
        assert standby.http.get(path, headers={"Accept": "text/html"}).status_code == 503
    assert standby.http.post("/v1/leases").json()["code"] == "unavailable"


def proxy(page, target):
    """Put a stand-in for a proxy before `target()`, and return its URL."""
    url = f"http://127.0.0.1:{free_ports(1)[0]}"

    def forward(route):
        asked = route.request
        if "wait=" in asked.url:
            return  # a long poll stays open, since nothing changes
        reply = target().http.request(asked.method, asked.url[len(url) :], headers=asked.headers)
        route.fulfill(status=reply.status_code, headers=dict(reply.headers), body=reply.content)

    page.route(f"{url}/**", forward)
    return url


def test_behind_a_proxy_the_browser_stays_until_the_proxy_finds_the_leader(pair, page):
    leader, target = pair
    url = proxy(page, lambda: target)
    page.goto(f"{url}/#nodes")
    expect(page.get_by_role("link")).to_have_attribute("href", f"{leader.url}/#nodes")
    target = leader
    expect(page.get_by_label("Token", exact=True)).to_be_visible()
    assert page.url == f"{url}/#nodes"


def test_an_open_page_whose_server_stands_by_offers_the_leader(pair, page):
    leader, standby = pair
    target = leader
    url = proxy(page, lambda: target)
    page.goto(sign_in_link(leader).replace(leader.url, url))
    expect(page.locator("#connection")).to_have_text("live")
    target = standby
    page.keyboard.press("4")
    link = page.get_by_role("link", name="Go to the leader")
    expect(link).to_have_attribute("href", f"{leader.url}/#nodes")


def test_without_a_leader_in_reach_the_page_says_so_and_waits(etcd, pair, tmp_path, page):
    with ExitStack() as opened:
        gateway = opened.enter_context(closing(Gateway(etcd.url("alone"))))
        key = f"{gateway.prefix}/leader".encode()

        def claim(**fields):
            gateway.swap({}, [put(key, json.dumps(fields).encode())])

        gateway.swap({}, [put(f"{gateway.prefix}/format".encode(), b"1")])
        claim(host="backup", url=None)  # as an import does
        standby = start(opened, tmp_path, etcd.url("alone"))
        page.goto(standby.url)
        expect(page.get_by_role("status")).to_contain_text("No server leads at the moment")

        claim(host="far", url=pair[0].url)
        expect(page.get_by_role("status")).to_contain_text("runs on far, and listens only on")

        # A leader on this machine that listens on every address is reached as the standby was.
        here = socket.gethostname()
        claim(host=here, url=pair[0].url.replace("127.0.0.1", here))
        page.route(f"http://{here}:*/**", lambda route: route.abort())
        expect(page).to_have_url(f"{pair[0].url}/")

        claim(host="backup", url=None)
        eventually(lambda: not known_leader(standby))
        page.goto(standby.url)
        expect(page.get_by_role("status")).to_contain_text("No server leads at the moment")
        gateway.swap({}, [delete(key, key + b"\0")])
        expect(page.get_by_label("Token", exact=True)).to_be_visible()
        assert page.url == f"{standby.url}/"
