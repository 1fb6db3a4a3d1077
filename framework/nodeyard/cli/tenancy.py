"""What a tenant uses and may do, for the commands that go by it."""

from nodeyard.client import Client, Tenant
from nodeyard.units import format_amount, format_duration


def own_tenant(client: Client) -> Tenant | None:
    """Return the tenant that bounds what the caller sees and does, if one does."""
    me = client.whoami()
    if me.role == "admin" or me.tenant is None:
        return None
    return next((each for each in client.tenants() if each.name == me.tenant), None)


def usual_hold(client: Client) -> str:
    """Return an hour, or the caller's longest lease if an hour would be refused."""
    longest = tenant.longest_lease_seconds if (tenant := own_tenant(client)) else None
    return format_duration(int(longest)) if longest and longest < 3600 else "1h"


def usage(tenant: Tenant) -> str | None:
    def of(name: str) -> str:
        limit = f"/{format_amount(name, tenant.limits[name])}" if name in tenant.limits else ""
        return f"{format_amount(name, tenant.used.get(name, 0))}{limit} {name}"

    return ", ".join(map(of, tenant.limits | tenant.used)) or None
