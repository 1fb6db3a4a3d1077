"""A revoked token, a removed tenant, or sharing the admins' tenant gives a user no access."""

import pytest

from nodeyard.client import APIError, Client
from tests.support.processes import eventually
from tests.support.stacks import stack

pytestmark = pytest.mark.slow

CLOUD = {
    "driver": "fake",
    "options": {"directory": "cloud"},
    "labels": {"small": {}},
    "idle-poll-interval": "0.2s",
}


@pytest.mark.parametrize("ending", ["was revoked", "has expired"])
def test_a_waiting_lease_is_not_served_after_its_token(yard, ending):
    admin = yard.configure({"cloud": CLOUD | {"limits": {"instances": 1}}}).start().client
    holder = admin.acquire("small")
    terms = {"ttl": "6s"} if ending == "has expired" else {}
    with Client(yard.url, yard.new_token("ci", tenant="red", **terms)) as user:
        waiting = user.create_lease("small")
    if ending == "was revoked":
        admin.revoke_token("ci")
        yard.new_token("ci", tenant="red")  # the name is free again
    else:
        eventually(lambda: next(admin.tokens()).expired)
    admin.release(holder.id)
    ended = admin.get_lease(waiting.id, wait=60)
    assert (ended.state, ended.reason) == ("failed", f"its token ci {ending}")
    eventually(lambda: not list(admin.nodes()))
    assert sum(event.kind == "node.ready" for event in admin.events()) == 1


def test_a_user_of_a_tenant_that_has_left_the_config_cannot_renew(yard):
    yard.configure({"cloud": CLOUD}, tenants={"red": {}, "blue": {}}).start()
    with Client(yard.url, yard.new_token("ci", tenant="red")) as user:
        lease = user.acquire("small")
        yard.configure({"cloud": CLOUD}, tenants={"blue": {}}).reload()
        with pytest.raises(APIError, match="tenant red is not in the config"):
            user.renew(lease.id)
        (red,) = user.tenants()
        assert (red.labels, red.stacks) == ([], False)
        assert user.release(lease.id).state == "released"


def test_a_user_of_the_default_tenant_cannot_touch_what_admins_made(yard):
    admin = yard.configure({"cloud": CLOUD}).start().client
    lease, shop = admin.acquire("small"), stack(db=("small", 1))
    admin.apply_stack(shop)
    member, node = admin.get_stack("shop").members[0], lease.nodes[0].id
    token = yard.new_token("ci", tenant="default")
    for method, path, body in [
        ("DELETE", f"leases/{lease.id}", None),
        ("DELETE", f"leases/{member.lease}", None),
        ("POST", f"leases/{lease.id}/renew", {"ttl": "1s"}),
        ("DELETE", f"nodes/{node}", None),
        ("POST", f"nodes/{node}/hold", {"reason": "mine now", "ttl": "1h"}),
        ("POST", f"nodes/{node}/keys", {"ssh_keys": ["ssh-ed25519 AAAA"]}),
        ("POST", f"nodes/{node}/credential", None),
        ("GET", f"nodes/{node}/console", None),
        ("POST", "stacks", {"stack": shop}),
        ("POST", "stacks/shop/replan", {}),
        ("DELETE", "stacks/shop", None),
    ]:
        headers = {"Authorization": f"Bearer {token}"}
        reply = yard.http.request(method, f"/v1/{path}", json=body, headers=headers)
        assert (path, reply.status_code) == (path, 403)

    with Client(yard.url, token) as user:
        assert user.release(user.acquire("small").id).state == "released"
        user.apply_stack(stack("own", db=("small", 1)))
        user.delete_stack("own")
