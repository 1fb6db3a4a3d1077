"""The view of runner pools. GitHub and its runner are stand-ins."""

from contextlib import closing

from playwright.sync_api import expect

from tests.lab.web.browser import rows
from tests.support.forges import pools
from tests.support.forges.github import GitHub


def test_a_pool_shows_its_demand_and_each_runners_job_with_a_link(yard, visit):
    with closing(GitHub()) as github:
        small = pools.pool("github", github.url, github.token, max=1)
        pools.start(pools.configure(yard, small=small, locked=small | {"token": "wrong"}))
        first, _ = (github.queue("small", "sleep 600", "<b>build</b>") for _ in range(2))
        page = visit(yard, "runners")

        card = page.get_by_role("article", name="Runner pool small")
        expect(card).to_contain_text("2 jobs waiting or running · 1 of at most 1 runner")
        expect(rows(page)).to_contain_text(["acme/app"])
        link = card.get_by_role("link", name="<b>build</b>")
        expect(link).to_have_attribute("href", f"{github.url}/app/actions/runs/{1000 + first.id}")
        locked = page.get_by_role("article", name="Runner pool locked")
        expect(locked).to_contain_text("does not accept the pool's `token`")

        rows(page).get_by_role("link").first.click()
        expect(page.locator("aside")).to_contain_text("of pool small, is busy")
