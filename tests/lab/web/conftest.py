from contextlib import closing

import pytest
from playwright.sync_api import expect

from tests.lab.web.browser import chromium, sign_in_link
from tests.lab.web.scene import stage
from tests.support.processes import PATIENCE, Yard

expect.set_options(timeout=PATIENCE * 500)


# Playwright runs an event loop on this thread, which must be gone before other tests start one.
@pytest.fixture(scope="module")
def browser():
    with chromium() as running:
        yield running


@pytest.fixture
def page(browser):
    """A fresh profile. A script error, a CSP violation or a foreign request fails the test."""
    faults, origins = [], set()

    def logged(message):
        if message.type == "error" and not message.text.startswith("Failed to load resource"):
            faults.append(message.text)

    with closing(browser.new_context(viewport={"width": 1360, "height": 900})) as context:
        context.on("weberror", lambda error: faults.append(error.error.stack))
        context.on("console", logged)
        context.on("request", lambda request: origins.add(request.url.split("/")[2]))
        yield context.new_page()
    assert (faults, len(origins)) == ([], 1)


@pytest.fixture
def visit(page):
    """Sign in to a server with a link, and open the view that `place` names."""

    def go(yard, place="", token=None):
        page.goto(sign_in_link(yard, token))
        expect(page.locator("#connection")).to_have_text("live")
        if place:
            page.goto(f"{yard.url}/#{place}")
        return page

    return go


@pytest.fixture(scope="module")
def scene(tmp_path_factory):
    """For tests that change nothing."""
    with closing(Yard(tmp_path_factory.mktemp("scene"))) as yard:
        yield stage(yard)


@pytest.fixture(scope="module")
def plain(tmp_path_factory):
    """A server with two leases, which starts much sooner than the scene."""
    with closing(Yard(tmp_path_factory.mktemp("plain"))) as yard:
        client = yard.fake().start().client
        yard.leases = [client.acquire("small"), client.acquire("large")]
        yield yard
