"""Fallback flavors and images by pattern, with a stand-in for the cloud's listings."""

from types import SimpleNamespace

from nodeyard.sdk import Context
from nodeyard_openstack.catalog import Catalog
from nodeyard_openstack.driver import OpenStackDriver
from nodeyard_openstack.options import OpenStackLabel, OpenStackOptions


def image(name, year, **facts):
    created = {"created_at": f"{year}-01-01T00:00:00Z", "status": "active"}
    return {"id": name, "name": name, "visibility": "public", "owner": "other"} | created | facts


LISTINGS = {
    "flavors": [{"id": f"f{n}", "name": f"m{n}", "vcpus": n, "ram": 1024} for n in (2, 4)],
    "images": [
        image("os-1", 2020),
        image("os-2", 2021, visibility="private", owner="ours"),
        image("os-3", 2022, visibility="shared"),
        image("os-4", 2023, owner="ours", tags=["nodeyard", "nodeyard-image=os"]),
    ],
}


def test_each_flavor_is_a_variant_and_a_pattern_takes_the_newest_trusted_image(tmp_path):
    label = OpenStackLabel(image="os-*", flavor="m2", fallback_flavors=["m4"])
    context = Context(provider="p", state_dir=tmp_path)
    driver = OpenStackDriver(OpenStackOptions(cloud="c"), {"small": label}, context)
    api = SimpleNamespace(listing=lambda _, __, key, **query: LISTINGS[key], project=lambda: "ours")
    driver.catalog = Catalog(api, context)
    variants = driver.quota(driver).variants("small", label)
    assert [(each.name, each.cost["cores"]) for each in variants] == [("m2", 2), ("m4", 4)]
    plan = driver.catalog.plan(label, variant="m4")
    assert (plan.flavor["id"], plan.image) == ("f4", "os-2")
