"""The Chromium that is on PATH, and the ways in which several tests look at the page."""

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

MARKUP = "<img src=x onerror=alert(1)><script>alert(2)</script>&amp;\"'"
TOO_WIDE = "all => all.filter((e) => e.scrollWidth > e.clientWidth).map((e) => e.className)"

# A stand-in for the server's answer to a tenant that sends too much.
TOO_MANY = {
    "status": 429,
    "headers": {"Content-Type": "application/problem+json", "Retry-After": "2"},
    "json": {"status": 429, "code": "too-many-requests", "detail": "the tenant sends too much"},
}

# The least contrast of any text with what is behind it, as WCAG 2 reckons it.
WORST_CONTRAST = """() => {
  const paint = new OffscreenCanvas(1, 1).getContext("2d", {willReadFrequently: true});
  const luminance = (colours) => {
    for (const colour of colours) { paint.fillStyle = colour; paint.fillRect(0, 0, 1, 1); }
    const [r, g, b] = [...paint.getImageData(0, 0, 1, 1).data].map((byte) => byte / 255)
      .map((c) => (c <= 0.04045 ? c / 12.92 : ((c + 0.055) / 1.055) ** 2.4));
    return 0.2126 * r + 0.7152 * g + 0.0722 * b + 0.05;
  };
  const behind = (e) => e ? [...behind(e.parentElement), getComputedStyle(e).backgroundColor] : [];
  const hasText = (e) => [...e.childNodes].some((node) => node.data?.trim());
  return [...document.querySelectorAll("#app *")].filter(hasText).map((e) => {
    const ratio = luminance([getComputedStyle(e).color]) / luminance(behind(e));
    return [Math.max(ratio, 1 / ratio), e.textContent];
  }).sort((a, b) => a[0] - b[0])[0];
}"""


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


def set_hidden(page, hidden):
    """A stand-in for a change of tabs: a headless browser shows them all."""
    page.evaluate(
        """(value) => {
          Object.defineProperty(document, "hidden", {value, configurable: true});
          document.dispatchEvent(new Event("visibilitychange"));
        }""",
        hidden,
    )
