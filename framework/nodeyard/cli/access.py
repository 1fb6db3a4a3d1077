"""`nodeyard token`, `tenant`, `whoami` and `web`."""

from datetime import datetime
from enum import StrEnum
from typing import Annotated

import typer

from nodeyard.cli import output
from nodeyard.cli.failures import BadInput
from nodeyard.cli.options import AsJson, duration_option, group, targeted
from nodeyard.cli.tenancy import usage
from nodeyard.client import Client
from nodeyard.text import listed
from nodeyard.units import format_duration

token_app, tenant_app = group(), group()

Name = Annotated[str, typer.Argument(metavar="NAME")]


class Role(StrEnum):
    ADMIN = "admin"
    USER = "user"
    VIEWER = "viewer"


@token_app.command()
@targeted()
def create(
    client: Client,
    name: Name,
    tenant: Annotated[
        str | None, typer.Option(help="Whose it is. A viewer without one sees everything.")
    ] = None,
    role: Annotated[Role, typer.Option(help="What it may do.")] = Role.USER,
    ttl: Annotated[str | None, duration_option("How long it lasts. Default: for ever.")] = None,
    as_json: AsJson = False,
) -> None:
    """Make a token, and print its secret. That cannot be shown again."""
    if role is Role.USER and tenant is None:
        raise BadInput("a user's token needs --tenant")
    made = client.create_token(name, tenant=tenant, role=role, ttl=ttl)
    output.result(made, as_json, made.token)
    if not as_json:
        output.remark(f"this is the secret of token {made.name}; keep it, since it is shown once")


@token_app.command("list")
@targeted()
def list_tokens(client: Client, as_json: AsJson = False) -> None:
    """List tokens, without their secrets. The server's own is not among them."""
    if as_json:
        output.print_items(client.tokens())
        return
    output.table(
        ("TOKEN", "ROLE", "TENANT", "AGE", "CREATED BY", "EXPIRES"),
        (
            (
                each.name,
                each.role,
                each.tenant or "(all)",
                output.age(each.created_at),
                each.created_by,
                "expired" if each.expired else _expiry(each.expires_at),
            )
            for each in client.tokens()
        ),
        empty="No tokens.",
    )


@token_app.command()
@targeted()
def revoke(client: Client, name: Name, as_json: AsJson = False) -> None:
    """Revoke a token, and end the commands that it runs. Its tenant's leases stay."""
    client.revoke_token(name)
    if as_json:
        output.print_json({"name": name, "revoked": True})
    else:
        output.say(f"Token {name} is revoked.")


@tenant_app.command("list")
@targeted()
def list_tenants(client: Client, as_json: AsJson = False) -> None:
    """List tenants, with what they use and what they may ask for."""
    if as_json:
        output.print_items(client.tenants())
        return
    output.table(
        ("TENANT", "BEST PRIORITY", "LONGEST LEASE", "STACKS", "LABELS", "USED"),
        (
            (
                each.name,
                each.best_priority,
                each.longest_lease_seconds and format_duration(each.longest_lease_seconds),
                "yes" if each.stacks else "no",
                "(all)" if each.labels is None else listed(each.labels) or "(none)",
                usage(each),
            )
            for each in client.tenants()
        ),
        empty="No tenants.",
    )


@targeted()
def whoami(client: Client, as_json: AsJson = False) -> None:
    """Show your token's name, role and tenant."""
    me = client.whoami()
    if as_json:
        output.print_json(me.json)
        return
    output.fields(
        ("Token", me.name),
        ("Role", me.role),
        ("Tenant", me.tenant or "(all)"),
        ("Expires", _expiry(me.expires_at)),
    )


@targeted()
def web(client: Client, as_json: AsJson = False) -> None:
    """Print a link that signs a browser in to the web page, as you."""
    link = client.create_sign_in_link()
    output.result(link, as_json, link.url)
    if not as_json:
        output.remark(f"the link works once, and expires {output.time_left(link.expires_at)}")


def _expiry(moment: datetime | None) -> str:
    return output.time_left(moment) if moment else "never"
