"""Tokens and tenants through the client, against a real server."""

import dataclasses

import pytest

from nodeyard.client import APIError, Client


@pytest.fixture
def admin(yard):
    providers = {"sandbox": {"driver": "fake", "labels": {"small": {}}}}
    ci = {"limits": {"instances": 3}, "best-priority": 200, "longest-lease": "30m"}
    return yard.configure(providers, tenants={"ci": ci}).start().client


def test_a_token_is_made_used_and_revoked(yard, admin):
    made = admin.create_token("job", tenant="ci", ttl="90d")
    assert made.token not in repr(made)
    assert round((made.expires_at - made.created_at).total_seconds()) == 90 * 86_400
    (listed,) = admin.tokens()
    assert (listed.name, listed.created_by, listed.expired) == ("job", "admin", False)
    with pytest.raises(APIError) as taken:
        admin.create_token("job", role="viewer")
    assert taken.value.code == "name-taken"
    with Client(yard.url, made.token) as user:
        me = user.whoami()
        assert (me.name, me.role, me.tenant) == ("job", "user", "ci")
        assert {me, user.whoami()} == {me}
        assert me != admin.whoami()
        with pytest.raises(dataclasses.FrozenInstanceError):
            me.role = "admin"
        admin.revoke_token("job")
        with pytest.raises(APIError) as revoked:
            user.whoami()
    assert revoked.value.code == "unauthorized"


def test_a_tenant_gets_its_own_priority_and_its_things_can_be_picked_out(yard, admin):
    admin.acquire("small")
    with Client(yard.url, admin.create_token("job", tenant="ci").token) as user:
        lease = user.acquire("small")
        (tenant,) = user.tenants()
    assert lease.priority == tenant.best_priority == 200
    assert (tenant.used["instances"], tenant.longest_lease_seconds) == (1, 1800)
    assert [each.id for each in admin.leases(tenant="ci")] == [lease.id]
    assert [(node.lease, node.tenant) for node in admin.nodes(tenant="ci")] == [(lease.id, "ci")]
    first = next(admin.events(tenant="ci"))
    assert (first.lease, first.tenant, first.actor) == (lease.id, "ci", "job")
    admin.apply_stack({"name": "shop", "nodes": {"web": {"label": "small"}}})
    assert [stack.tenant for stack in admin.stacks(tenant="default")] == ["default"]
    assert not list(admin.stacks(tenant="ci"))
