"""Drivers that each break one sentence of the contract, on the fake cloud."""

import dataclasses
import socket

from nodeyard.sdk import (
    Credential,
    DriverError,
    NoCapacity,
    NotFound,
    Owner,
    QuotaExceeded,
    Rejected,
    Workload,
)
from nodeyard_fake import FakeDriver
from tests.support.simulation import driver_with

Launcher, Deleter, Uploader = FakeDriver.launcher, FakeDriver.deleter, FakeDriver.uploader
Inventory = FakeDriver.inventory


def launching(change):
    """Return a driver that changes the spec before it launches."""
    return driver_with("launcher", launch=lambda self, spec: Launcher.launch(self, change(spec)))


def listing(change):
    """Return a driver that changes the listing before it returns it."""
    return driver_with(
        "launcher", list_instances=lambda self: change(self, list(Launcher.list_instances(self)))
    )


def _delete_the_oldest(self, instance):
    if ours := [server for server in self.driver.cloud.things("server") if server.tags]:
        self.driver.api().delete("server", ours[0].id)


def _pass_once(self, instance):
    probed = self.__dict__.setdefault("probed", [])
    probed.append(instance.id)
    return probed.count(instance.id) == 1


def _delete_strictly(self, instance):
    try:
        Deleter.delete(self, instance)
    except NotFound:
        raise RuntimeError("404 Not Found") from None


def _remember(self, spec):
    instance = Launcher.launch(self, spec)
    self.__dict__.setdefault("made", set()).add(instance.id)
    return instance


def _launch_and_wait(self, spec):
    instance = Launcher.launch(self, spec)
    self.context.clock.sleep(600)
    return instance


def _connect_without_a_timeout(self, instances):
    with socket.create_server(("127.0.0.1", 0)) as server:
        socket.create_connection(server.getsockname()).close()
    return instances


def _hide_the_refusal(self, spec):
    try:
        return Launcher.launch(self, spec)
    except QuotaExceeded as error:
        raise DriverError(f"HTTP 403: {error}") from None


def _prepare_every_time(self, spec):
    self.driver.api().create("port", spec.name, spec.tags, {"ports": 1})
    return True


def _prepare_untagged(self, spec):
    self.driver.api().create("port", spec.name, {}, {"ports": 1})
    return True


def _finish_from_memory(self, spec, instance):
    return instance.id in getattr(self, "made", ())


class CallsEverythingARefusal(FakeDriver):
    def classify(self, error):
        return Rejected(str(error))


class HidesItsLag(FakeDriver):
    def __init__(self, *arguments):
        super().__init__(*arguments)
        self.listing_lag = 0


def _list_or_nothing(self):
    try:
        return Launcher.list_instances(self)
    except TimeoutError:
        return []


def _cut(tags):
    return {name: value[:40] for name, value in tags.items()}


def _make_a_group_each_time(self, spec):
    if group := spec.group:
        self.driver.cloud.plant("group", group.tags, name=group.name, policy=group.type)
    return Launcher.prepare(self, spec)


def hosts(change):
    """Return a driver that changes each host before it lists it."""
    return driver_with(
        "inventory", list_hosts=lambda self, seen: map(change, Inventory.list_hosts(self, seen))
    )


def _count_ours_too(self, seen):
    everyone = dataclasses.replace(seen, ours=(), foreign=seen.ours + seen.foreign)
    return Inventory.list_hosts(self, everyone)


def _launch_anywhere_if_need_be(self, spec):
    try:
        return Launcher.launch(self, spec)
    except NoCapacity:
        return Launcher.launch(self, dataclasses.replace(spec, host=None))


def _refuse_afterwards(self, spec):
    if _launch_anywhere_if_need_be(self, spec).host != spec.host:
        raise NoCapacity("it landed elsewhere")


def _reject_an_unknown_host(self, spec):
    raise Rejected(f"HTTP 400: no host {spec.host}")


# Each with the case that must catch it, and words from the message that say what to fix.
BROKEN = {
    "drops tags": (
        launching(lambda spec: dataclasses.replace(spec, tags={})),
        "launched_is_listed",
        "store all of `spec.tags` unchanged",
    ),
    "drops the label tag": (
        launching(lambda spec: dataclasses.replace(spec, tags=Owner.of(spec.tags).tags())),
        "tags_survive",
        "the tag nodeyard-label was 'small' at the launch, and is listed as None",
    ),
    "passes its probe only once": (
        driver_with("launcher", probe=_pass_once),
        "becomes_ready",
        "make probe safe to repeat",
    ),
    "launches twice": (
        driver_with(
            "launcher", launch=lambda self, spec: [Launcher.launch(self, spec) for _ in "ab"][1]
        ),
        "launched_is_listed",
        "send the request once",
    ),
    "swallows a time-out": (
        driver_with("launcher", list_instances=_list_or_nothing),
        "deadlines_are_kept",
        "let the error be raised",
    ),
    "cuts long tags": (
        launching(lambda spec: dataclasses.replace(spec, tags=_cut(spec.tags))),
        "longest_names",
        "the tag nodeyard-node was",
    ),
    "returns the first page only": (
        listing(lambda self, found: found[:4]),
        "listings_are_complete",
        "every page",
    ),
    "lists running instances only": (
        listing(lambda self, found: [each for each in found if each.state == "running"]),
        "launched_is_listed",
        "list instances in every state",
    ),
    "understates its listing lag": (HidesItsLag, "launched_is_listed", "raise `listing_lag`"),
    "lists from memory": (
        driver_with(
            "launcher",
            listing(lambda self, found: [e for e in found if e.id in getattr(self, "made", ())]),
            launch=_remember,
        ),
        "outlives_the_driver",
        "keep nothing in memory",
    ),
    "needs its memory to finish": (
        driver_with("launcher", launch=_remember, finish=_finish_from_memory),
        "crash_after_launch",
        "the lease was not served",
    ),
    "returns no id": (
        driver_with("launcher", launch=lambda self, spec: Launcher.launch(self, spec) and None),
        "launched_is_listed",
        "return the new instance's id",
    ),
    "deletes the wrong instance": (
        driver_with("deleter", delete=_delete_the_oldest),
        "delete_is_exact",
        "delete by `instance.id` alone",
    ),
    "cannot delete twice": (
        driver_with("deleter", delete=_delete_strictly),
        "delete_twice",
        "return quietly, or raise NotFound",
    ),
    "never deletes": (
        driver_with("deleter", delete=lambda self, instance: None),
        "nothing_is_left",
        "make the driver delete it",
    ),
    "calls everything a refusal": (
        CallsEverythingARefusal,
        "errors_are_typed",
        "leave it to `super",
    ),
    "waits for the boot": (
        driver_with("launcher", launch=_launch_and_wait),
        "launched_is_listed",
        "launch ran past its deadline of 60s: pass `self.context.remaining()`",
    ),
    "connects with no time-out": (
        listing(_connect_without_a_timeout),
        "listing_works",
        "with no time-out: pass `self.context.remaining()`",
    ),
    "hides a quota refusal": (
        driver_with("launcher", launch=_hide_the_refusal),
        "quota_refusal_is_typed",
        "raise QuotaExceeded",
    ),
    "counts no foreign use": (
        driver_with("quota", foreign_usage=lambda self, seen: {"cores": 1}),
        "quota_counts_others",
        "give each listed Instance its `cost`",
    ),
    "ignores the zone": (
        launching(lambda spec: dataclasses.replace(spec, zone=None)),
        "zones_are_heeded",
        "pass `spec.zone`",
    ),
    "returns a console log as bytes": (
        driver_with("launcher", console=lambda self, instance: b"booting"),
        "console_is_text",
        "decode it to text",
    ),
    "makes a credential for ever": (
        driver_with(
            "launcher", credential=lambda *_: Credential(type="key", content="k", expires_at=2**36)
        ),
        "credential_expires",
        "pass `lifetime`",
    ),
    "names a workload's host by its name": (
        driver_with("scaler", list_workloads=lambda self: [Workload(id="job", host="theirs")]),
        "cluster_is_surveyed",
        "give the host's `id`",
    ),
    "cannot forget a host twice": (
        driver_with("scaler", forget=lambda self, host: {}[host.id]),
        "unknown_host_is_harmless",
        "raise NotFound",
    ),
    "hides unfinished uploads": (
        driver_with(
            "uploader",
            list_images=lambda self: [each for each in Uploader.list_images(self) if each.usable],
        ),
        "unfinished_upload_is_found",
        "list unfinished uploads too",
    ),
    "ignores a segment's offset": (
        driver_with(
            "uploader",
            send=lambda self, key, part: Uploader.send(
                self, key, dataclasses.replace(part, offset=0)
            ),
        ),
        "image_is_uploaded",
        "the checksum is wrong",
    ),
    "makes a port each time": (
        driver_with("launcher", prepare=_prepare_every_time),
        "side_resources",
        "look for each by its tags",
    ),
    "leaves ports untagged": (
        driver_with("launcher", prepare=_prepare_untagged),
        "side_resources",
        "put `spec.tags` on it",
    ),
    "makes a group for each member": (
        driver_with("launcher", prepare=_make_a_group_each_time),
        "group_is_shared",
        "unless it is there already",
    ),
}

# The same, on a cloud that has hosts.
BROKEN_ON_HOSTS = {
    "gives two hosts one name": (
        hosts(lambda host: dataclasses.replace(host, name="compute")),
        "hosts_are_listed",
        "gave the name compute to two hosts",
    ),
    "gives two hosts one id": (
        hosts(lambda host: dataclasses.replace(host, id="0")),
        "hosts_are_listed",
        "make it unique",
    ),
    "puts its hosts in no zone": (
        hosts(lambda host: dataclasses.replace(host, zone=None)),
        "hosts_are_listed",
        "give each its `zone`",
    ),
    "demands what no host has": (
        driver_with("inventory", demand=lambda *_: {"vcpus": 1}),
        "hosts_are_listed",
        "use the same names and units",
    ),
    "ignores the host": (
        launching(lambda spec: dataclasses.replace(spec, host=None)),
        "lands_on_its_host",
        "pass `spec.host`",
    ),
    "names an instance's host otherwise": (
        listing(lambda _, found: [dataclasses.replace(e, host=f"{e.host}.lan") for e in found]),
        "lands_on_its_host",
        "the `name` that list_hosts gives",
    ),
    "counts our own in the usage": (
        driver_with("inventory", list_hosts=_count_ours_too),
        "usage_is_others",
        "leave `listing.ours` out",
    ),
    "counts nobody in the usage": (
        hosts(lambda host: dataclasses.replace(host, usage={})),
        "usage_is_others",
        "count all that is not in `listing.ours`",
    ),
    "takes any host if need be": (
        driver_with("launcher", launch=_launch_anywhere_if_need_be),
        "unknown_host_is_refused",
        "runs although its host does not exist",
    ),
    "refuses after it has launched": (
        driver_with("launcher", launch=_refuse_afterwards),
        "unknown_host_is_refused",
        "refuse only if nothing was made",
    ),
    "rejects an unknown host": (
        driver_with("launcher", launch=_reject_an_unknown_host),
        "unknown_host_is_refused",
        "raise NoCapacity",
    ),
    "does not migrate": (
        driver_with("inventory", migrate=lambda *_: None),
        "migration_arrives",
        "pass `spec.host`",
    ),
    "hides a move": (
        listing(lambda _, found: [dataclasses.replace(each, moving=False) for each in found]),
        "migration_arrives",
        "list the instance as `moving`",
    ),
    "leaves the group out of the launch": (
        launching(lambda spec: dataclasses.replace(spec, group=None)),
        "group_is_shared",
        "both members are on one host",
    ),
}
