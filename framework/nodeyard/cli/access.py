"""The `token`, `tenant`, `whoami` and `web` commands."""

from datetime import datetime
from enum import StrEnum
from typing import Annotated

import typer

from nodeyard.cli import output
from nodeyard.cli.failures import BadInput
from nodeyard.cli.options import AsJson, duration_option, group, targeted
from nodeyard.client import Client, Tenant, Token
from nodeyard.util.text import listed
from nodeyard.util.units import format_amount, format_duration

token_app, tenant_app = group(), group()

Name = Annotated[str, typer.Argument(metavar="NAME")]


class Role(StrEnum):
    ADMIN = "admin"
    USER = "user"
    VIEWER = "viewer"


@token_app.remote_command()
def create(
    client: Client,
    name: Name,
    tenant: Annotated[
        str | None, typer.Option(help="Required for a user. A viewer without one sees all tenants.")
    ] = None,
    role: Annotated[Role, typer.Option(help="What the token may do.")] = Role.USER,
    ttl: Annotated[str | None, duration_option("When it expires. Default: never.")] = None,
    as_json: AsJson = False,
) -> None:
    """Create a token and print its secret, which is shown only once.

    A token with the role `user`, which is the default, needs --tenant.
    """
    if role is Role.USER and tenant is None:
        raise BadInput("a user's token needs --tenant")
    made = client.create_token(name, tenant=tenant, role=role, ttl=ttl)
    output.result(made, as_json, made.token)
    if not as_json:
        output.remark(f"this is the secret of token {made.name}; keep it, since it is shown once")


@token_app.remote_command()
def rotate(
    client: Client,
    name: Name,
    overlap: Annotated[
        str,
        typer.Option(metavar="DURATION", help="How long the old secret still works; may be 0s."),
    ] = "1h",
    ttl: Annotated[
        str | None,
        duration_option("When the new secret expires. Default: after as long as the old."),
    ] = None,
    as_json: AsJson = False,
) -> None:
    """Give a token a new secret and print it. The token's jobs and leases are not disturbed."""
    made = client.rotate_token(name, overlap=overlap, ttl=ttl)
    output.result(made, as_json, made.token)
    if not as_json:
        end = made.overlap_ends_at
        old = f"stops working {output.time_left(end)}" if end else "no longer works"
        output.remark(f"this is the new secret of token {name}, shown once; the old one {old}")


@token_app.remote_command("list")
def list_tokens(client: Client, as_json: AsJson = False) -> None:
    """List the tokens without their secrets, leaving out the server's own admin token."""
    output.listing(
        client.tokens(), _token_row, "No tokens.", as_json, optional=["OLD SECRET EXPIRES"]
    )


@token_app.remote_command()
def revoke(client: Client, name: Name, as_json: AsJson = False) -> None:
    """Revoke a token, ending its commands and pending leases but not its active leases."""
    client.revoke_token(name)
    output.result({"name": name, "revoked": True}, as_json, f"Token {name} is revoked.")


@token_app.remote_command()
def enable(
    client: Client,
    names: Annotated[list[str] | None, typer.Argument(metavar="[NAME]...")] = None,
    every: Annotated[bool, typer.Option("--all", help="Enable every disabled token.")] = False,
    as_json: AsJson = False,
) -> None:
    """Enable tokens that were disabled when the store was restored from a backup."""
    if bool(names) == every:
        raise BadInput("name the tokens to enable, or give --all")
    chosen = names or [each.name for each in client.tokens() if each.disabled]
    enabled = [client.enable_token(name) for name in chosen]
    if as_json:
        output.print_items(iter(enabled))
    else:
        output.say(f"Enabled: {listed(chosen)}." if chosen else "No token is disabled.")


@tenant_app.remote_command("list")
def list_tenants(client: Client, as_json: AsJson = False) -> None:
    """List the tenants with their usage and their limits."""
    output.listing(client.tenants(), _tenant_row, "No tenants.", as_json)


@targeted()
def whoami(client: Client, as_json: AsJson = False) -> None:
    """Show your token's name, role and tenant."""
    me = client.whoami()
    if as_json:
        output.print_json(me)
        return
    output.fields(
        ("Token", me.name),
        ("Role", me.role),
        ("Tenant", me.tenant or "(all)"),
        ("Expires", _expiry(me.expires_at)),
    )


@targeted()
def web(client: Client, as_json: AsJson = False) -> None:
    """Print a single-use link that signs a browser in to the web page with your token's rights."""
    link = client.create_sign_in_link()
    output.result(link, as_json, link.url)
    if not as_json:
        output.remark(f"the link works once, and expires {output.time_left(link.expires_at)}")


def _expiry(moment: datetime | None) -> str:
    return output.time_left(moment) if moment else "never"


def _token_row(token: Token) -> output.Row:
    return {
        "TOKEN": f"{token.name} (disabled)" if token.disabled else token.name,
        "ROLE": token.role,
        "TENANT": token.tenant or "(all)",
        "AGE": output.age(token.created_at),
        "CREATED BY": token.created_by,
        "EXPIRES": "expired" if token.expired else _expiry(token.expires_at),
        "OLD SECRET EXPIRES": token.overlap_ends_at and _expiry(token.overlap_ends_at),
    }


def _tenant_row(tenant: Tenant) -> output.Row:
    longest = tenant.longest_lease_seconds
    return {
        "TENANT": tenant.name,
        "SHARE": f"{tenant.share:g}",
        "BEST PRIORITY": tenant.best_priority,
        "LONGEST LEASE": longest and format_duration(longest),
        "STACKS": "yes" if tenant.stacks else "no",
        "LABELS": "(all)" if tenant.labels is None else listed(tenant.labels) or "(none)",
        "WAITING": tenant.waiting,
        "USED": tenant_usage(tenant),
    }


def tenant_usage(tenant: Tenant) -> str | None:
    def of(name: str) -> str:
        limit = f"/{format_amount(name, tenant.limits[name])}" if name in tenant.limits else ""
        return f"{format_amount(name, tenant.used.get(name, 0))}{limit} {name}"

    return ", ".join(map(of, tenant.limits | tenant.used)) or None
