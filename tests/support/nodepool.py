"""Small Nodepool files, and their imports."""

import json
from dataclasses import dataclass
from functools import cache

from nodeyard.config.document import Document
from nodeyard.config.loading import Config, load_config
from nodeyard.config.nodepool.importer import import_nodepool
from nodeyard.config.plugins import load_driver
from tests.support.processes import ROOT

SITE = ROOT / "tests/fixtures/nodepool/site.yaml"
KEY = "ssh-ed25519 AAAAC3NzaC1lZDI1"

find_driver = cache(load_driver)


@dataclass
class Result:
    yaml: str
    notes: list
    data: dict
    config: Config

    @property
    def provider(self):
        return self.data["providers"]["p"]

    @property
    def label(self):
        return self.provider["labels"]["l"]

    def about(self, ending):
        return "; ".join(note.cause for note in self.notes if note.path.endswith(ending))


def imported(directory, file, find=find_driver):
    """Import text or plain values, and load the result with no environment."""
    given, made = directory / "nodepool.yaml", directory / "nodeyard.yaml"
    given.write_text(file if isinstance(file, str) else json.dumps(file))
    result = import_nodepool(given, find)
    made.write_text(result.yaml)
    return Result(result.yaml, result.notes, Document(made, {}).data, load_config(made, {}, find))


def cloud(label=None, pool=None, provider=None):
    label = {"name": "l", "cloud-image": "stock", "flavor-name": "m1"} | (label or {})
    pool = {"name": "main", "labels": [label]} | (pool or {})
    base = {"name": "p", "cloud": "c", "cloud-images": [{"name": "stock"}], "pools": [pool]}
    return {"providers": [base | (provider or {})]}


def pods(label):
    pool = {"name": "main", "labels": [{"name": "l", "type": "pod", "image": "i"} | label]}
    return {"providers": [{"name": "p", "driver": "kubernetes", "pools": [pool]}]}


def machines(*nodes):
    full = [{"name": "m", "labels": "l", "host-key": KEY} | node for node in nodes]
    pools = [{"name": "main", "nodes": full}]
    return {"providers": [{"name": "p", "driver": "static", "pools": pools}]}
