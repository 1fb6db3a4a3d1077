"""A correct driver for the stand-in in http_cloud.py."""

import json
from contextlib import closing
from functools import cached_property
from http.client import HTTPConnection
from urllib.parse import urlencode, urlsplit

from nodeyard.sdk import (
    Driver,
    DriverError,
    Instance,
    NoCapacity,
    NodeDeleter,
    NodeLauncher,
    NotFound,
    Options,
    Owner,
    RateLimited,
    Rejected,
    Resource,
    State,
)

STATES = {"running": State.RUNNING, "stopped": State.STOPPED}


class Launcher(NodeLauncher):
    def zones(self):
        return ["a", "b"]

    def prepare(self, spec):
        if spec.options.volume and not self.has_volume(spec):
            self.driver.send("POST", "/volumes", {"tags": dict(spec.tags)})
        return True

    def has_volume(self, spec):
        owners = (Owner.of(each["tags"]) for each in self.driver.pages("volumes"))
        return Owner.of(spec.tags) in owners

    def launch(self, spec):
        return self.create(spec)

    def create(self, spec, **changes):
        body = {"name": spec.name, "zone": spec.zone, "tags": dict(spec.tags)}
        return self.driver.send("POST", "/servers", body | changes)["id"]

    def list_instances(self):
        return self.instances()

    def instances(self, **query):
        return [
            Instance(id=each["id"], tags=each["tags"], state=STATES.get(each["status"], "unknown"))
            for each in self.driver.pages("servers", **query)
        ]


class Deleter(NodeDeleter):
    def delete(self, instance):
        self.driver.send("DELETE", f"/servers/{instance.id}")

    def list_resources(self):
        volumes = (each for each in self.driver.pages("volumes") if each["tags"])
        return [Resource(kind="volume", id=each["id"], tags=each["tags"]) for each in volumes]

    def delete_resource(self, resource):
        self.driver.send("DELETE", f"/volumes/{resource.id}")


class CloudOptions(Options):
    url: str
    password: str = "hunter22"


class CloudLabel(Options):
    volume: bool = False


class CloudDriver(Driver):
    api_version = 1
    provider_options, label_options = CloudOptions, CloudLabel
    launcher, deleter = Launcher, Deleter
    listing_lag = 5.0

    @cached_property
    def token(self):
        return self.request("POST", "/login", {"password": self.options.password}, {})["token"]

    def pages(self, kind, **query):
        while True:
            page = self.send("GET", f"/{kind}?{urlencode(query)}")
            yield from page["items"]
            if not page["next"]:
                return
            query["after"] = page["next"]

    def send(self, method, path, body=None):
        return self.request(method, path, body, {"Authorization": self.token})

    def request(self, method, path, body, headers):
        self.wait_for_turn()
        url = urlsplit(self.options.url)
        with closing(HTTPConnection(url.netloc, timeout=self.timeout())) as connection:
            connection.request(method, url.path + path, body and json.dumps(body), headers)
            reply = connection.getresponse()
            content = reply.read()
        if reply.status >= 400:
            raise self.error(reply.status)(f"the cloud answered {reply.status}")
        return json.loads(content)

    def wait_for_turn(self):
        self.context.throttle()

    def timeout(self):
        return self.context.remaining()

    def error(self, status):
        kinds = {404: NotFound, 429: RateLimited, 507: NoCapacity}
        return kinds.get(status, Rejected if status < 500 else DriverError)
