"""The Chromium that is on PATH."""

import shutil
from contextlib import closing, contextmanager

from playwright.sync_api import sync_playwright

_QUIET = (
    "--disable-gpu",
    "--disable-quic",
    "--disable-background-networking",
    "--disable-component-update",
    "--disable-sync",
)


@contextmanager
def chromium():
    program = shutil.which("chromium") or shutil.which("chromium-browser")
    assert program, "the web page's tests need `chromium` on PATH"
    with (
        sync_playwright() as playwright,
        closing(playwright.chromium.launch(executable_path=program, args=_QUIET)) as browser,
    ):
        yield browser


def sign_in_link(yard, token=None):
    headers = {"Authorization": f"Bearer {token or yard.token}"}
    return yard.url + yard.http.post("/v1/sign-in-links", headers=headers).json()["path"]


def rows(page):
    return page.locator("main tbody tr")


def button(within, name):
    return within.get_by_role("button", name=name, exact=True)
