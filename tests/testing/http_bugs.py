"""Variations on the driver in http_driver.py: some with one bug each, and some with none."""

import dataclasses
from contextlib import suppress
from functools import cached_property

from nodeyard.sdk import (
    DriverError,
    NoCapacity,
    NodeDeleter,
    NotFound,
    RateLimited,
    Refusal,
    Rejected,
    State,
)
from tests.support.simulation import driver_with
from tests.testing.http_driver import CloudDriver, Deleter, Launcher


def launcher(base=CloudDriver, **methods):
    return driver_with("launcher", base, **methods)


def deleter(**methods):
    return driver_with("deleter", CloudDriver, **methods)


def driver(**members):
    return type("Changed", (CloudDriver,), members)


def reporting(status, kind):
    return driver(error=lambda self, got: kind if got == status else CloudDriver.error(self, got))


def classifying(caught, kind):
    def classify(self, error):
        return kind("no") if type(error).__name__ in caught else CloudDriver.classify(self, error)

    return driver(classify=classify)


def retrying(caught, **changes):
    def launch(self, spec):
        fields = dict.fromkeys(changes, spec.name)
        with suppress(caught):
            return self.create(spec, **fields)
        return self.create(spec, **fields)

    return launcher(launch=launch)


def on_error(caught, result, work):
    def method(self, *arguments):
        try:
            return work(self, *arguments)
        except caught:
            return result(self, *arguments)

    return method


def tag_afterwards(self, spec):
    key = self.create(spec, tags={})
    self.driver.send("PUT", f"/servers/{key}/tags", dict(spec.tags))
    return key


def tag_volume_afterwards(self, spec):
    if spec.options.volume and not self.has_volume(spec):
        key = self.driver.send("POST", "/volumes", {"size": 1})["id"]
        self.driver.send("PUT", f"/volumes/{key}/tags", dict(spec.tags))
    return True


def read_back(self, spec):
    return self.driver.send("GET", f"/servers/{self.create(spec)}")["id"]


def remember(self):
    self.last = self.instances()
    return self.last


def first_page(self, kind, **query):
    return self.send("GET", f"/{kind}?limit=50")["items"]


def pages_until_an_error(self, kind, **query):
    pages = CloudDriver.pages(self, kind, limit=1, **query)
    if (first := next(pages, None)) is not None:
        yield first
        with suppress(OSError):
            yield from pages


def pages_until_a_short_one(self, kind, **query):
    after = ""
    while True:
        items = self.send("GET", f"/{kind}?limit=50&after={after}")["items"]
        yield from items
        if len(items) < 50:
            return
        after = items[-1]["id"]


def without_states(is_dropped):
    def pages(self, kind, **query):
        return [x for x in CloudDriver.pages(self, kind, **query) if not is_dropped(x["status"])]

    return pages


def token_or_none(self):
    with suppress(OSError):
        return CloudDriver.token.func(self)
    return ""


def untag_first(self, instance):
    self.driver.send("PUT", f"/servers/{instance.id}/tags", {"state": "leaving"})
    Deleter.delete(self, instance)


def hide_then_delete(self, instance):
    vars(self.driver).setdefault("gone", set()).add(instance.id)
    Deleter.delete(self, instance)


def try_a_full_zone_first(self, spec):
    with suppress(Rejected):
        self.create(spec, zone="closed")
    return self.create(spec)


def cached_for_a_second(self):
    now = self.context.clock.monotonic()
    if now >= getattr(self, "until", 0):
        self.last, self.until = self.instances(), now + 1
    return self.last


def refuse(*_):
    raise NotFound("it has gone")


def listing(change):
    return launcher(list_instances=lambda self: change(self, self.instances()))


INSPECT, LIST = "creations_are_tagged", "listing_survives_faults"
LAUNCH, DELETE = "launch_survives_faults", "delete_survives_faults"
STOPPED, PAGES = "stopped_is_listed", "pages_are_followed"

TAGS_AFTERWARDS = launcher(launch=tag_afterwards)
LISTS_TAGGED = launcher(TAGS_AFTERWARDS, list_instances=lambda x: x.instances(tag="nodeyard-node"))

# Each with the case that must catch it, and the words that name it.
BUGS = {
    "tags by a second request": (TAGS_AFTERWARDS, INSPECT, "tags set by a second request"),
    "loses an untagged instance": (TAGS_AFTERWARDS, LAUNCH, "leaked: launch raised"),
    "cannot even list that instance": (LISTS_TAGGED, LAUNCH, "leaked: launch raised"),
    "tags a volume by a second request": (
        launcher(prepare=tag_volume_afterwards),
        LAUNCH,
        "leaked: prepare raised",
    ),
    "retries after a lost reply": (retrying(ConnectionError), LAUNCH, "lost its reply", "doubled"),
    "retries after a 500": (retrying(DriverError), LAUNCH, "with 500", "doubled"),
    "takes its own retry's conflict for a refusal": (
        retrying(ConnectionError, unique=True),
        LAUNCH,
        "wrongly called a refusal: launch raised Rejected",
    ),
    "calls a 500 a refusal": (reporting(500, Rejected), LAUNCH, "with 500", "called a refusal"),
    "calls a 500 a lack of capacity": (reporting(500, NoCapacity), LAUNCH, "raised NoCapacity"),
    "calls a lost reply a refusal": (
        classifying(["RemoteDisconnected"], Refusal),
        LAUNCH,
        "lost its reply",
        "wrongly called a refusal",
    ),
    "calls a time-out a refusal": (
        classifying(["TimeoutError"], Refusal),
        LAUNCH,
        "hung",
        "wrongly called a refusal",
    ),
    "lets a 429 escape once the instance exists": (
        launcher(launch=read_back),
        LAUNCH,
        "GET /v1/servers/* was answered with 429",
        "launch raised RateLimited",
    ),
    "calls a 429 a plain error": (reporting(429, DriverError), LAUNCH, "429 not reported"),
    "calls a 429 a rejection": (reporting(429, Rejected), LIST, "429 not reported"),
    "makes up an id when the launch fails": (
        launcher(launch=on_error(RateLimited, lambda _, spec: spec.name, Launcher.launch)),
        LAUNCH,
        "hidden error",
    ),
    "has a fixed time-out": (driver(timeout=lambda self: 30), DELETE, "hung", "no time-out"),
    "lists nothing after a 500": (
        launcher(list_instances=on_error(DriverError, lambda _: [], Launcher.instances)),
        LIST,
        "list_instances returned an empty listing",
    ),
    "lists nothing when it cannot connect": (
        launcher(list_instances=on_error(OSError, lambda _: [], Launcher.instances)),
        LIST,
        "was refused",
        "error hidden",
    ),
    "gives an old listing after an error": (
        launcher(list_instances=on_error(OSError, lambda x: getattr(x, "last", []), remember)),
        LIST,
        "GET /v1/servers was refused",
        "error hidden",
    ),
    "ends a listing at a page that fails": (
        driver(pages=pages_until_an_error),
        LIST,
        "GET /v1/servers number 2",
        "an incomplete listing",
    ),
    "lists no volumes after an error": (
        deleter(list_resources=on_error(DriverError, lambda _: [], Deleter.list_resources)),
        LIST,
        "list_resources returned an empty listing",
    ),
    "keeps a failed login": (driver(token=cached_property(token_or_none)), LIST, "no recovery"),
    "reads the first page only": (driver(pages=first_page), PAGES, "first page only"),
    "asks for running instances only": (
        launcher(list_instances=lambda self: self.instances(status="running")),
        STOPPED,
        "stopped instances left out: GET /v1/servers asks only",
    ),
    "drops stopped instances": (
        listing(lambda _, found: [each for each in found if each.state is not State.STOPPED]),
        STOPPED,
        "stopped instances left out: when the cloud calls",
    ),
    "drops failed instances": (
        driver(pages=without_states(lambda state: state == "error")),
        STOPPED,
        "'error', the driver lists it no more",
    ),
    "ignores the rate limit": (
        driver(wait_for_turn=lambda self: None),
        "requests_are_throttled",
        "call `self.context.throttle()`",
    ),
    "never lists its volumes": (
        deleter(list_resources=NodeDeleter.list_resources),
        INSPECT,
        "leaked side resource: POST /v1/volumes",
    ),
    "asks to keep the boot disk": (
        launcher(launch=lambda self, spec: self.create(spec, auto_delete=False)),
        INSPECT,
        "leaked volume: POST /v1/servers",
    ),
    "keeps the boot disk when it deletes": (
        deleter(delete=lambda x, it: x.driver.send("DELETE", f"/servers/{it.id}?disks=keep")),
        INSPECT,
        "outlives its instance",
    ),
    "ignores a failed delete": (
        deleter(delete=on_error(DriverError, lambda *_: None, Deleter.delete)),
        DELETE,
        "error hidden: delete returned normally",
    ),
    "takes any failed delete for NotFound": (
        deleter(delete=on_error(OSError, refuse, Deleter.delete)),
        DELETE,
        "error hidden: delete raised NotFound",
    ),
    "calls a delete's 500 a refusal": (reporting(500, Rejected), DELETE, "called a refusal"),
    "removes the tags before it deletes": (deleter(delete=untag_first), DELETE, "lost its tags"),
    "hides what it has tried to delete": (
        launcher(
            deleter(delete=hide_then_delete),
            list_instances=lambda self: [
                each
                for each in self.instances()
                if each.id not in vars(self.driver).get("gone", ())
            ],
        ),
        DELETE,
        "hidden: ",
    ),
    "drops the tags of another label": (
        launcher(
            launch=lambda self, spec: self.create(
                spec if spec.options.volume else dataclasses.replace(spec, tags={})
            )
        ),
        "other_labels_work",
        "with the label plain",
        "without the launch's tags",
    ),
    "never deletes": (
        deleter(delete=lambda *_: None),
        "launched_is_listed",
        "make the driver delete it",
    ),
}

SEEN_WITHOUT_THE_RELAY = [
    "tags by a second request",
    "lists nothing when it cannot connect",
    "gives an old listing after an error",
    "asks for running instances only",
    "never lists its volumes",
]

CORRECT = {
    "retries with a client token": retrying((OSError, DriverError), client_token=True),
    "falls back within a launch": launcher(launch=try_a_full_zone_first),
    "caches its listing": launcher(list_instances=cached_for_a_second),
    "keeps only the states that its cloud has": driver(
        pages=without_states(lambda state: state not in ("running", "stopped"))
    ),
    "stops at a short page": driver(pages=pages_until_a_short_one),
}
