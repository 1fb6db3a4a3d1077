"""The driver on the lab's second Nova API, which has unified limits and soft delete turned on."""

import pytest

from nodeyard.sdk import QuotaExceeded, State
from nodeyard.testing.conformance.instances import destroy, ready
from tests.support.openstack import clouds_with
from tests.support.processes import eventually

GIB = 1 << 30
NOVA = "http://127.0.0.1:15014/v2.1"
NEEDED = {"servers": 5, "class:DISK_GB": 99, "server_metadata_items": 128}


@pytest.fixture
def register(admin):
    """Return a function that registers limits in Keystone, for all projects or for one."""
    (nova,) = admin.call("identity", "GET", "/services?type=compute")["services"]

    def register(limits, project=None):
        kind, field = (
            ("limits", "resource_limit") if project else ("registered_limits", "default_limit")
        )
        scope = {"service_id": nova["id"], "region_id": "RegionOne"}
        scope |= {"project_id": project.id} if project else {}
        items = [scope | {"resource_name": name, field: amount} for name, amount in limits.items()]
        for made in admin.call("identity", "POST", f"/{kind}", {kind: items})[kind]:
            admin.undoing.callback(admin.call, "identity", "DELETE", f"/{kind}/{made['id']}")

    return register


@pytest.fixture
def unified(harness_for, openstack_lab, tmp_path):
    options = clouds_with(openstack_lab, tmp_path, compute_endpoint_override=NOVA)
    return lambda label=None: harness_for(label, options)


def quota_of(harness):
    return harness.quota.snapshot(harness.launcher.observe(harness.installation))


def test_a_deleted_server_gives_its_quota_back_at_once(unified, register, project):
    register(NEEDED | {"class:VCPU": 1, "class:MEMORY_MB": 512})
    harness = unified()
    destroy(harness, ready(harness))
    second = ready(harness)

    # A plain delete, as a holder might send it, only hides the server.
    project.call("compute", "DELETE", f"{NOVA}/servers/{second.id}")
    eventually(lambda: not project.all("servers"))
    with pytest.raises(QuotaExceeded, match="class:VCPU is over limit"):
        harness.launch(harness.spec())
    assert harness.listing()[second.id].state is State.DELETING
    destroy(harness, second)
    path = f"/servers/{second.id}"
    eventually(lambda: project.call("compute", "GET", path, may_fail=True) is None)
    ready(harness)


def test_a_pinned_flavor_costs_dedicated_cores_and_needs_no_limit_on_shared_ones(
    unified, register, project, admin
):
    register(NEEDED | {"class:PCPU": 1, "class:MEMORY_MB": 4096})
    register({"class:PCPU": 2}, project)
    admin.flavor("pinned", {"hw:cpu_policy": "dedicated"}, vcpus=2)
    assert (
        project.call("compute", "GET", f"{NOVA}/limits")["limits"]["absolute"]["maxTotalCores"] == 0
    )

    harness = unified({"flavor": "pinned"})
    found = quota_of(harness)
    assert found.limits == {"instances": 5, "memory": 4 * GIB, "dedicated-cores": 2}
    assert found.costs["small"] == {
        "instances": 1,
        "cores": 2,
        "dedicated-cores": 2,
        "memory": GIB / 2,
    }
    assert harness.launch(harness.spec()), "Nova accepts it"

    admin.flavor("wider", {"hw:cpu_policy": "dedicated"}, vcpus=3)
    harness = unified({"flavor": "wider"})
    with pytest.raises(QuotaExceeded, match="class:PCPU is over limit"):
        harness.launch(harness.spec())


def test_novas_limit_on_cores_is_on_the_shared_ones(unified, register, project, admin):
    register(NEEDED | {"class:VCPU": 3, "class:MEMORY_MB": 0})
    pinned = admin.flavor("pinned", {"hw:cpu_policy": "dedicated"}, vcpus=4)
    project.server("shared", "f-small")
    project.server("pinned", pinned["id"])
    found = quota_of(unified())
    assert found.limits == {"instances": 5, "shared-cores": 3, "memory": 0}
    assert (found.foreign["shared-cores"], found.foreign["dedicated-cores"]) == (2, 4)
    assert found.costs["small"]["shared-cores"] == 1
