"""The Jobs view and a job's panel, with real jobs on the `local` driver."""

import itertools
import re
from contextlib import closing
from functools import partial

import pytest
from playwright.sync_api import expect

from nodeyard.client import Client
from nodeyard.util import limits
from tests.lab.web.browser import (
    MARKUP,
    TOO_MANY,
    TOO_WIDE,
    WORST_CONTRAST,
    button,
    rows,
    set_hidden,
)
from tests.support.processes import Yard, eventually

STEPS = 'for n in $(seq 99); do until [ -e "$0/$n" ]; do sleep 0.05; done; . "$0/$n"; done'
AT_THE_END = "e => e.scrollHeight - e.scrollTop - e.clientHeight < 2 && e.scrollTop > 0"


class Shell:
    """A detached job that runs each piece of script that the test gives it."""

    def __init__(self, client, directory, **terms):
        self.lease = client.acquire("small", **terms)
        self.node = self.lease.nodes[0]
        self._directory, self._steps = directory / self.lease.id, itertools.count(1)
        self._directory.mkdir()
        argv = ["sh", "-c", STEPS, str(self._directory)]
        self.id = client.start_job(self.node.id, argv, release=True).id

    def run(self, script):
        (draft := self._directory / "draft").write_text(script)
        draft.rename(self._directory / str(next(self._steps)))


def start(yard):
    here = {"driver": "local", "labels": {"small": {"cores": 1, "memory": "64MiB"}}}
    return yard.configure({"here": here | {"admins-only": False}}).start()


@pytest.fixture(scope="module")
def server(tmp_path_factory):
    with closing(Yard(tmp_path_factory.mktemp("jobs"))) as yard:
        yield start(yard)


@pytest.fixture
def shell(server, tmp_path):
    yield lambda client=server.client, **terms: Shell(client, tmp_path, **terms)
    for lease in server.client.leases(states=["active"]):
        server.client.release(lease.id)


def lines(page):
    return page.get_by_role("log").locator("div")


def fact(page, name):
    return page.locator(f"aside dt:text-is('{name}') + dd")


def log_requests(page):
    asked = []
    page.on("request", lambda request: "/log?" in request.url and asked.append(request))
    return asked


def wait_for_output(server, job, size):
    path = f"/v1/jobs/{job.id}/log"
    eventually(lambda: server.http.get(path, params={"stdout": size - 1}).json()["chunks"])


def test_the_list_is_filtered_and_leads_to_a_job_its_lease_and_its_node(server, shell, visit):
    running = shell(name="nightly-build", metadata={"suite": "list"})
    failed = shell(metadata={"suite": "list"})
    failed.run("exit 3")
    server.client.wait_for_job(failed.id)
    page = visit(server)
    page.keyboard.press("5")
    expect(page.get_by_role("table", name="Jobs")).to_be_visible()
    page.keyboard.type("/suite=list")
    expect(rows(page)).to_have_text([re.compile(f"^{job.id}") for job in (running, failed)])
    page.get_by_role("link", name="failed 1").click()
    expect(rows(page)).to_have_count(1)
    for key in ("j", "Enter"):
        page.keyboard.press(key)
    expect(page.locator(".summary")).to_have_text(
        f"Job {failed.id} failed: it exited with status 3."
    )
    page.reload()
    expect(fact(page, "Exit status")).to_have_text("3")
    expect(fact(page, "Durable")).to_contain_text("yes")
    expect(fact(page, "suite")).to_have_text("list")
    expect(page.locator("#output")).to_have_text(re.compile("^The job wrote no output."))

    for name, owner in (("Lease", failed.lease), ("Node", failed.node)):
        fact(page, name).get_by_role("link").click()
        page.get_by_label(f"Detail of {owner.id}").get_by_label("Its jobs").get_by_role(
            "link", name=failed.id
        ).click()
        expect(page.get_by_label(f"Detail of {failed.id}")).to_be_focused()

    page.goto(f"{server.url}/#leases?search=nightly")
    expect(rows(page)).to_have_text([re.compile(f"^{running.lease.id}nightly-build")])


def test_output_arrives_while_the_job_runs(server, shell, visit):
    job = shell()
    page = visit(server, f"jobs?show={job.id}")
    expect(page.locator("#output")).to_contain_text("No output yet.")
    job.run(r"printf '\033[32mone\033[0m\ncaf\303'")
    expect(lines(page)).to_have_text(["one", "caf"])
    job.run(r"printf '\251\n10%%'")
    expect(lines(page)).to_have_text(["one", "café", "10%"])
    job.run(r"printf '\r100%%\n'")
    expect(lines(page)).to_have_text(["one", "café", "100%"])
    assert server.client.get_job(job.id).state == "running"

    job.run("echo oh no >&2; exit 0")
    expect(page.locator("#output")).to_contain_text("End of the output.")
    expect(page.get_by_role("log").locator(".stderr")).to_have_text(["oh no"])
    expect(fact(page, "Exit status")).to_have_text("0")
    asked = log_requests(page)
    page.wait_for_timeout(1200)
    assert asked == []


def test_hostile_text_stays_text_and_fits_a_phone_in_both_themes(server, shell, visit, tmp_path):
    job = shell(name="n" * 60, metadata={"note": MARKUP})
    (tmp_path / "text").write_text(f"{MARKUP}\n\u202egnp.exe\x00\n{'w' * 500}\n")
    job.run(f"cat {tmp_path}/text; echo warning >&2")
    server.client.run(job.node.id, [MARKUP])
    page = visit(server, f"jobs?show={job.id}")
    expect(page.get_by_role("log").locator(".stdout")).to_have_text(
        [MARKUP, "\\u202egnp.exe\\u0000", "w" * 500]
    )
    expect(page.get_by_role("log").locator(".stderr")).to_have_text(["warning"])
    expect(page.locator("td.program", has_text=MARKUP)).to_have_count(1)
    expect(fact(page, "note")).to_have_text(MARKUP)
    expect(page.locator(".body :is(img, script)")).to_have_count(0)

    for scheme in ("light", "dark"):
        page.emulate_media(color_scheme=scheme)
        ratio, text = page.evaluate(WORST_CONTRAST)
        assert ratio >= 4.5, (scheme, text)
    page.set_viewport_size({"width": 375, "height": 700})
    assert page.locator("html, .scrolls, aside, .lines").evaluate_all(TOO_WIDE) == []
    page.goto(f"{server.url}/#leases")
    expect(page.get_by_role("table", name="Leases")).to_contain_text("n" * 60)
    assert page.locator("html, .scrolls").evaluate_all(TOO_WIDE) == []


def test_a_gap_is_marked_with_its_size(server, shell, visit):
    job = shell()
    job.run("echo before")
    page = visit(server, f"jobs?show={job.id}")
    expect(lines(page)).to_have_text(["before"])
    set_hidden(page, True)
    size = limits.LOG_BYTES + 12_345
    job.run(rf"head -c {size - 6} /dev/zero | tr '\0' '\r'; echo after")
    wait_for_output(server, job, len("before\n") + size)
    set_hidden(page, False)
    gap = "Missing before this point: 12.1 KiB of stdout, which the server no longer keeps."
    expect(lines(page)).to_have_text(["before", gap, "after"])


def test_a_huge_log_shows_its_end_and_follows_it_unless_scrolled_up(server, shell, visit):
    job, size = shell(), len("".join(f"{number}\n" for number in range(1, 800_001)))
    job.run("seq 800000")
    wait_for_output(server, job, size)
    page = visit(server, f"jobs?show={job.id}")
    log = page.get_by_role("log")
    expect(lines(page).last).to_have_text("800000")
    expect(page.locator("#output > p")).to_contain_text(
        f"{(size - limits.LOG_BYTES) / 2**20:.1f} MiB of"
    )
    job.run("echo followed")
    expect(lines(page).last).to_have_text("followed")
    assert (lines(page).count(), log.evaluate(AT_THE_END)) == (2_000, True)

    log.evaluate("e => { e.scrollTop = 100; }")
    expect(button(page, "Go to the end")).to_be_visible()
    first = lines(page).first.inner_text()
    job.run("seq 3000; echo last; exit 0")
    expect(page.locator("#output footer")).to_contain_text("End of the output.")
    assert (lines(page).first.inner_text(), log.evaluate("e => e.scrollTop")) == (first, 100)
    button(page, "Go to the end").click()
    expect(lines(page).last).to_have_text("last")
    assert (lines(page).count(), log.evaluate(AT_THE_END)) == (2_000, True)


def test_closing_the_panel_stops_the_polling(server, shell, visit, page):
    job, asked = shell(), log_requests(page)
    with page.expect_request(re.compile(r"/log\?.*wait=25")) as waiting:
        visit(server, f"jobs?show={job.id}")
    with page.expect_event("requestfailed", lambda request: request is waiting.value):
        page.keyboard.press("Escape")
    expect(page.locator("aside")).to_have_count(0)
    job.run("echo unseen")
    page.wait_for_timeout(1200)
    assert asked[-1] is waiting.value


def test_cancel_asks_first_and_says_that_the_lease_goes_too(server, shell, visit):
    job = shell()
    page = visit(server, f"jobs?show={job.id}")
    button(page, f"Cancel job {job.id}").click()
    expect(page.get_by_role("dialog")).to_contain_text(f"lease {job.lease.id} is then released")
    page.keyboard.press("Enter")
    expect(page.get_by_role("dialog")).to_be_hidden()
    assert server.client.get_job(job.id).reason == "it is running"

    button(page, f"Cancel {job.id}").click()
    button(page, "Cancel job").click()
    expect(page.locator(".summary")).to_contain_text("was cancelled: admin cancelled it.")
    expect(page.get_by_role("button", name=job.id)).to_have_count(0)
    assert server.client.get_job(job.id).state == "cancelled"


def test_each_caller_sees_only_what_it_may(server, shell, visit):
    user, theirs = server.new_token("runner", tenant="ci"), shell()
    with Client(server.url, user) as client:
        own = shell(client)
    admins = server.client.start_job(own.node.id, ["sleep", "600"])
    own.run("echo mine")
    page = visit(server, f"jobs?show={own.id}", token=user)
    expect(rows(page).locator("td:first-child a")).to_have_text([admins.id, own.id])
    expect(lines(page)).to_have_text(["mine"])
    expect(page.locator("main button")).to_have_count(1)
    expect(button(page, f"Cancel {own.id}")).to_be_visible()
    page.get_by_role("link", name=admins.id).click()
    expect(page.locator("#output")).to_contain_text("An admin started this job, so only admins")
    page.goto(f"{server.url}/#jobs?show={theirs.id}")
    expect(page.locator("aside")).to_contain_text("This lease, node or job does not exist")

    visit(server, f"jobs?show={own.id}", token=server.new_token("wall", role="viewer"))
    expect(page.locator("#output")).to_contain_text("Viewers may not read a job's output.")
    expect(page.locator(".body button:visible")).to_have_count(0)
    page.get_by_label("Filter by tenant").select_option("ci")
    expect(rows(page)).to_have_count(2)


def test_a_job_in_a_terminal_has_no_log_and_is_not_durable(server, shell, visit):
    node = shell().node
    with server.client.start(node.id, ["cat"], terminal=(24, 80)):
        _, job = server.client.jobs(node=node.id)
        page = visit(server, f"jobs?show={job.id}")
        expect(page.locator("#output")).to_contain_text("The server has no log of this job.")
        expect(fact(page, "Durable")).to_have_text("no, it runs in a terminal")


def test_the_output_goes_on_after_a_restart_with_nothing_repeated(yard, page, tmp_path):
    job = Shell(start(yard).client, tmp_path)
    job.run("echo before")
    page.goto(f"{yard.url}/#jobs?show={job.id}")
    page.get_by_label("Keep the token").check()
    page.get_by_label("Token", exact=True).fill(yard.token)
    page.keyboard.press("Enter")
    expect(lines(page)).to_have_text(["before"])
    yard.kill()
    expect(page.locator("#output")).to_contain_text("The output is not live")
    job.run("echo meanwhile")
    yard.restart()
    job.run("echo after")
    expect(lines(page)).to_have_text(["before", "meanwhile", "after"])
    expect(page.locator("#output")).to_contain_text("Waiting for more output.")


def test_the_output_outlasts_errors_from_a_proxy_and_a_request_to_slow_down(server, shell, visit):
    job, page = shell(), visit(server)
    job.run("echo still here")
    for answer in ({"status": 404, "body": "404 page not found"}, TOO_MANY):
        page.route("**/log?*", partial(lambda how, route: route.fulfill(**how), answer), times=1)
    page.goto(f"{server.url}/#jobs?show={job.id}")
    expect(lines(page)).to_have_text(["still here"])
