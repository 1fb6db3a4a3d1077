"""Reads a server's console log."""

from nodeyard_openstack.api import NOVA, Api

_LINES = 2_000


def read(api: Api, server_id: str) -> str:
    body = {"os-getConsoleOutput": {"length": _LINES}}
    return str(api.call(NOVA, "POST", f"/servers/{server_id}/action", body)["output"] or "")
