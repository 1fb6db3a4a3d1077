"""What a tenant uses and may do, for the commands that go by it."""

from nodeyard.client import Client, Tenant
from nodeyard.units import format_amount


def own_tenant(client: Client) -> Tenant | None:
    """Return the tenant that bounds what the caller sees and does, if one does."""
    me = client.whoami()
    if me.role == "admin" or me.tenant is None:
        return None
    return next((each for each in client.tenants() if each.name == me.tenant), None)


def usage(tenant: Tenant) -> str | None:
    def of(name: str) -> str:
        limit = f"/{format_amount(name, tenant.limits[name])}" if name in tenant.limits else ""
        return f"{format_amount(name, tenant.used.get(name, 0))}{limit} {name}"

    return ", ".join(map(of, tenant.limits | tenant.used)) or None
