"""The case that makes a short listing take several pages. Its docstring states the contract."""

import json
import re
from contextlib import suppress
from functools import partial
from urllib.parse import parse_qsl, urlencode, urlsplit

from nodeyard.testing.conformance.capacity import most_at_once
from nodeyard.testing.conformance.harness import Harness
from nodeyard.testing.conformance.instances import started
from nodeyard.testing.conformance.listing_faults import edited_listing
from nodeyard.testing.conformance.outcomes import Skipped, require
from nodeyard.testing.conformance.trials import listing_requests, record, require_relay
from nodeyard.testing.relay.exchanges import Exchange, header_in
from nodeyard.testing.relay.traffic import Watch

_USUAL_SIZE_KEYS = ("limit", "per_page", "page_size", "pageSize", "maxResults", "max_results")
_SIZE_KEY = re.compile(r"(?i)limit|per.?page|page.?size|max.?(results|items)|size|count")
_PAGE_KEY = re.compile(r"(?i)page|offset|start|skip")
_NEXT_KEY = re.compile(r"(?i)(^|\.)(next\w*|continu\w+|cursor|marker)$")
_TOKEN = "nodeyard-next-page"
_LARGEST_PAGE = 1000
_FOLLOW = "follow every page, since a missing instance is treated as deleted"


def pages_are_followed(harness: Harness) -> str:
    """Requests: when the cloud says that a listing has more pages, the driver asks for them."""
    require_relay(harness)
    listing_requests(harness)
    ids = {started(harness).id for _ in range(min(most_at_once(harness), 3))}
    harness.settle()
    require(not harness.missing(ids), f"first page only: a listing lacks instances: {_FOLLOW}")
    with harness.restarted():
        exchanges = record(harness, harness.listing).exchanges
    page = next((x for x in exchanges if any(key.encode() in x.reply for key in ids)), None)
    if page is None:
        raise Skipped("the kit cannot tell which request lists the instances")
    count = sum(each.name == page.name for each in exchanges)
    if len(ids) > 1 and not page.is_signed and (note := _shorten_pages(harness, page, count, ids)):
        return note
    if count > 1 and _has_next_page(page):
        return f"tried with the cloud's own {count} pages"
    if _with_next_page(page) == page.reply:
        raise Skipped("the kit could not make the cloud's reply have a second page")
    return _announce_a_page(harness, page)


def _shorten_pages(harness: Harness, page: Exchange, count: int, ids: set[str]) -> str | None:
    """Ask the cloud for shorter pages. Return None if that shows nothing."""
    size = max(len(harness.listing()) // 3, 1)
    for key in _sizes(page) or _USUAL_SIZE_KEYS:
        # A driver may rightly stop at a page that is shorter than it asked for, so fill it up.
        for edit in (None, partial(_filled, page)):
            watch = Watch(edit_request=partial(_with_size, page.name, key, size), edit_reply=edit)
            outcome = edited_listing(harness, watch)
            sent = [each for each in watch.exchanges if each.name == page.name]
            if outcome.error or not sent:
                break
            if ids <= outcome.result.keys():
                if len(sent) > count:
                    return f"tried with {len(sent)} pages, by setting `{key}` to {size}"
                break
            require(
                not (edit and _has_next_page(sent[-1])),
                f"first page{'s' * (len(sent) > 1)} only: with `{key}` set to {size}, the driver "
                f"stopped at page {len(sent)} of {page.name}, which named a next page: {_FOLLOW}",
            )
    return None


def _announce_a_page(harness: Harness, page: Exchange) -> str:
    def pages() -> list[Exchange]:
        return [each for each in watch.exchanges if each.name == page.name]

    def edit(exchange: Exchange) -> bytes:
        if pages() == [exchange]:
            exchange.reply = _with_next_page(exchange)
        return _filled(page, exchange)

    watch = Watch(edit_reply=edit)
    outcome = edited_listing(harness, watch)
    # The cloud does not know the token, so an error shows that the driver has used it.
    require(
        outcome.error or len(pages()) > 1 or any(x.mentions(_TOKEN) for x in watch.exchanges),
        f"first page only: the reply to {page.name} named a next page, and the driver did not ask "
        f"for it: {_FOLLOW}",
    )
    return "tried by adding a next page's token to the cloud's reply"


def _sizes(request: Exchange) -> dict[str, int]:
    query = parse_qsl(urlsplit(request.target).query)
    return {key: int(size) for key, size in query if _SIZE_KEY.fullmatch(key) and size.isdecimal()}


def _with_size(name: str, key: str, size: int, exchange: Exchange) -> None:
    if exchange.name == name:
        url = urlsplit(exchange.target)
        query = [each for each in parse_qsl(url.query, keep_blank_values=True) if each[0] != key]
        exchange.target = url._replace(query=urlencode([*query, (key, size)])).geturl()


def _filled(usual: Exchange, exchange: Exchange) -> bytes:
    """Repeat the last item of a JSON page until it has as many as the driver asked for."""
    size = min(max(_sizes(usual).values(), default=0), _LARGEST_PAGE)
    if size and exchange.name == usual.name and _has_next_page(exchange):
        with suppress(ValueError):
            page = json.loads(exchange.reply)
            for items in page.values() if isinstance(page, dict) else [page]:
                if isinstance(items, list):
                    items.extend(items[-1:] * (size - len(items)))
            return json.dumps(page).encode()
    return exchange.reply


def _has_next_page(exchange: Exchange) -> bool:
    return "next" in header_in(exchange.reply_headers, "link") or any(
        (_NEXT_KEY.search(path) and value)
        or (path.endswith("rel") and value == "next")
        or (path.lower().endswith("more") and value == "True")
        for path, value in exchange.answered.items()
    )


def _with_next_page(exchange: Exchange) -> bytes:
    """Return the reply with a token for a next page, if the API clearly pages by tokens."""
    reply, fields = exchange.reply, exchange.answered
    if "Action" in exchange.sent and "reservationSet" in reply.decode("latin-1"):  # EC2's form
        reply = re.sub(rb"<nextToken\s*(/>|></nextToken>)", b"", reply)
        return re.sub(
            rb"</[\w:]+>\s*$", rb"<nextToken>%b</nextToken>\g<0>" % _TOKEN.encode(), reply
        )
    # A driver that pages by numbers or totals may rightly ignore a token.
    counts = any(re.search("(?i)total|more|(last|num).?page", path) for path in fields)
    if counts or any(_PAGE_KEY.fullmatch(key) for key in exchange.sent):
        return reply
    for path in fields:
        if _NEXT_KEY.search(path) and not fields[path] and not re.search(r"\.\d+\.", path):
            key = json.dumps(path.rpartition(".")[2]).encode()
            token = b'%b: "%b"' % (key, _TOKEN.encode())
            reply = re.sub(re.escape(key) + rb'\s*:\s*(null|"")', token, reply)
    return reply
