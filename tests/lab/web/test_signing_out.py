"""What becomes of a browser's token, and of a link that has been used."""

import pytest
from playwright.sync_api import expect

from tests.lab.web.browser import button, sign_in_link
from tests.support.processes import eventually


def stored_token(page):
    return page.evaluate("localStorage['nodeyard.token']")


def is_valid(yard, token):
    return yard.http.get("/v1/whoami", headers={"Authorization": f"Bearer {token}"}).is_success


def sign_out(page):
    with page.expect_response("**/page/sign-out"):
        button(page, "Sign out").click()


def test_signing_out_ends_the_browsers_token(plain, visit):
    page = visit(plain)
    token = stored_token(page)
    assert is_valid(plain, token)
    sign_out(page)
    assert not is_valid(plain, token)


def test_signing_in_again_ends_the_token_that_it_replaces(plain, visit):
    page = visit(plain)
    first = stored_token(page)
    with page.expect_response("**/page/sign-out"):
        page.goto(sign_in_link(plain))
    eventually(lambda: not is_valid(plain, first))
    assert is_valid(plain, stored_token(page))


def test_a_kept_token_is_only_forgotten(plain, page):
    token = plain.new_token("wall", role="viewer")
    page.goto(plain.url)
    page.get_by_label("Keep the token").check()
    page.get_by_label("Token", exact=True).fill(token)
    page.keyboard.press("Enter")
    sign_out(page)
    assert (stored_token(page), is_valid(plain, token)) == (None, True)


def test_a_sign_out_that_the_server_did_not_hear_says_so(plain, visit):
    page = visit(plain)
    page.route("**/page/sign-out", lambda route: route.abort())
    button(page, "Sign out").click()
    expect(page.get_by_role("alert")).to_contain_text("the server could not end it")


@pytest.mark.parametrize("is_open", [True, False])
def test_a_used_link_is_explained_to_someone_who_is_signed_in(plain, page, is_open):
    page.goto(link := sign_in_link(plain))
    expect(page.locator("#connection")).to_have_text("live")
    if not is_open:
        page.goto("about:blank")
    page.goto(link)
    expect(page.get_by_role("alert")).to_contain_text("already used or has expired")
    expect(page.get_by_role("alert")).to_contain_text("You are still signed in")
    expect(page.locator("#connection")).to_have_text("live")
    button(page, "Dismiss").click()
    expect(page.get_by_role("alert")).to_have_count(0)
