"""What was added to the SDK is optional, and is documented."""

import dataclasses
import pydoc

import pytest

from nodeyard import sdk
from nodeyard.config.errors import ConfigError
from nodeyard.sdk.field_docs import field_docs
from nodeyard.testing import Server, configs
from tests.support.simulation import driver_with, provider

RECORDS = [each for each in map(vars(sdk).get, sdk.__all__) if dataclasses.is_dataclass(each)]


def driver_for_the_first_release():
    """Return a driver that uses only what 0.1.0 had, and whose names clash with what came later."""
    instances, errors = {}, []

    class Label(sdk.Options):
        price: str

    class Throttled(sdk.RateLimited):
        def __init__(self):
            Exception.__init__(self, "slow down")
            self.retry_after = 0.01

    class Launcher(sdk.NodeLauncher):
        def launch(self, spec):
            if not errors:
                errors.append(Throttled())
                raise errors[0]
            tags = {**spec.tags, "bid": spec.options.price}
            instances[spec.name] = sdk.Instance(id=spec.name, tags=tags, state=sdk.State.RUNNING)
            return spec.name

        def list_instances(self):
            return list(instances.values())

    class Deleter(sdk.NodeDeleter):
        def delete(self, instance):
            instances.pop(instance.id, None)

    class Quota(sdk.QuotaSupport):
        def limits(self):
            return {"cores": 4}

        def cost(self, label, options):
            return {"cores": 2}

    class Driver(sdk.Driver):
        api_version = 1
        label_options, launcher, deleter, quota = Label, Launcher, Deleter, Quota
        listing_lag, poll_interval = 0, 0.01

    return Driver, instances


def test_a_driver_for_the_first_release_runs_unchanged():
    driver, instances = driver_for_the_first_release()
    config = {"providers": {"old": {"driver": "old", "labels": {"small": {"price": "low"}}}}}
    with Server(config, drivers={"old": driver}) as server, server.client.lease("small") as lease:
        node = lease.node
        assert (node.cost, node.variant, node.price) == ({"instances": 1, "cores": 2}, None, None)
        assert instances[node.instance_id].tags["bid"] == "low"
    assert instances == {}


@pytest.mark.parametrize("record", RECORDS, ids=lambda each: each.__name__)
def test_help_on_a_record_gives_the_meaning_of_each_field(record):
    meanings, shown = field_docs(record), pydoc.render_doc(record, renderer=pydoc.plaintext)
    assert list(meanings) == [field.name for field in dataclasses.fields(record)]
    assert all(f"{name}: {text}" in shown for name, text in meanings.items())


def test_an_image_in_a_format_that_its_provider_does_not_take_is_refused(tmp_path):
    config = {"providers": {"cloud": provider()}, "images": {"os": {"providers": ["cloud"]}}}
    with pytest.raises(ConfigError, match="takes no qcow2 images, only raw"):
        configs.load(config, tmp_path, {"fake": driver_with("uploader", formats=("raw",))})


@pytest.mark.parametrize("is_on", [False, True])
def test_a_driver_can_tag_an_instance_with_its_holder(simulate, is_on):
    sim = simulate(options={"tag_holders": is_on})
    lease, tags = sim.active(tenant="ci"), sim.servers()[0].tags
    found = tags.get("nodeyard-tenant"), tags.get("nodeyard-lease")
    assert found == (("ci", lease) if is_on else (None, None))
